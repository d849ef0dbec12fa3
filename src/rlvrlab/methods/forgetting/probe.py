"""Sampling a fixed set of training problems between steps."""

from collections.abc import Sequence
from dataclasses import replace
from heapq import nsmallest

from pydantic import Field, PositiveInt

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import grade
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.meter import Meter
from rlvrlab.core.parts import Step
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Monitor
from rlvrlab.methods.forgetting.outcomes import NEEDS_VERDICTS, lacks_verdicts, success_rates


class Probe(Monitor):
    every: PositiveInt = 10
    problems: PositiveInt = 64
    samples: PositiveInt = 16
    mastery: float = Field(0.75, gt=0, le=1)  # the least success rate that counts

    _probed: list[Problem] = []

    def probed(self, pool: Sequence[Problem]) -> list[Problem]:
        """By content, so that all seeds, and all arms with one pool, have the same."""
        if not self._probed:
            trusted = (problem for problem in pool if not problem.is_unlabelled and not problem.label.is_weak)
            self._probed = nsmallest(self.problems, trusted, key=lambda problem: seed_of("probe", problem.id))
        if not self._probed:
            raise UserError(
                "measuring mastery needs problems with gold or bought labels, and this arm has none. "
                "Give it a label budget, or remove turnover and repair_window."
            )
        return self._probed

    def look(self, problems: Sequence[Problem], name: str, step: Step) -> dict[str, float]:
        """Success rates, without the problems that could not be judged. Each name has its own random stream."""
        if not problems:
            return {}
        # A meter of its own, or what the rewards log would replace the training batch's figures.
        own = replace(step, stream=(*step.stream, type(self).__name__, name), meter=Meter())
        batch = sample_groups(problems, self.samples, own)
        grade(batch, step.rewards, own)
        if not step.number and len(problems) == len(self._probed) and lacks_verdicts(batch):
            raise UserError(f"measuring mastery {NEEDS_VERDICTS}")
        return {id: rate for id, rate in success_rates(batch).items() if rate is not None}
