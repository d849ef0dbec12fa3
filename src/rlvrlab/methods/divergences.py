"""Divergences between two models' next-token distributions, cut to the same K tokens and one bucket for the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST = 1e-12  # rounding can leave the rest at or below zero


def with_tail(logprobs_TK: Tensor) -> Tensor:
    """Probabilities, (T, K + 1)."""
    from torch import cat

    top_TK = logprobs_TK.exp()
    return cat([top_TK, 1 - top_TK.sum(-1, keepdim=True)], dim=-1).clamp(min=SMALLEST)


def kl(first_TK: Tensor, second_TK: Tensor) -> Tensor:
    return (first_TK * (first_TK.log() - second_TK.log())).sum(-1)


def total_variation(first_TK: Tensor, second_TK: Tensor) -> Tensor:
    return (first_TK - second_TK).abs().sum(-1) / 2


def jensen_shannon(first_TK: Tensor, second_TK: Tensor) -> Tensor:
    middle_TK = (first_TK + second_TK) / 2
    return (kl(first_TK, middle_TK) + kl(second_TK, middle_TK)) / 2
