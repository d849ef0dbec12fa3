"""Sampling under more and more of a reference solution, until a problem is solved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Annotated

import numpy as np
from pydantic import Field

from rlvrlab.core.episodes import begin, finish
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Group, Problem, flatten
from rlvrlab.methods.hints import HintTemplate, hinted_prompt

GUIDED = "guided"  # a channel of ones, on rollouts that were sampled under a hint


@dataclass(frozen=True)
class Rescue:
    level: float
    hint: str
    group: Group


class Guidance(Options):
    column: str | None = None  # a solution, or a list of steps or graded hints; by default, the demonstration
    levels: list[Annotated[float, Field(gt=0, le=1)]] = Field([0.2, 0.4, 0.6, 0.8, 1.0], min_length=1)
    template: HintTemplate = "\n\nHere is the start of a solution:\n{hint}"

    def solution(self, problem: Problem) -> str | list[str]:
        given = problem.extra.get(self.column) if self.column else problem.demonstration
        return list(map(str, given)) if isinstance(given, list) else "" if given is None else str(given).strip()

    def hint(self, problem: Problem, level: float, context: Context) -> str:
        """That share of a list's items, or of a text's tokens, rounded up."""
        solution, policy = self.solution(problem), context.models["policy"]
        if isinstance(solution, list):
            return " ".join(solution[: _share(level, len(solution))])
        tokens = policy.encode_text(solution)
        return policy.decode(tokens[: _share(level, len(tokens))])

    def sample(self, hinted: Sequence[tuple[Problem, str]], draws: Sequence[int], size: int, context: Context) -> Batch:
        """A graded group for each problem, to be trained without its hint. It is empty if the hint is too long."""
        batch = begin([problem for problem, _ in hinted], size, context, draws)
        for group, (problem, hint) in zip(batch, hinted, strict=True):
            if (
                prompt := hinted_prompt(problem, hint, self.template, context.sampling.max_new_tokens, context)
            ) is None:
                group.clear()
                continue
            for rollout in group:
                rollout.sampling_context = prompt
        finish(flatten(batch), context)
        grade(batch, context.rewards, context)
        for rollout in flatten(batch):
            rollout.channels[GUIDED] = np.ones(len(rollout), np.float32)
        return batch

    def climb(self, problems: dict[int, Problem], size: int, context: Context) -> dict[int, Rescue]:
        """The shortest guidance under which some rollout is right, for the problems that have one."""
        found: dict[int, Rescue] = {}
        tried = dict.fromkeys(problems, "")
        for level in sorted(self.levels):
            hints = {
                place: self.hint(problem, level, context) for place, problem in problems.items() if place not in found
            }
            hints = {place: hint for place, hint in hints.items() if hint != tried[place]}
            tried |= hints
            own = replace(context, stream=(*context.stream, GUIDED, level))
            groups = self.sample([(problems[place], hint) for place, hint in hints.items()], list(hints), size, own)
            for (place, hint), group in zip(hints.items(), groups, strict=True):
                if any(rollout.correct for rollout in group):
                    found[place] = Rescue(level, hint, group)
        return found


def _share(level: float, count: int) -> int:
    return ceil(round(level * count, 6))  # 0.6 * 5 is a little over 3
