"""Attention over one flat row of tokens, plugged into any transformers model that allows it.

The model's layers run unchanged. Only attention needs to know how the row's tokens relate, and
it learns that from a `layout` passed along with the model's keyword arguments.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlvrlab.core.records import TokenIds
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import PrefixTree

IMPLEMENTATION = "rlvrlab"
SMALL_BRANCH = 2**20  # width x queries x keys, below which a call for each branch costs more than padding them
OUTPUT_PROJECTIONS = "o_proj", "out_proj", "c_proj", "dense"
WATCHED_AT_ONCE = 2**24  # attention weights


class Unsupported(Exception):
    """The model's attention does something that these layouts do not."""


def attention_layers(net: Any) -> dict[nn.Module, nn.Module]:
    """The language model's attention modules, in order, each with its output projection."""
    return {
        layer: projection
        for layer in net.get_decoder().modules()
        if type(layer).__name__.endswith("Attention")
        for name, projection in layer.named_children()
        if name in OUTPUT_PROJECTIONS
    }


class Layout:
    """Queries are (1, heads, T, dim), keys and values (1, kv heads, T, dim). The result is (1, T, heads, dim)."""

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        raise NotImplementedError


def _attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    extras = [name for name in ("softcap", "s_aux", "position_bias") if kwargs.get(name) is not None]
    if extras or attention_mask is not None or "layout" not in kwargs:
        raise Unsupported(f"its attention takes {extras[0] if extras else 'a mask of its own'}")
    layout: Layout = kwargs["layout"]
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, rotation leaves them in float32
    return layout.attend(layer, query, key, value, kwargs.get("scaling"), kwargs.get("sliding_window")), None


AttentionInterface.register(IMPLEMENTATION, _attention)


