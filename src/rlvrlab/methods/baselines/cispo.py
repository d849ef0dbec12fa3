from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from rlvrlab.core.records import ADVANTAGE
from rlvrlab.core.rows import Rows
from rlvrlab.methods.baselines.losses import ClipLow, PolicyLoss, log_clipped

if TYPE_CHECKING:
    from torch import Tensor


class Cispo(PolicyLoss):
    """CISPO: clips each token's importance weight instead of its update, so no token loses its gradient."""

    uses_ratio = True
    clip_low: ClipLow = 1.0
    clip_high: NonNegativeFloat = 4.0

    def token_values(self, rows: Rows) -> Tensor:
        ratio_T = rows.log_ratio_T.detach().exp()
        weight_T = ratio_T.clamp(1 - self.clip_low, 1 + self.clip_high)
        log_clipped(rows, weight_T != ratio_T)
        return -weight_T * rows.channel(ADVANTAGE) * rows.logprobs_T
