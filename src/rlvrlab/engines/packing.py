"""Lays sequences out as a prefix tree, and cuts micro-batches by token budget."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from rlvrlab.core.records import TokenIds

# A shared token is computed once, but each branch that attends to it holds its keys and values.
SHARED_TOKEN_COST = 1 / 16


@dataclass
class PrefixTree:
    """One node for each distinct prefix, in depth-first order."""

    tokens: np.ndarray
    positions: np.ndarray
    paths: list[np.ndarray]  # for each sequence, its tokens' nodes
    branches: list[tuple[np.ndarray, int]]  # a path, and how many nodes at its end are new; these tile the nodes

    @classmethod
    def of(cls, sequences: Sequence[TokenIds], known: Sequence[np.ndarray] = ()) -> "PrefixTree":
        """`known` gives each sequence's first nodes, if they are computed already. They are negative numbers."""
        tokens: list[int] = []
        positions: list[int] = []
        paths = [np.empty(0, np.int64)] * len(sequences)
        branches = []
        previous: TokenIds = ()
        path = np.empty(0, np.int64)
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = common_length(previous, sequence)
            if known and len(known[index]) > shared:
                path, shared = known[index], len(known[index])
            new = len(sequence) - shared
            paths[index] = path = np.concatenate([path[:shared], np.arange(len(tokens), len(tokens) + new)])
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            if new:
                branches.append((path, new))
            previous = sequence
        return cls(np.array(tokens), np.array(positions), paths, branches)


def common_length(first: TokenIds, second: TokenIds) -> int:
    # Halving compares whole slices, which for long sequences is far faster than a token at a time.
    ends = range(1, min(len(first), len(second)) + 1)
    return bisect_left(ends, True, key=lambda end: first[:end] != second[:end])


def micro_batches(
    sequences: Sequence[TokenIds], families: Sequence[Hashable], budget: int, bound: Collection[int] = ()
) -> list[list[int]]:
    """Indices of sequences. A family stays whole if it fits the budget, and its `bound` members always do.

    A single sequence longer than the budget gets a micro-batch of its own.
    """
    members = defaultdict(list)
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        members[families[index]].append(index)

    def cost(indices: list[int], after: TokenIds) -> float:
        total = 0.0
        for index in indices:
            total += len(sequences[index]) - (1 - SHARED_TOKEN_COST) * common_length(after, sequences[index])
            after = sequences[index]
        return total

    units: list[list[int]] = []
    for family in members.values():
        together = family if cost(family, ()) <= budget else [index for index in family if index in bound]
        units += [together] * bool(together) + [[index] for index in family if index not in together]
    batches: list[list[int]] = []
    used = 0.0
    for unit in units:
        if batches and used + (more := cost(unit, sequences[batches[-1][-1]])) <= budget:
            batches[-1] += unit
            used += more
        else:
            batches.append(list(unit))
            used = cost(unit, ())
    return batches
