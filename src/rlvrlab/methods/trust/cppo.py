from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rlvrlab.core.options import Options
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import Phase, Transform
from rlvrlab.core.service import LOGPROBS_ONLY, Want
from rlvrlab.methods.baselines.losses import Average, PolicyLoss, has_advantage, log_clipped, ratio
from rlvrlab.methods.divergences import total_variation, with_tail
from rlvrlab.methods.trust.idleness import unless_fired
from rlvrlab.methods.trust.prefix_drift import PrefixDrift, sampled_shift

if TYPE_CHECKING:
    from torch import Tensor

OLD_TOP_IDS, OLD_TOP_LOGPROBS = "old_top_ids", "old_top_logprobs"  # channels of shape (T, K)
BUDGET_QUANTILE, BUDGET_RANGE = 0.9, (0.02, 0.04)


class Region(Options):
    delta: PositiveFloat = 0.15  # the most that one token may move
    w_min: float = Field(0.8, gt=0, le=1)  # the last token's weight; the first's is 1
    budget: NonNegativeFloat | None = None  # the mean move that a prefix may have; null sets it for each response
    top_k: PositiveInt | None = None  # measures a move over the sampler's likeliest tokens, not at the sampled one
    average: Average = "token"


class NoteTopTokens(Transform):
    """Runs while the weights are still the sampler's. A replayed rollout has those of its own step."""

    phase = Phase.REUSE
    writes = frozenset({OLD_TOP_IDS, OLD_TOP_LOGPROBS})
    top_k: PositiveInt

    def apply(self, batch: Batch, step: Step) -> Batch:
        rollouts = [r for r in flatten(batch) if has_advantage(r) and OLD_TOP_IDS not in r.channels]
        scored = step.models["policy"].score(rollouts, None, Want(top_k=self.top_k), step.sampling.temperature)
        for rollout, scores in zip(rollouts, scored, strict=True):
            rollout.channels |= {OLD_TOP_IDS: scores["top_ids"], OLD_TOP_LOGPROBS: scores["top_logprobs"]}
        return batch


class PrefixMask(Region, PolicyLoss):
    """-ratio * A, except where that would push a token further than its position and its prefix allow."""

    uses_ratio = True

    def want(self) -> Want:
        return Want(at=frozenset({OLD_TOP_IDS})) if self.top_k else LOGPROBS_ONLY

    def shift_T(self, rows: Rows) -> Tensor:
        if not self.top_k:
            return sampled_shift(rows)
        new_TK = rows.outputs[f"at/{OLD_TOP_IDS}"].detach().float()
        return total_variation(with_tail(new_TK), with_tail(rows.channel(OLD_TOP_LOGPROBS).float()))

    def limits(self, shift_RL: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's weighted shift, and the most that is allowed it. NaN follows each response's end."""
        is_token_RL = shift_RL.isfinite()
        place_RL, length_R1 = is_token_RL.cumsum(1) - 1, is_token_RL.sum(1, keepdim=True)
        weight_RL = 1 - (1 - self.w_min) * place_RL / (length_R1 - 1).clamp(min=1)
        budget: Tensor | float | None = self.budget
        if budget is None:
            budget = shift_RL.nanquantile(BUDGET_QUANTILE, dim=1, keepdim=True).clamp(*BUDGET_RANGE)
        earlier_RL = (weight_RL * (budget - shift_RL)).roll(1, dims=1).where(place_RL > 0, 0)
        return weight_RL * shift_RL, self.delta + earlier_RL.cumsum(1).clamp(max=0)

    def token_values(self, rows: Rows) -> Tensor:
        ratio_T, advantage_T = ratio(rows.log_ratio_T), rows.channel(ADVANTAGE)
        weighted_T, limit_T = map(rows.unpadded, self.limits(rows.padded(self.shift_T(rows))))
        is_masked_T = (advantage_T * (ratio_T - 1) > 0) & (weighted_T > limit_T)
        log_clipped(rows, is_masked_T)
        rows.log("cppo/masked_share", is_masked_T, advantage_T != 0)
        rows.log("cppo/masked_by_prefix_share", is_masked_T & (weighted_T <= self.delta), advantage_T != 0)
        return (-ratio_T * advantage_T).where(~is_masked_T, 0)

    def idle(self, fired: set[str]) -> str | None:
        return unless_fired("cppo/masked_share", fired, "cppo masked no token")


class Cppo(Region, Method):
    """CPPO: masks the tokens that moved too far, more strictly early in a response and after a prefix has drifted."""

    def parts(self) -> list[Part]:
        noting = [NoteTopTokens(top_k=self.top_k)] if self.top_k else []
        return [*noting, PrefixMask(**self.model_dump()), PrefixDrift()]
