"""Rewards for unlabelled problems that need no answer at all: the policy's own confidence."""

from typing import Literal

import numpy as np

from rlvrlab.core.parts import Context
from rlvrlab.core.records import ENTROPY, Author, Batch, Grade, Rollout, flatten
from rlvrlab.core.seams import Reward
from rlvrlab.core.service import Want
from rlvrlab.methods.supervision.budget import Weak
from rlvrlab.methods.supervision.majority import unlabelled


def _by_models(rollout: Rollout) -> np.ndarray:
    """The whole response is judged, with what a partner or a fork's parent wrote."""
    return np.asarray(rollout.authors != Author.ENVIRONMENT)


class Confidence(Weak, Reward):
    def scores(self, rollouts: list[Rollout], context: Context) -> list[float]:
        raise NotImplementedError

    def grade(self, batch: Batch, context: Context) -> list[Grade]:
        rollouts = flatten(unlabelled(batch))
        scores = dict(zip(rollouts, self.scores(rollouts, context), strict=True))
        context.meter.add(f"{self.label}/rollouts", len(rollouts))
        return [Grade(scores.get(rollout)) for rollout in flatten(batch)]


class Intuitor(Confidence):
    """Intuitor: rewards an unlabelled problem's rollout by its tokens' mean KL(uniform || policy)."""

    def scores(self, rollouts: list[Rollout], context: Context) -> list[float]:
        scored = context.models["policy"].score(rollouts, None, Want(certainty=True), context.sampling.temperature)
        return [float(np.mean(each["certainty"][_by_models(r)])) for r, each in zip(rollouts, scored, strict=True)]


class Emrl(Confidence):
    """EM-RL: rewards an unlabelled problem's rollout by minus its summed entropy, or by its log-probability."""

    reward: Literal["entropy", "logprob"] = "entropy"

    @property
    def reads(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({ENTROPY} if self.reward == "entropy" else ())

    def scores(self, rollouts: list[Rollout], context: Context) -> list[float]:
        values = (-r.channels[ENTROPY] if self.reward == "entropy" else r.logprobs for r in rollouts)
        return [float(each[_by_models(rollout)].sum()) for rollout, each in zip(rollouts, values, strict=True)]
