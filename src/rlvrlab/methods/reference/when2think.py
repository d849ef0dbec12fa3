from math import exp

from pydantic import NonNegativeFloat, PositiveInt

from rlvrlab.core.errors import UserError
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, flatten
from rlvrlab.core.seams import Phase, Reward, Transform
from rlvrlab.methods.baselines.advantages import Standardised
from rlvrlab.methods.baselines.kl import WatchKl
from rlvrlab.methods.reference.stats import ReferenceTable
from rlvrlab.methods.reference.think_modes import ForcedModes, WeighModeToken


def controlled(reward: float, correct: bool, length: int, accuracy: float, usual: float, delta: float) -> float:
    """A bonus for a short right answer that grows with the reference's `accuracy`, less that accuracy."""
    return reward + correct * delta * accuracy * exp(-length / usual) - accuracy


class DifficultyControl(Transform):
    """The controlled rewards, standardised over the whole batch."""

    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})
    delta: NonNegativeFloat

    def objection(self, other: Part) -> str | None:
        unjudged = isinstance(other, Reward) and other.uses_unlabelled
        return "its bonus is for right answers, and the other gives no verdict" if unjudged else None

    def apply(self, batch: Batch, step: Step) -> Batch:
        values = {}
        for rollout in flatten(batch):
            if rollout.reward is not None:
                row = step.tables[ReferenceTable.name][rollout.problem.id]
                if rollout.correct is None:
                    raise UserError("when2think needs a verdict on each response. Set a reward's correct_at.")
                accuracy, usual = row["accuracy"] or 0.0, row["tokens"]
                values[rollout] = controlled(
                    rollout.reward, rollout.correct, rollout.written, accuracy, usual, self.delta
                )
                step.meter.mean("when2think/bonus", values[rollout] - rollout.reward + accuracy)
        Standardised().assign(values)
        return batch


class NoReferencePass(Part):
    """Takes the place of the part that logs the KL."""

    slot = WatchKl.slot


class When2Think(Method):
    """When2Think: learns to skip or shorten thinking on problems that the starting model finds easy."""

    delta: NonNegativeFloat = 0.5
    samples: PositiveInt = 16
    hybrid: bool | None = None  # None: where the model has thinking tags

    def parts(self) -> list[Part]:
        modes = [] if self.hybrid is False else [ForcedModes(required=bool(self.hybrid)), WeighModeToken()]
        return [ReferenceTable(samples=self.samples), DifficultyControl(delta=self.delta), NoReferencePass(), *modes]
