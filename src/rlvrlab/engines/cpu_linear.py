"""Faster float32 linear layers on a CPU.

PyTorch sends these products to MKL, which on AMD processors reaches about half the throughput of
oneDNN, the other library that it ships with.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

SMALLEST_WEIGHT = 2**16  # below this, the call's overhead outweighs the gain


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        flat = gradient.reshape(-1, gradient.shape[-1])
        return (
            _product(gradient, weight.t()) if for_inputs else None,
            _product(flat.t(), inputs.reshape(len(flat), -1).contiguous().t()) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    output: Tensor = _Linear.apply(inputs, layer.weight, layer.bias)
    return output


def speed_up(net: nn.Module) -> None:
    if not (torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return
    for layer in net.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= SMALLEST_WEIGHT:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


@contextmanager
def folded(net: nn.Module, copies: dict[nn.Module, Any]) -> Iterator[None]:
    """For sampling: each sped-up layer uses a copy of its weight, with LoRA added in, in oneDNN's own layout.

    The model's weights are never written, so no rounding builds up from step to step. `copies` holds
    those that an earlier call made of the same weights, and gains the others.
    """
    swapped: list[tuple[Any, Any]] = []
    inner = {module.base_layer for module in net.modules() if hasattr(module, "lora_A")}
    try:
        module: Any
        for module in net.modules():
            layer = getattr(module, "base_layer", module)
            if module in inner or getattr(vars(layer).get("forward"), "func", None) is not _forward:
                continue
            if module not in copies:
                weight = layer.weight.detach()
                for name in getattr(module, "lora_A", ()):
                    weight = weight.addmm(
                        module.lora_B[name].weight, module.lora_A[name].weight, alpha=module.scaling[name]
                    )
                copies[module] = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
            swapped.append((module, vars(module).get("forward")))
            module.forward = partial(_product, weight=copies[module], bias=layer.bias)
        yield
    finally:
        for module, forward in swapped:
            del module.forward
            if forward:
                module.forward = forward
