from __future__ import annotations

from typing import TYPE_CHECKING

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, OLD_LOGPROB, Batch, Rollout
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm
from rlvrlab.methods.baselines.losses import has_advantage

if TYPE_CHECKING:
    from torch import Tensor


def sampled_shift(rows: Rows) -> Tensor:
    """|pi - pi_old| at each sampled token, without gradient."""
    return (rows.logprobs_T.detach().float().exp() - rows.channel(OLD_LOGPROB).float().exp()).abs()


class PrefixDrift(LossTerm):
    """Logs how far the policy has moved on each response's tokens so far. It changes no update."""

    reads = frozenset({ADVANTAGE})

    def needs(self, rollout: Rollout) -> bool:
        return has_advantage(rollout)

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        return 1.0

    def values(self, rows: Rows) -> Tensor:
        sum_RL, where_T = rows.padded(sampled_shift(rows)).cumsum(1), rows.channel(ADVANTAGE) != 0
        rows.log("prefix_drift/sum", rows.unpadded(sum_RL), where_T)
        rows.log("prefix_drift/mean", rows.unpadded(sum_RL / sum_RL.isfinite().cumsum(1)), where_T)
        return sum_RL.new_zeros(())
