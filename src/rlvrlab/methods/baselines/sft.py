from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rlvrlab.core.environment import Environment
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Action, Batch, Problem, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import Phase, StoredResponses, Transform
from rlvrlab.methods.baselines.losses import Average, PolicyLoss

if TYPE_CHECKING:
    from torch import Tensor


class Demonstrations(StoredResponses):
    wanted = "a demonstration, solution or completion column"

    def responses(self, problem: Problem, environment: Environment) -> list[tuple[list[Action], float]]:
        return [(turns, 1.0)] if (turns := environment.demonstrate(problem)) else []


class RewardAsAdvantage(Transform):
    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    def apply(self, batch: Batch, step: Step) -> Batch:
        for rollout in flatten(batch):
            rollout.channels[ADVANTAGE] = np.full(len(rollout), rollout.reward, np.float32)
        return batch


class Likelihood(PolicyLoss):
    def token_values(self, rows: Rows) -> Tensor:
        return -rows.channel(ADVANTAGE) * rows.logprobs_T


class Sft(Method):
    """Supervised fine-tuning: raises the likelihood of each problem's demonstration."""

    average: Average = "token"

    def parts(self) -> list[Part]:
        return [Demonstrations(), RewardAsAdvantage(), Likelihood(average=self.average)]
