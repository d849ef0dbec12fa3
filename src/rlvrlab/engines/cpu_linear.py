"""Faster float32 linear layers on a CPU.

PyTorch sends these products to MKL, which on AMD processors is much slower than oneDNN, the other
library that it ships with.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
SMALLEST_WEIGHT = 2**16  # below this, the call's overhead outweighs the gain


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "")
    return output


def product_with(inputs: Tensor, weight: Tensor, bias: Tensor | None, operation: str, other: Tensor) -> Tensor:
    """`operation` is "add" or "mul"."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise.binary(inputs, other, weight, bias, operation)
    return output


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Without gradient, on any device."""
    gains = HAS_ONEDNN and right.is_cpu and right.numel() >= SMALLEST_WEIGHT
    return product(left, right.t()) if gains else left @ right


def _outer(left_NA: Tensor, right_NB: Tensor) -> Tensor:
    return product(left_NA.t(), right_NB.contiguous().t())


class _Linear(torch.autograd.Function):
    """An adapter's part is added in place, where PEFT makes three more tensors of the output's size."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor | None, up: Tensor | None
    ) -> Tensor:
        output, narrow = product(inputs, weight, bias), None
        if down is not None and up is not None:
            narrow = product(inputs, down).view(-1, len(down))
            output.view(len(narrow), -1).addmm_(narrow, up.t())
        _, for_weight, _, for_down, _ = ctx.needs_input_grad
        ctx.save_for_backward(inputs if for_weight or for_down else None, weight, down, up, narrow)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, down, up, narrow = ctx.saved_tensors
        for_inputs, for_weight, for_bias, for_down, for_up = ctx.needs_input_grad
        flat = gradient.reshape(-1, gradient.shape[-1])
        seen: Any = None if inputs is None else inputs.reshape(len(flat), -1)
        to_narrow: Any = None if up is None else product(flat, up.t())
        to_inputs = product(flat, weight.t()) if for_inputs else None
        if to_inputs is not None and down is not None:
            to_inputs.addmm_(to_narrow, down)
        return (
            None if to_inputs is None else to_inputs.view(*gradient.shape[:-1], -1),
            _outer(flat, seen) if for_weight else None,
            flat.sum(0) if for_bias else None,
            _outer(to_narrow, seen) if for_down else None,
            _outer(narrow, flat).t() if for_up else None,
        )


def base_of(module: Any) -> Any:
    return getattr(module, "base_layer", module)


def is_plain(module: Any) -> bool:
    """A linear layer, bare or under plain LoRA. Any other wrapper keeps its own code."""
    if (type(module).__module__, type(module).__name__) == ("peft.tuners.lora.layer", "Linear"):
        return type(module.base_layer) is nn.Linear and not (module.lora_variant or any(module.lora_bias.values()))
    return type(module) is nn.Linear


def factors(module: Any) -> tuple[Tensor, Tensor] | tuple[None, None]:
    """All of a layer's adapters side by side, scaled: the weight changes by `up @ down`."""
    is_on = hasattr(module, "lora_A") and not (module.disable_adapters or module.merged)
    active = module.active_adapters if is_on else ()
    if not (names := [name for name in active if name in module.lora_A and module.scaling[name]]):
        return None, None
    down = torch.cat([module.lora_A[name].weight for name in names])
    return down, torch.cat([module.lora_B[name].weight * module.scaling[name] for name in names], dim=1)


def _forward(module: nn.Module, inputs: Tensor) -> Tensor:
    layer = base_of(module)
    output: Tensor = _Linear.apply(inputs, layer.weight, layer.bias, *factors(module))
    return output


def is_sped_up(module: nn.Module) -> bool:
    return getattr(vars(module).get("forward"), "func", None) is _forward


def speed_up(net: nn.Module) -> None:
    if not HAS_ONEDNN:
        return
    plain = [module for module in net.modules() if is_plain(module)]
    inner = {part for module in plain for part in module.modules() if part is not module}
    for module in plain:
        if module not in inner and base_of(module).weight.numel() >= SMALLEST_WEIGHT:
            module.forward = partial(_forward, module)
