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
from rlvrlab.engines.cpu_linear import base_of, factors, is_sped_up, product, product_with
from rlvrlab.engines.packing import PrefixTree

FUSABLE = "LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer"
USUAL_ROWS = 32


def _packed(*modules: nn.Module) -> tuple[Tensor, Tensor | None]:
    """One weight and bias for layers that read the same input."""
    weights, biases = [], [base_of(module).bias for module in modules]
    for module in modules:
        weight, (down, up) = base_of(module).weight.detach(), factors(module)
        weights.append(weight if down is None else weight.addmm(up, down))
    packed = torch.ops.mkldnn._reorder_linear_weight(torch.cat(weights) if weights[1:] else weights[0], USUAL_ROWS)
    return packed, None if biases[0] is None else torch.cat(biases)


def _normed(norm: Any, values: Tensor) -> Tensor:
    return rms_norm(values, norm.weight.shape, norm.weight, norm.variance_epsilon)


class FusedLayer:
    """A Llama-style layer in five products. With few rows, much of a layer's time goes into the number of calls."""

    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention, self.norms = attention, (layer.input_layernorm, layer.post_attention_layernorm)
        self.qkv, self.out = _packed(attention.q_proj, attention.k_proj, attention.v_proj), _packed(attention.o_proj)
        self.gate, self.up, self.down = _packed(mlp.gate_proj), _packed(mlp.up_proj), _packed(mlp.down_proj)
        self.heads, self.kv_heads = attention.config.num_attention_heads, attention.config.num_key_value_heads
        self.window = getattr(attention, "sliding_window", getattr(attention.config, "sliding_window", None))
        self.signs = torch.tensor([-1.0, 1.0]).repeat_interleave(attention.head_dim // 2)

    def __call__(self, hidden: Tensor, *, position_embeddings: Any, layout: Layout, **_: Any) -> Tensor:
        attention, (cos, sin) = self.attention, position_embeddings
        heads = product(_normed(self.norms[0], hidden), *self.qkv).unflatten(2, (-1, attention.head_dim))
        turning, value = heads.transpose(1, 2).split([self.heads + self.kv_heads, self.kv_heads], dim=1)
        if hasattr(attention, "q_norm"):
            query, key = turning.split([self.heads, self.kv_heads], dim=1)
            turning = torch.cat([_normed(attention.q_norm, query), _normed(attention.k_norm, key)], dim=1)
        turned = (turning * cos).addcmul_(turning.roll(attention.head_dim // 2, -1), sin * self.signs)
        query, key = turned.split([self.heads, self.kv_heads], dim=1)
        mixed = layout.attend(attention, query, key, value, attention.scaling, self.window)
        hidden = product_with(mixed.flatten(2), *self.out, "add", hidden)
        inputs = _normed(self.norms[1], hidden)
        gated = product_with(inputs, *self.up, "mul", product(inputs, *self.gate, "swish"))
        return product_with(gated, *self.down, "add", hidden)


def fusable(net: nn.Module) -> list[nn.Module]:
    """The layers to fuse, if the first of them gives what its own code gives. They must take layouts."""
    layers: list[Any] = [layer for layer in net.modules() if type(layer).__name__.removeprefix("FSDP") in FUSABLE]
    if not layers or not all(is_sped_up(layer.mlp.gate_proj) for layer in layers):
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
