from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Group, Rollout, flatten
from rlvrlab.core.seams import Phase, Transform
from rlvrlab.methods.baselines.losses import PolicyLoss


@dataclass(frozen=True)
class Stored:
    rollout: Rollout  # itself and no copy, so it has the old log-probabilities that the trainer notes later
    born: int
    group: int
    size: float  # of its advantage


def _size(rollout: Rollout) -> float:
    advantages = rollout.channels.get(ADVANTAGE, np.zeros(len(rollout)))[rollout.trainable]
    return float(np.abs(advantages).mean()) if len(advantages) else 0.0


class RolloutReplay(Transform):
    """Trains again on recent rollouts beside the fresh ones, chosen by the size of their advantage."""

    phase = Phase.REUSE
    reads = frozenset({ADVANTAGE})

    ratio: NonNegativeFloat = 0.5  # replayed rollouts for each fresh one, at most
    max_age: PositiveInt | None = 10  # in steps
    priority: NonNegativeFloat = 1.0  # the exponent on |advantage|; 0 draws uniformly

    _buffer: list[Stored] = []

    def objection(self, other: Part) -> str | None:
        if other.slot == PolicyLoss.slot and not (isinstance(other, PolicyLoss) and other.uses_ratio):
            return "replay needs a loss that weighs an old rollout by its probability ratio"
        return None

    def apply(self, batch: Batch, step: Step) -> Batch:
        self._buffer = [old for old in self._buffer if not self.max_age or step.number - old.born <= self.max_age]
        replayed: dict[tuple[int, int], Group] = {}
        for old in self.draw(int(self.ratio * len(flatten(batch))), step):
            copy = replace(old.rollout, age=step.number - old.born, channels=dict(old.rollout.channels))
            replayed.setdefault((old.born, old.group), []).append(copy)
        ages = [rollout.age for group in replayed.values() for rollout in group]
        step.meter.mean("reused/age", ages)
        step.meter.add("rollout_replay/replayed", len(ages))
        step.meter.add("rollout_replay/buffer", len(self._buffer))

        for number, group in enumerate(batch if self.ratio else ()):
            self._buffer += [
                Stored(rollout, step.number, number, size) for rollout in group if (size := _size(rollout))
            ]
        return batch + list(replayed.values())

    def draw(self, count: int, step: Step) -> list[Stored]:
        """One after another, without replacement: the order of exponential clocks that tick at these rates."""
        log_rates = self.priority * np.log([old.size for old in self._buffer])
        order = np.argsort(np.log(step.rng(self).exponential(size=len(log_rates))) - log_rates, kind="stable")
        return [self._buffer[place] for place in order[:count]]

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": [(old.rollout, old.born, old.group, old.size) for old in self._buffer]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._buffer = [Stored(*fields) for fields in state["buffer"]]
