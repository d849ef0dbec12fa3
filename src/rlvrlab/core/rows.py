"""What a loss term sees of one micro-batch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rlvrlab.core.meter import Meter
from rlvrlab.core.records import CORRECTION_CAP, OLD_LOGPROB, Rollout, joined

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Rows:
    """R rollouts whose T response tokens lie end to end, without padding. Names end in their shape."""

    rollouts: list[Rollout]
    groups: list[int]  # each rollout's group
    outputs: dict[str, Tensor]  # with gradient; the keys are those of `Scores`
    meter: Meter

    @property
    def logprobs_T(self) -> Tensor:
        return self.outputs["logprobs"]

    @cached_property
    def log_ratio_T(self) -> Tensor:
        """log(pi / pi_old)."""
        return self.logprobs_T - self.channel(OLD_LOGPROB)

    @cached_property
    def correction_T(self) -> Tensor:
        """min(pi_old / sampler, cap) for tokens that another engine sampled, and 1 for the rest. It has no gradient.

        Under another sampling context that ratio would span the change of context, which is the method's to weigh.
        """
        caps = np.concatenate([joined([r], CORRECTION_CAP) * (r.context == r.sampling_context) for r in self.rollouts])
        if not caps.any():
            return self.logprobs_T.new_ones(len(caps))
        cap_T = self.logprobs_T.new_tensor(caps)
        sampler_T = cap_T.new_tensor(np.concatenate([rollout.logprobs for rollout in self.rollouts]))
        ratio_T = (self.channel(OLD_LOGPROB) - sampler_T).exp()
        weight_T = ratio_T.minimum(cap_T).where(cap_T > 0, 1)
        self.log("correction/weight", weight_T, cap_T > 0)
        self.log("correction/truncated_share", ratio_T > cap_T, cap_T > 0)
        return weight_T

    @cached_property
    def mask_T(self) -> Tensor:
        return self.logprobs_T.new_tensor(np.concatenate([rollout.trainable for rollout in self.rollouts])).bool()

    @cached_property
    def row_T(self) -> Tensor:
        rows = np.repeat(np.arange(len(self.rollouts)), [len(rollout) for rollout in self.rollouts])
        return self.logprobs_T.long().new_tensor(rows)

    def channel(self, name: str) -> Tensor:
        """A per-token channel; zero for rollouts that lack it."""
        return self.logprobs_T.new_tensor(joined(self.rollouts, name))

    def row_mean(self, values_T: Tensor) -> Tensor:
        """Each rollout's mean over the tokens that the policy wrote."""
        zeros_R = values_T.new_zeros(len(self.rollouts))
        counts_R = zeros_R.index_add(0, self.row_T, self.mask_T.to(values_T.dtype))
        return zeros_R.index_add(0, self.row_T, values_T.where(self.mask_T, 0)) / counts_R.clamp(min=1)

    def padded(self, values_T: Tensor) -> Tensor:
        """(R, L): each rollout's values at the tokens that can carry loss, closed up, and then NaN."""
        return values_T.new_full(self._filled_RL.shape, np.nan).masked_scatter(self._filled_RL, values_T[self.mask_T])

    def unpadded(self, values_RL: Tensor) -> Tensor:
        """Undoes `padded`, with zeros for the other tokens."""
        return values_RL.new_zeros(len(self.mask_T)).masked_scatter(self.mask_T, values_RL[self._filled_RL])

    @cached_property
    def _filled_RL(self) -> Tensor:
        counts_R = np.array([rollout.trainable.sum() for rollout in self.rollouts])
        return self.mask_T.new_tensor(np.arange(counts_R.max()) < counts_R[:, None])

    def log(self, name: str, values_T: Tensor, where_T: Tensor | None = None) -> None:
        """The mean over the policy's tokens. Rollouts from earlier steps are logged apart, under reused/."""
        is_old_T = self.mask_T.new_tensor([rollout.age > 0 for rollout in self.rollouts])[self.row_T]
        mask_T = self.mask_T if where_T is None else self.mask_T & where_T
        for key, chosen_T in ((name, ~is_old_T), (f"reused/{name}", is_old_T)):
            self.meter.mean(key, values_T.detach()[mask_T & chosen_T].float().cpu().numpy())
