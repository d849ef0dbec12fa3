"""What a selection signal has to beat: chance, and length."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Grader, Selector, Signal
from rlvrlab.methods.selection.ranking import Direction, Share, random_scores, slice_of
from rlvrlab.methods.selection.rollouts import Rollouts, stored_group


class RandomSubset(Selector):
    """Keeps a random share of the pool."""

    share: Share = 0.1
    seed: NonNegativeInt = 0

    def select(self, problems: list[Problem], grade: Grader, context: Context) -> list[Problem]:
        kept = slice_of(problems, random_scores(problems, self.seed), "lowest", self.share)
        return [problems[index] for index in kept]


class PromptLengths(Signal):
    name = "prompt_lengths"
    generates = False

    def measure(self, problems: list[Problem], context: Context) -> list[dict[str, Any]]:
        return [{"length": len(context.prompt(problem))} for problem in problems]


class ByLength(Selector):
    """Keeps a share of the pool by the length of its prompts, or of the starting model's responses."""

    of: Literal["prompt", "response"] = "prompt"
    direction: Direction = "lowest"
    share: Share = 0.1
    samples: PositiveInt = 8

    def signals(self) -> list[Signal]:
        return [PromptLengths() if self.of == "prompt" else Rollouts(samples=self.samples)]

    def select(self, problems: list[Problem], grade: Grader, context: Context) -> list[Problem]:
        lengths = np.array([self._length(problem, context) for problem in problems])
        kept = slice_of(problems, lengths, self.direction, self.share)
        context.meter.mean("by_length/pool_length", lengths)
        context.meter.mean("by_length/kept_length", lengths[kept])
        return [problems[index] for index in kept]

    def _length(self, problem: Problem, context: Context) -> float:
        if self.of == "prompt":
            return float(context.tables[PromptLengths.name][problem.id]["length"])
        return sum(rollout.written for rollout in stored_group(problem, self.samples, context)) / self.samples
