"""Keys and values that outlast one call to `generate`, for paused rollouts, later turns and forks."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlvrlab.core.records import TokenIds
from rlvrlab.engines.packing import PrefixTree, common_length


class Memory:
    """A row for each token, up to `capacity`. What does not fit is computed again when it is needed."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self.layers: dict[nn.Module, list[Tensor]] = {}  # keys and values: (rows, kv heads, dim)
        self.weights: dict[nn.Module, Any] = {}  # as they were prepared for sampling
        self._sequences: list[TokenIds] = []  # sorted, so the longest match is a neighbour
        self._rows: list[np.ndarray] = []

    def tree(self, contexts: Sequence[TokenIds]) -> tuple[PrefixTree, np.ndarray]:
        """A tree of just the tokens to compute, and the rows of the others. Their nodes follow the tree's own."""
        tree = PrefixTree.of(contexts, [~self._find(context[:-1]) for context in contexts])
        nodes = np.concatenate(tree.paths)
        rows = np.unique(~nodes[nodes < 0])

        def renumbered(path: np.ndarray) -> np.ndarray:
            return np.where(path < 0, len(tree.tokens) + np.searchsorted(rows, ~path), path)

        branches = [(renumbered(path), new) for path, new in tree.branches]
        return PrefixTree(tree.tokens, tree.positions, list(map(renumbered, tree.paths)), branches), rows

    def reserve(self, count: int) -> np.ndarray | None:
        if self.used + count > self.capacity:
            return None
        self.used += count
        return np.arange(self.used - count, self.used)

    def write(self, layer: nn.Module, new: Sequence[Tensor]) -> None:
        """Fills the rows that were last reserved."""
        stored = self.layers.setdefault(layer, [tensor[:0] for tensor in new])
        for place, tensor in enumerate(new):
            if len(stored[place]) < self.used:
                more = min(2 * self.used, self.capacity) - len(stored[place])
                stored[place] = torch.cat([stored[place], tensor.new_empty(more, *tensor.shape[1:])])
            stored[place][self.used - len(tensor) : self.used] = tensor

    def note(self, sequence: TokenIds, rows: np.ndarray) -> None:
        place = bisect_left(self._sequences, sequence)
        before = self._sequences[place - 1] if place else None
        extends = before is not None and sequence[: len(before)] == before  # so it answers for that one too
        self._sequences[place - extends : place], self._rows[place - extends : place] = [sequence], [rows]

    def _find(self, sequence: TokenIds) -> np.ndarray:
        place = bisect_left(self._sequences, sequence)
        near = range(max(place - 1, 0), min(place + 1, len(self._sequences)))
        matches = [self._rows[index][: common_length(self._sequences[index], sequence)] for index in near]
        return max(matches, key=len, default=np.empty(0, np.int64))
