"""Per-token losses, and the ways to average them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, Batch, Rollout, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm

if TYPE_CHECKING:
    from torch import Tensor

# token: mean over all tokens. sequence: mean within each response, then over responses.
# sum: sum within each response, mean over responses. constant: as sum, over the token limit.
Average = Literal["token", "sequence", "sum", "constant"]
ClipLow = Annotated[float, Field(ge=0, le=1)]

MAX_LOG_RATIO = 20.0  # keeps exp finite, so that a masked or clipped token cannot make a NaN
BINS = 5
BIN = "bin"  # a channel: where a part has sorted tokens by their probability, each one's bin, from 1 to BINS


def has_advantage(rollout: Rollout) -> bool:
    return ADVANTAGE in rollout.channels and bool(rollout.channels[ADVANTAGE][rollout.trainable].any())


def ratio(log_ratio_T: Tensor) -> Tensor:
    return log_ratio_T.clamp(max=MAX_LOG_RATIO).exp()


def log_clipped(rows: Rows, is_clipped_T: Tensor) -> None:
    """Every ratio loss reports through this the tokens that its trust region acted on."""
    rows.log("clip_share", is_clipped_T)
    if any(BIN in rollout.channels for rollout in rows.rollouts):
        bin_T = rows.channel(BIN).where(rows.channel(ADVANTAGE) != 0, 0)
        for number in range(1, BINS + 1):
            rows.log(f"ratio_bins/clip_share_{number}", is_clipped_T, bin_T == number)


class TokenLoss(LossTerm):
    """Averages over the policy's own tokens, in rollouts that have every channel that the term reads."""

    average: Average = "token"

    def token_values(self, rows: Rows) -> Tensor:
        raise NotImplementedError

    def needs(self, rollout: Rollout) -> bool:
        return self._applies_to(rollout)

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        counted = [rollout for rollout in flatten(batch) if self._applies_to(rollout)]
        if self.average == "token":
            return float(sum(rollout.trainable.sum() for rollout in counted))
        return len(counted) * (sampling.max_new_tokens if self.average == "constant" else 1)

    def values(self, rows: Rows) -> Tensor:
        values_T = self._weighed(rows).where(self.applies_T(rows), 0)
        return rows.row_mean(values_T) if self.average == "sequence" else values_T

    def applies_T(self, rows: Rows) -> Tensor:
        return rows.mask_T & rows.mask_T.new_tensor(list(map(self._applies_to, rows.rollouts)))[rows.row_T]

    def _weighed(self, rows: Rows) -> Tensor:
        return self.token_values(rows)

    def _applies_to(self, rollout: Rollout) -> bool:
        return self.reads <= rollout.channels.keys() and bool(rollout.trainable.any())


class PolicyLoss(TokenLoss):
    """A loss that is zero wherever the advantage is. It is corrected for the gap to another engine's sampling."""

    slot = "policy loss"
    reads = frozenset({ADVANTAGE})
    uses_ratio: ClassVar[bool] = False  # to the policy that sampled, so it can train on old rollouts

    def needs(self, rollout: Rollout) -> bool:
        return super().needs(rollout) and has_advantage(rollout)

    def _weighed(self, rows: Rows) -> Tensor:
        return self.token_values(rows) * rows.correction_T


class Clipped(PolicyLoss):
    """-min(ratio * A, clip(ratio, 1 - clip_low, 1 + clip_high) * A)."""

    uses_ratio = True
    clip_low: ClipLow = 0.2
    clip_high: NonNegativeFloat = 0.2

    def log_ratio(self, rows: Rows) -> Tensor:
        return rows.log_ratio_T

    def token_values(self, rows: Rows) -> Tensor:
        ratio_T = ratio(self.log_ratio(rows))
        advantage_T = rows.channel(ADVANTAGE)
        free_T = -ratio_T * advantage_T
        clipped_T = -ratio_T.clamp(1 - self.clip_low, 1 + self.clip_high) * advantage_T
        log_clipped(rows, clipped_T > free_T)
        return clipped_T.where(clipped_T > free_T, free_T)
