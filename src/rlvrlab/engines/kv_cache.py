"""The keys and values of one wave of sampling, and the layouts that fill and read them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rlvrlab.core.records import TokenIds
from rlvrlab.engines.attention import Layout, Tree, additive_mask, gather
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import PrefixTree

HIDDEN = -1e30  # a score that counts for nothing. Finite, since a window may have left a whole prompt behind


class Cache:
    """Keys and values for each layer, allocated once: (slots, kv heads, length, dim).

    With `prompts`, each prompt has one slot there, and a slot here holds only what was decoded after it.
    """

    def __init__(self, slots: int, length: int, prompts: "Cache | None" = None) -> None:
        self.slots, self.length, self.prompts = slots, length, prompts
        self.layers: dict[nn.Module, list[Tensor]] = {}

    @property
    def device(self) -> torch.device:
        """Known once it has been written."""
        return next(iter(self.layers.values()))[0].device

    def start(self, context: TokenIds) -> int:
        """The position of the first token that a slot holds."""
        return len(context) if self.prompts else 0

    def of(self, layer: nn.Module, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer not in self.layers:
            self.layers[layer] = [
                new.new_zeros(self.slots, new.shape[1], self.length, new.shape[3]) for new in (key, value)
            ]
        return self.layers[layer]

    def write(self, layer: nn.Module, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        for stored, new in zip(self.of(layer, key, value), (key, value), strict=True):
            stored[slots, :, positions] = new[0].transpose(0, 1)
        return self.layers[layer]

    def copy(self, sources: list[int], targets: list[int], length: int) -> None:
        if self.layers:
            origin, to = (torch.tensor(slots, device=self.device) for slots in (sources, targets))
            for tensor in chain(*self.layers.values()):
                tensor[to, :, :length] = tensor[origin, :, :length]


class Prefill(Tree):
    """A tree of prompts that also fills the cache: prompt i goes to slot `prompt_slots[i]`."""

    def __init__(self, tree: PrefixTree, prompt_slots: list[int], cache: Cache, device: torch.device) -> None:
        super().__init__(tree, device)
        self.tree, self.cache = tree, cache
        self.rows: dict[TokenIds, np.ndarray] = {}  # in a memory, of the prompts that joined one
        slots = np.repeat(prompt_slots, [len(path) for path in tree.paths])
        positions = np.concatenate([np.arange(len(path)) for path in tree.paths])
        self.stored, self.slots, self.positions = (
            torch.as_tensor(array, device=device) for array in (np.concatenate(tree.paths), slots, positions)
        )

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        pair = gather(key, self.stored), gather(value, self.stored)
        (self.cache.prompts or self.cache).write(layer, self.slots, self.positions, *pair)
        return super().attend(layer, query, key, value, scale, window)


class Resume(Prefill):
    """Prompts whose first tokens may be in memory. Their other tokens join it, if there is room."""

    def __init__(
        self, contexts: list[TokenIds], prompt_slots: list[int], cache: Cache, memory: Memory, device: torch.device
    ) -> None:
        tree, known = memory.tree(contexts)
        super().__init__(tree, prompt_slots, cache, device)
        self.memory, self.known = memory, torch.as_tensor(known, device=device)
        if (new := memory.reserve(len(self.tree.tokens))) is not None:
            row_of_node = np.concatenate([new, known])
            self.rows = {context: row_of_node[path] for context, path in zip(contexts, self.tree.paths, strict=True)}
        for context, rows in self.rows.items():
            memory.note(context, rows)

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        pair = [tensor[0].transpose(0, 1) for tensor in (key, value)]
        if self.rows:
            self.memory.write(layer, pair)
        if len(self.known):
            pair = [torch.cat([new, old[self.known]]) for new, old in zip(pair, self.memory.layers[layer], strict=True)]
        key, value = (tensor.transpose(0, 1)[None] for tensor in pair)
        return super().attend(layer, query, key, value, scale, window)


class Decode(Layout):
    """Token i is the next token of slot i."""

    def __init__(self, cache: Cache, positions: list[int], device: torch.device) -> None:
        self.cache = cache
        self.length = max(positions) + 1
        self.positions = torch.tensor(positions, device=device)
        self.slots = torch.arange(len(positions), device=device)
        self._masks: dict[int, Tensor] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        rows, reach = len(self.slots), window or self.length
        stored = self.cache.write(layer, self.slots, self.positions, key, value)
        keys, values = (tensor[:rows, :, : self.length] for tensor in stored)
        if reach not in self._masks:
            distance = self.positions[:, None] - torch.arange(self.length, device=query.device)
            self._masks[reach] = additive_mask(distance, reach, query)[:, None, None]
        # The query heads that share a key head act as that head's queries, so keys are read once.
        grouped = query[0].transpose(0, 1).reshape(rows, key.shape[1], -1, query.shape[3])
        output = scaled_dot_product_attention(grouped, keys, values, attn_mask=self._masks[reach], scale=scale)
        return output.reshape(1, rows, query.shape[1], -1)


class DecodeAfterPrompts(Layout):
    """Token i is the next token of slot i. A prompt's keys are read once, by all of its rows in one product."""

    def __init__(
        self, cache: Cache, prompt_of: Sequence[int], lengths: Sequence[int], decoded: int, device: torch.device
    ) -> None:
        """Row i follows the prompt in slot `prompt_of[i]`. Each row has `decoded` tokens in the cache."""
        self.cache, self.decoded = cache, decoded
        self.lengths_P = torch.tensor(lengths, device=device)
        self.width = max(Counter(prompt_of).values())
        taken: Counter[int] = Counter()
        seats = []
        for prompt in prompt_of:
            seats.append((prompt, taken[prompt]))
            taken[prompt] += 1
        self.seats = torch.tensor(seats, device=device)
        self._orders: dict[int, tuple[Tensor, Tensor]] = {}
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        assert self.cache.prompts
        rows, end = len(self.seats), self.decoded + 1
        _, heads, _, dim = query.shape
        grouped, scale = query.transpose(1, 2).reshape(rows, key.shape[1], -1, dim), scale or dim**-0.5
        stored = self.cache.of(layer, key, value)
        for tensor, new in zip(stored, (key, value), strict=True):
            tensor[:rows, :, self.decoded] = new[0].transpose(0, 1)
        keys, values = (tensor[:rows, :, max(0, end - (window or end)) : end] for tensor in stored)
        own, own_mass = _attended(grouped, keys, values, None, scale)

        keys, values = self.cache.prompts.layers[layer]
        to_seats, to_rows = self._places(key.shape[1])
        seated = grouped.flatten(0, 1).index_select(0, to_seats).view(*keys.shape[:2], -1, dim)
        shared, shared_mass = _attended(seated, keys, values, self._mask(keys.shape[2], window), scale)
        shared = shared.reshape(len(to_seats), *own.shape[2:]).index_select(0, to_rows).view(own.shape)
        shared_mass = shared_mass.reshape(len(to_seats), -1).index_select(0, to_rows).view(own_mass.shape)
        output = own.lerp_(shared, (shared_mass - own_mass).sigmoid_()[..., None])
        return output.reshape(1, rows, heads, -1)

    def _places(self, kv_heads: int) -> tuple[Tensor, Tensor]:
        """From (rows, kv heads) to (prompts, kv heads, width), and back. Spare seats repeat the first row."""
        if kv_heads not in self._orders:
            prompt, seat = (column[:, None] for column in self.seats.T)
            to_rows = ((prompt * kv_heads + torch.arange(kv_heads, device=seat.device)) * self.width + seat).flatten()
            to_seats = to_rows.new_zeros(len(self.lengths_P) * kv_heads * self.width)
            to_seats[to_rows] = torch.arange(len(to_rows), device=seat.device)
            self._orders[kv_heads] = to_seats, to_rows
        return self._orders[kv_heads]

    def _mask(self, length: int, window: int | None) -> Tensor:
        if window not in self._masks:
            back_PK = self.lengths_P[:, None] - torch.arange(length, device=self.lengths_P.device)
            is_hidden_PK = (back_PK <= 0) | (back_PK + self.decoded >= (window or torch.inf))
            self._masks[window] = (is_hidden_PK * HIDDEN)[:, None, None]
        return self._masks[window]


def _attended(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """Attention to some of the keys, and the log of their mass, by which it is weighed against the others."""
    scores = (query @ keys.mT).mul_(scale)
    weights = (scores if mask is None else scores.add_(mask)).softmax(-1)
    return weights @ values, scores.amax(-1) - weights.amax(-1).log_()