class Tree(Layout):
    """Each branch's new tokens attend to that branch's whole path, so no mask spans the row."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self.new = [new for _, new in tree.branches]
        self.lengths = [len(path) for path, _ in tree.branches]
        self.nodes = torch.as_tensor(np.concatenate([path for path, _ in tree.branches]), device=device)
        self.windows: dict[nn.Module, int | None] = {}
        self._masks: dict[tuple[int, int, int], Tensor] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.windows[layer] = window
        if query.shape[1] * query.shape[3] * max(self.new) * max(self.lengths) <= SMALL_BRANCH:
            return self._attend_padded(query, key, value, scale, window)
        keys, values = (_gather(tensor, self.nodes).split(self.lengths, dim=2) for tensor in (key, value))
        outputs = []
        for q, k, v in zip(query.split(self.new, dim=2), keys, values, strict=True):
            new, length = q.shape[2], k.shape[2]
            reach = min(window or length, length)
            mask: Tensor | None = None
            if reach < length or (new < length and q.is_cpu):
                mask = self._dense_mask(new, length, reach, q)
                if not q.is_cpu:  # CUDA's masked kernel wants as many key heads as query heads
                    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v))
            elif new < length:
                mask = causal_lower_right(new, length)  # symbolic: flash attention builds no matrix
            output = scaled_dot_product_attention(
                q, k, v, attn_mask=mask, is_causal=mask is None, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )
            outputs.append(output.transpose(1, 2))
        return torch.cat(outputs, dim=1)

    def _attend_padded(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """All branches in one call, as a batch. Padding repeats a branch's last token."""
        query_nodes, key_nodes, distance, real = self._padding
        if (shape := (0, 0, window or max(self.lengths))) not in self._masks:
            self._masks[shape] = _additive(distance, shape[2], query)[:, None]
        q, k, v = (
            tensor[0].transpose(0, 1).index_select(0, nodes).unflatten(0, (len(self.new), -1)).transpose(1, 2)
            for tensor, nodes in ((query, query_nodes), (key, key_nodes), (value, key_nodes))
        )
        output = scaled_dot_product_attention(
            q, k, v, self._masks[shape], scale=scale, enable_gqa=q.shape[1] != k.shape[1]
        )
        return output.transpose(1, 2).flatten(0, 1).index_select(0, real)[None]

    @cached_property
    def _padding(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        new_R1, length_R1 = (self.nodes.new_tensor(counts)[:, None] for counts in (self.new, self.lengths))
        start_R1 = length_R1.cumsum(0) - length_R1
        slots_Q, places_K = (torch.arange(max(counts), device=self.nodes.device) for counts in (self.new, self.lengths))
        places_RQ = (length_R1 - new_R1 + slots_Q).minimum(length_R1 - 1)
        return (
            self.nodes[start_R1 + places_RQ].flatten(),
            self.nodes[start_R1 + places_K.minimum(length_R1 - 1)].flatten(),
            places_RQ[:, :, None] - places_K,
            (slots_Q < new_R1).flatten().nonzero()[:, 0],
        )

    def _dense_mask(self, new: int, length: int, reach: int, like: Tensor) -> Tensor:
        if (new, length, reach) not in self._masks:
            places = torch.arange(length, device=like.device)
            self._masks[new, length, reach] = _additive(places[-new:, None] - places, reach, like)
        return self._masks[new, length, reach]


class Watched(Tree):
    """One sequence, whose last T tokens' attention is also summed with weights, a block of queries at a time."""

    def __init__(self, tree: PrefixTree, weights_TK: Tensor) -> None:
        super().__init__(tree, weights_TK.device)
        self.weights_TK = weights_TK
        self.sums: list[Tensor] = []  # (heads, K) for each layer

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        _, heads, length, dim = query.shape
        keys_HDK = key[0].float().repeat_interleave(heads // key.shape[1], dim=0).mT * (scale or dim**-0.5)
        size = max(1, WATCHED_AT_ONCE // (heads * length))
        blocks = self.nodes[length - len(self.weights_TK) :].split(size)
        sum_HK = self.weights_TK.new_zeros(heads, length)
        with torch.autocast(query.device.type, enabled=False):
            for places_Q, weights_QK in zip(blocks, self.weights_TK.split(size), strict=True):
                mask_QK = _additive(places_Q[:, None] - self.nodes, window or length, keys_HDK)
                sum_HK += ((query[0, :, places_Q].float() @ keys_HDK + mask_QK).softmax(-1) * weights_QK).sum(1)
        self.sums.append(sum_HK)
        return super().attend(layer, query, key, value, scale, window)


def _gather(tensor: Tensor, nodes: Tensor) -> Tensor:
    # Along the outermost axis of (T, heads, dim), where each token is one contiguous copy.
    return tensor[0].transpose(0, 1).index_select(0, nodes).transpose(0, 1)[None]


def _additive(distance: Tensor, reach: int, like: Tensor) -> Tensor:
    """A mask that lets a query see keys from 0 to `reach` - 1 places back."""
    return like.new_zeros(distance.shape).masked_fill_((distance < 0) | (distance >= reach), -torch.inf)


class Cache:
    """Keys and values for each layer, allocated once: (slots, kv heads, length, dim)."""

    def __init__(self, slots: int, length: int) -> None:
        self.slots, self.length = slots, length
        self.layers: dict[nn.Module, list[Tensor]] = {}

    def write(self, layer: nn.Module, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer not in self.layers:
            self.layers[layer] = [
                new.new_zeros(self.slots, new.shape[1], self.length, new.shape[3]) for new in (key, value)
            ]
        for stored, new in zip(self.layers[layer], (key, value), strict=True):
            stored[slots, :, positions] = new[0].transpose(0, 1)
        return self.layers[layer]

    def copy(self, sources: list[int], targets: list[int], length: int) -> None:
        stored = [tensor for pair in self.layers.values() for tensor in pair]
        origin, to = (torch.tensor(slots, device=stored[0].device) for slots in (sources, targets))
        for tensor in stored:
            tensor[to, :, :length] = tensor[origin, :, :length]


class Prefill(Tree):
    """A tree of prompts that also fills the cache: prompt i goes to slot i."""

    def __init__(self, tree: PrefixTree, cache: Cache, device: torch.device) -> None:
        super().__init__(tree, device)
        self.cache = cache
        slots = np.repeat(np.arange(len(tree.paths)), [len(path) for path in tree.paths])
        positions = np.concatenate([np.arange(len(path)) for path in tree.paths])
        self.stored, self.slots, self.positions = (
            torch.as_tensor(array, device=device) for array in (np.concatenate(tree.paths), slots, positions)
        )

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.cache.write(layer, self.slots, self.positions, _gather(key, self.stored), _gather(value, self.stored))
        return super().attend(layer, query, key, value, scale, window)


class Resume(Prefill):
    """Prompts whose first tokens may be in memory. Their other tokens join it, if there is room."""

    def __init__(self, contexts: list[TokenIds], cache: Cache, memory: Memory, device: torch.device) -> None:
        self.tree, known = memory.tree(contexts)
        super().__init__(self.tree, cache, device)
        self.memory, self.known = memory, torch.as_tensor(known, device=device)
        self.rows: dict[TokenIds, np.ndarray] = {}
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
            self._masks[reach] = _additive(distance, reach, query)[:, None, None]
        # The query heads that share a key head act as that head's queries, so keys are read once.
        grouped = query[0].transpose(0, 1).reshape(rows, key.shape[1], -1, query.shape[3])
        output = scaled_dot_product_attention(grouped, keys, values, attn_mask=self._masks[reach], scale=scale)
        return output.reshape(1, rows, query.shape[1], -1)
