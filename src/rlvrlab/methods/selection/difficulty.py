import sys
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rlvrlab.core.errors import UserError
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem, accuracy
from rlvrlab.core.seams import Grader, Selector, Signal
from rlvrlab.methods.selection.ranking import log_correlation
from rlvrlab.methods.selection.rollouts import Rollouts, graded_profile


class Difficulty(Selector):
    """Keeps problems that the starting model solves at a rate from `low` to `high`, ends included.

    Unlabelled problems have no rate, and pass through.
    """

    reads_labels = True
    low: float = Field(0.1, ge=0, le=1)
    high: float = Field(0.9, ge=0, le=1)
    samples: PositiveInt = 8
    at_least: NonNegativeInt = 4  # made up from the problems nearest to the band

    @model_validator(mode="after")
    def _band_holds_a_possible_rate(self) -> Self:
        if not any(self.low <= solved / self.samples <= self.high for solved in range(self.samples + 1)):
            raise ValueError(
                f"no solve rate out of {self.samples} samples lies from low {self.low} to high {self.high}. "
                "Widen the band or raise samples."
            )
        return self

    def signals(self) -> list[Signal]:
        return [Rollouts(samples=self.samples)]

    def select(self, problems: list[Problem], grade: Grader, context: Context) -> list[Problem]:
        rates, lengths = {}, []
        for group in graded_profile(problems, self.samples, grade, context):
            if (rate := accuracy(group)) is not None:
                rates[group[0].problem.id] = rate
                lengths.append(sum(rollout.written for rollout in group) / len(group))
        if not rates:
            raise UserError(
                "difficulty needs a verdict on each response. Add gold answers, list majority_labels before it, "
                "or set a reward's correct_at."
            )
        distances = {id: max(self.low - rate, rate - self.high, 0) for id, rate in rates.items()}
        in_band = list(distances.values()).count(0)
        kept = set(sorted(distances, key=distances.__getitem__)[: max(in_band, self.at_least)])
        context.meter.mean("pool_accuracy", list(rates.values()))
        context.meter.add("in_band", in_band)
        log_correlation(context.meter, "difficulty/length_correlation", list(rates.values()), lengths)
        if len(kept) > in_band:
            print(
                f"warning: only {in_band} of {len(problems)} problems are solved at a rate from {self.low} to "
                f"{self.high}, so difficulty adds the {len(kept) - in_band} nearest. "
                "Widen the band, add problems or raise train.max_new_tokens.",
                file=sys.stderr,
            )
        return [problem for problem in problems if problem.id in kept or problem.is_unlabelled]
