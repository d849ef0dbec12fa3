"""What every distillation method shares: a teacher's top tokens at each position, and the loss towards them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from rlvrlab.core.parts import Context, Part
from rlvrlab.core.records import CREDIT, Rollout, TokenIds
from rlvrlab.core.rows import Rows
from rlvrlab.core.service import Want
from rlvrlab.methods.baselines.losses import TokenLoss
from rlvrlab.methods.divergences import kl, with_tail
from rlvrlab.methods.rescoring import Reading

if TYPE_CHECKING:
    from torch import Tensor

TAUGHT_IDS, TAUGHT_LOGPROBS = "taught_ids", "taught_logprobs"  # channels of shape (T, K)
GAP = "gap"  # a channel: the teacher's log-probability of the sampled token, less the sampler's
TAUGHT = frozenset({TAUGHT_IDS, TAUGHT_LOGPROBS, GAP})


def teach(
    rollouts: Sequence[Rollout], role: str, top_k: int, context: Context, prompts: Sequence[TokenIds] | None = None
) -> None:
    """Writes the channels in TAUGHT. The teacher reads each response after its prompt, or else the student's."""
    for rollout, scores in zip(
        rollouts, Reading(rollouts, prompts, role).score(context, Want(top_k=top_k)), strict=True
    ):
        gap_T = scores["logprobs"] - rollout.logprobs
        rollout.channels |= {TAUGHT_IDS: scores["top_ids"], TAUGHT_LOGPROBS: scores["top_logprobs"]}
        rollout.channels |= {GAP: gap_T, CREDIT: gap_T}


class TaughtLoss(TokenLoss):
    reads = TAUGHT
    weight: NonNegativeFloat = 1.0

    def want(self) -> Want:
        return Want(at=frozenset({TAUGHT_IDS}))

    def distributions(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The student's and the teacher's, over the teacher's top tokens and one bucket for the rest."""
        return with_tail(rows.outputs[f"at/{TAUGHT_IDS}"]), with_tail(rows.channel(TAUGHT_LOGPROBS))


class ReverseKl(TaughtLoss):
    def token_values(self, rows: Rows) -> Tensor:
        divergence_T = kl(*self.distributions(rows))
        rows.log("teacher/kl", divergence_T, self.applies_T(rows))
        return self.weight * divergence_T


class NoPolicyLoss(Part):
    """Takes the place of the default policy loss, so that only the teacher teaches."""

    slot = "policy loss"

    def objection(self, other: Part) -> str | None:
        is_named = other.slot == self.slot
        return "it replaces the policy loss, unless you set its option alone to false" if is_named else None
