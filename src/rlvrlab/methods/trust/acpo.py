from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat

from rlvrlab.core.options import Options
from rlvrlab.core.parts import Method, Part
from rlvrlab.core.records import ADVANTAGE
from rlvrlab.core.rows import Rows
from rlvrlab.methods.baselines.losses import Average, ClipLow, PolicyLoss, log_clipped, ratio
from rlvrlab.methods.trust.idleness import unless_fired
from rlvrlab.methods.trust.ratio_bins import VARIANCE, RatioBins

if TYPE_CHECKING:
    from torch import Tensor

WIDEST = 3.0


class Ranges(Options):
    clip: ClipLow = 0.2  # the range of a bin whose ratios all agree
    alpha: NonNegativeFloat = 3.0  # how many of its bin's standard deviations a token gets on top
    dual_clip: float = Field(3.0, gt=1)  # the ratio past which a negative advantage has no gradient
    average: Average = "sequence"


class AdaptiveClip(Ranges, PolicyLoss):
    """Each token's range comes from the variance that `RatioBins` wrote before the update."""

    uses_ratio = True

    def range_T(self, rows: Rows) -> Tensor:
        return (self.clip + self.alpha * (rows.channel(VARIANCE) + 1e-8).sqrt()).clamp(max=WIDEST)

    def token_values(self, rows: Rows) -> Tensor:
        ratio_T, advantage_T, range_T = ratio(rows.log_ratio_T), rows.channel(ADVANTAGE), self.range_T(rows)
        free_T = ratio_T.detach()
        # min(ratio * A, clip(ratio) * A) bounds the ratio only on the side to which A pushes it.
        bounded_T = free_T.minimum(1 + range_T).where(
            advantage_T > 0, free_T.maximum(1 - range_T).clamp(max=self.dual_clip)
        )
        is_clipped_T = (bounded_T != free_T) & (advantage_T != 0)
        log_clipped(rows, is_clipped_T)
        is_past_clip_T = advantage_T.sign() * (free_T - 1) > self.clip
        rows.log("acpo/spared_share", is_past_clip_T & ~is_clipped_T, advantage_T != 0)
        rows.log("acpo/range", range_T, advantage_T != 0)
        return -bounded_T.where(is_clipped_T, ratio_T) * advantage_T

    def idle(self, fired: set[str]) -> str | None:
        what = "acpo's ranges spared no token that a fixed range would have clipped"
        return unless_fired("acpo/spared_share", fired, what) if self.alpha else None


class Acpo(Ranges, Method):
    """ACPO: widens each token's clip range by the spread of the ratios of tokens that are about as likely."""

    def parts(self) -> list[Part]:
        return [RatioBins(), AdaptiveClip(**self.model_dump())]
