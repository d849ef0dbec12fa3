"""A model's layers as sampling on a CPU wants them: adapters added in, and weights in oneDNN's layout for few rows.

These are copies. The model's weights are never written, so no rounding builds up from step to step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from rlvrlab.engines.attention import Layout, Tree
from rlvrlab.engines.cpu_linear import base_of, factors, is_plain, is_sped_up, product, product_with
from rlvrlab.engines.packing import PrefixTree

FUSABLE = "LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer"
USUAL_ROWS = 32


def _packed(*modules: nn.Module, after: Any = None) -> tuple[Tensor, Tensor | None]:
    """One weight and bias for layers that read the same input. `after` is a norm whose gains they take in."""
    layers, adapters = list(map(base_of, modules)), list(map(factors, modules))
    weight = layers[0].weight
    if after or layers[1:] or adapters[0][0] is not None:
        weight = torch.cat([layer.weight for layer in layers])
        for (down, up), own in zip(adapters, weight.split([len(layer.weight) for layer in layers]), strict=True):
            if down is not None:
                own.addmm_(up, down)
    if after:
        weight *= after.weight * weight.shape[1] ** 0.5  # so that an input need only be brought to length 1
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), USUAL_ROWS)
    return packed, None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])


def _normed(norm: Any, values: Tensor) -> Tensor:
    return rms_norm(values, norm.weight.shape, norm.weight, norm.variance_epsilon)


class FusedLayer:
    """A Llama-style layer in five products. With few rows, much of a layer's time goes into the number of calls."""

    def __init__(self, layer: Any) -> None:
        attention, mlp, first, second = (
            layer.self_attn,
            layer.mlp,
            layer.input_layernorm,
            layer.post_attention_layernorm,
        )
        self.attention, self.heads = attention, attention.config.num_attention_heads
        self.qkv = _packed(attention.q_proj, attention.k_proj, attention.v_proj, after=first)
        self.gate, self.up = _packed(mlp.gate_proj, after=second), _packed(mlp.up_proj, after=second)
        self.out, self.down = _packed(attention.o_proj), _packed(mlp.down_proj)
        self.least_length = torch.tensor(first.variance_epsilon * layer.hidden_size).sqrt()
        self.window = getattr(attention, "sliding_window", getattr(attention.config, "sliding_window", None))
        self.has_head_norms = hasattr(attention, "q_norm")

    def __call__(self, hidden: Tensor, *, position_embeddings: Any, layout: Layout, **_: Any) -> Tensor:
        attention = self.attention
        heads = product(self._unit(hidden), *self.qkv).view(1, hidden.shape[1], -1, attention.head_dim).transpose(1, 2)
        values_from = (heads.shape[1] + self.heads) // 2
        query, key, value = heads.tensor_split([self.heads, values_from], dim=1)
        if self.has_head_norms:
            query[:], key[:] = _normed(attention.q_norm, query), _normed(attention.k_norm, key)
        _rotate(heads[:, :values_from], *position_embeddings)
        mixed = layout.attend(attention, query, key, value, attention.scaling, self.window)
        hidden = product_with(mixed.flatten(2), *self.out, "add", hidden)
        inputs = self._unit(hidden)
        gated = product_with(inputs, *self.up, "mul", product(inputs, *self.gate, "swish"))
        return product_with(gated, *self.down, "add", hidden)

    def _unit(self, hidden: Tensor) -> Tensor:
        return hidden / torch.linalg.vector_norm(hidden, dim=-1, keepdim=True).hypot_(self.least_length)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    low, high = heads.chunk(2, -1)
    low_sin, high_sin = (heads * sin).chunk(2, -1)
    heads *= cos
    low -= high_sin
    high += low_sin


def _is_as_built(layer: Any) -> bool:
    """Wrapped in nothing but plain LoRA. A fresh adapter of another kind changes nothing yet, so no trial finds it."""
    halves = layer.self_attn, layer.mlp
    parts = [*layer.children(), *(part for half in halves for part in half.children())]
    return all(
        is_plain(part) or type(part).__module__.startswith(("transformers.", "torch.nn.modules.activation"))
        for part in parts
    )


def fusable(net: nn.Module) -> list[nn.Module]:
    """The layers to fuse, if the first of them gives what its own code gives. They must take layouts."""
    layers: list[Any] = [layer for layer in net.modules() if type(layer).__name__.removeprefix("FSDP") in FUSABLE]
    if not layers or not all(_is_as_built(layer) and is_sped_up(layer.mlp.gate_proj) for layer in layers):
        return []
    first, tree, generator = layers[0], PrefixTree.of([(0, 1, 2)]), torch.Generator().manual_seed(0)
    hidden = torch.randn(1, 3, first.hidden_size, generator=generator)
    angles = torch.randn(1, 3, first.self_attn.head_dim // 2, generator=generator).repeat(1, 1, 2)
    given: dict[str, Any] = {"position_embeddings": (angles.cos(), angles.sin()), "layout": Tree(tree, hidden.device)}
    with torch.no_grad():
        own, fused = first(hidden, **given), FusedLayer(first)(hidden, **given)
    return layers if (own - fused).norm() <= 1e-4 * (own - hidden).norm() else []


@contextmanager
def folded(net: nn.Module, fused: list[nn.Module], copies: dict[nn.Module, Callable[..., Tensor]]) -> Iterator[None]:
    """`copies` holds those that an earlier call made of the same weights, and gains the others."""
    inner = {part for layer in fused for part in layer.modules()}
    linear = [module for module in net.modules() if module not in inner and is_sped_up(module)]
    swapped: list[tuple[Any, Any]] = []
    try:
        module: Any
        for module in (*fused, *linear):
            if module not in copies and module in inner:
                copies[module] = FusedLayer(module)
            elif module not in copies:
                weight, bias = _packed(module)
                copies[module] = partial(product, weight=weight, bias=bias)
            swapped.append((module, vars(module).get("forward")))
            module.forward = copies[module]
        yield
    finally:
        for module, forward in swapped:
            del module.forward
            if forward:
                module.forward = forward
