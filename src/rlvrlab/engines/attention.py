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

from rlvrlab.engines.packing import PrefixTree

IMPLEMENTATION = "rlvrlab"
SMALL_BRANCH = 2**20  # width x queries x keys, below which a call for each branch costs more than padding them
QUERY_BLOCK = {"cpu": 128, "cuda": 1024}  # the rows of a mask, where one is needed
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
        self._padded_masks: dict[int | None, Tensor] = {}
        self._block_masks: dict[int | None, Tensor] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.windows[layer] = window
        if query.shape[1] * query.shape[3] * max(self.new) * max(self.lengths) <= SMALL_BRANCH:
            return self._attend_padded(query, key, value, scale, window)
        keys, values = (gather(tensor, self.nodes).split(self.lengths, dim=2) for tensor in (key, value))
        outputs = []
        for q, k, v in zip(query.split(self.new, dim=2), keys, values, strict=True):
            new, length = q.shape[2], k.shape[2]
            reach = min(window or length, length)
            if reach == length and (new == length or not q.is_cpu):
                # Symbolic: flash attention builds no matrix.
                outputs.append(_attend(q, k, v, None if new == length else causal_lower_right(new, length), scale))
                continue
            end, size = length - new, QUERY_BLOCK[q.device.type]
            for block in q.split(size, dim=2) if new > size else [q]:
                count, end = block.shape[2], end + block.shape[2]
                start = max(0, end - count - reach + 1)
                seen = [tensor if end - start == length else tensor[:, :, start:end] for tensor in (k, v)]
                mask = self._block_mask(window, q)[-count:, start - end :]
                outputs.append(_attend(block, seen[0], seen[1], mask, scale))
        return torch.cat(outputs, dim=1)

    def _attend_padded(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """All branches in one call, as a batch. Padding repeats a branch's last token."""
        query_nodes, key_nodes, distance, real = self._padding
        if window not in self._padded_masks:
            self._padded_masks[window] = additive_mask(distance, window or max(self.lengths), query)[:, None]
        q, k, v = (
            tensor[0].transpose(0, 1).index_select(0, nodes).unflatten(0, (len(self.new), -1)).transpose(1, 2)
            for tensor, nodes in ((query, query_nodes), (key, key_nodes), (value, key_nodes))
        )
        return _attend(q, k, v, self._padded_masks[window], scale).flatten(0, 1).index_select(0, real)[None]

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

    def _block_mask(self, window: int | None, like: Tensor) -> Tensor:
        """For the last queries of the longest branch. Every block's mask is its lower right corner."""
        if window not in self._block_masks:
            count, longest = min(QUERY_BLOCK[like.device.type], max(self.new)), max(self.lengths)
            places = torch.arange(min(longest, (window or longest) + count), device=like.device)
            self._block_masks[window] = additive_mask(places[-count:, None] - places, window or longest, like)
        return self._block_masks[window]


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    is_dense = type(mask) is Tensor
    if not query.is_cpu and (is_dense or query.dtype == torch.float32):
        # CUDA's kernel for these wants as many key heads as query heads, and an aligned mask. Else it builds a matrix.
        key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
        mask = mask.clone() if mask is not None and is_dense else mask
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    ).transpose(1, 2)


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
                mask_QK = additive_mask(places_Q[:, None] - self.nodes, window or length, keys_HDK)
                sum_HK += ((query[0, :, places_Q].float() @ keys_HDK + mask_QK).softmax(-1) * weights_QK).sum(1)
        self.sums.append(sum_HK)
        return super().attend(layer, query, key, value, scale, window)


def gather(tensor: Tensor, nodes: Tensor) -> Tensor:
    # Along the outermost axis of (T, heads, dim), where each token is one contiguous copy.
    return tensor[0].transpose(0, 1).index_select(0, nodes).transpose(0, 1)[None]


def additive_mask(distance: Tensor, reach: int, like: Tensor) -> Tensor:
    """A mask that lets a query see keys from 0 to `reach` - 1 places back."""
    return like.new_zeros(distance.shape).masked_fill_((distance < 0) | (distance >= reach), -torch.inf)
