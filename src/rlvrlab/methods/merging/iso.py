from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rlvrlab.core.optimizer import Optimizer
from rlvrlab.methods.baselines.parametrisations import Full
from rlvrlab.methods.merging.frames import polar, svd
from rlvrlab.methods.merging.iso_merger import IsoMerger
from rlvrlab.methods.merging.muon import Together, muon

if TYPE_CHECKING:
    from torch import Tensor

ORTHONORMAL_CONDITION = 30.0  # a start that is less exact would move weights that have no gradient


class Iso(Full):
    """Keeps each matrix's singular values, and trains or merges only its singular vectors."""

    merger = IsoMerger

    over: Literal["adamw", "muon"] = "adamw"

    def optimizer(self, model: Any, **settings: Any) -> Optimizer:
        from torch.optim import AdamW

        inner: Any = muon if self.over == "muon" else partial(AdamW, fused=True)
        trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
        matrices = [tensor for tensor in trained if tensor.ndim == 2]
        frames = FrameOptimizer(matrices, partial(inner, **settings | {"weight_decay": 0.0}))
        rest = [tensor for tensor in trained if tensor.ndim != 2]
        return Together(frames, AdamW(rest, fused=True, **settings)) if rest else frames


class FrameOptimizer:
    """Holds each weight as U S V^T in float64, steps U and V, and writes the product back.

    The model stays a plain one, so sampling and the backward pass cost what they always do.
    """

    def __init__(self, weights: Sequence[Tensor], inner: Callable[[list[Tensor]], Optimizer]) -> None:
        self.weights = weights
        self.factors = [
            [factor.contiguous() for factor in svd(weight.detach().double(), ORTHONORMAL_CONDITION)]
            for weight in weights
        ]
        self.inner = inner([frame for left, _, right in self.factors for frame in (left, right)])

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.inner.param_groups

    def step(self) -> None:
        for weight, (left, values, right) in zip(self.weights, self.factors, strict=True):
            assert weight.grad is not None
            gradient = weight.grad.double()
            left.grad, right.grad = gradient @ right * values, gradient.T @ left * values
            self.inner.step()  # of these two alone, so that only one matrix's float64 gradients exist at a time
            left.grad = right.grad = None
            for frame in (left, right):
                frame.copy_(polar(frame))
            weight.detach().copy_(left * values @ right.T)

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"factors": self.factors, "inner": self.inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self.factors, state["factors"], strict=True):
            for factor, value in zip(own, saved, strict=True):
                factor.copy_(value)
        self.inner.load_state_dict(state["inner"])
