"""A scripted stand-in for the judge, for experiments on the lab's tasks alone. It has no name in the catalogue."""

from collections.abc import Sequence

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem
from rlvrlab.methods.scaffolding.scope_rl import JudgeSteps, ScopeRl
from rlvrlab.methods.scaffolding.step_quality import StepQuality
from rlvrlab.methods.scaffolding.steps import Case, JudgeRole, Judging, Kind, Labels, Separator

ANSWER, CORRECTION = "Answer:", "!"  # as the lab's demonstrations write them


def by_rule(problem: Problem, steps: Sequence[str]) -> list[Kind]:
    """Holds a scratchpad against the true running totals, or the sorted digits."""
    totals = list(map(str, problem.extra["steps"]))
    expected = totals if problem.extra["family"] == "sum" else ["".join(totals)]
    working = steps[: steps.index(ANSWER)] if ANSWER in steps else steps
    labels, done = [], 0
    for step in working:
        is_next = [step.removeprefix(CORRECTION)] == expected[done : done + 1]
        if step.startswith(CORRECTION):
            labels.append(Kind.BACKTRACKING)
        else:
            labels.append(Kind.USEFUL if is_next else Kind.REDUNDANT if step in expected[:done] else Kind.ERRONEOUS)
        done += is_next
    return labels + [Kind.MECHANICAL] * (len(steps) - len(working))


class Scripted(Judging):
    separator: Separator = " "

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset()

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        if all(p.extra.get("family") in ("sum", "sort") and "steps" in p.extra for p in problems):
            return None
        return "the scripted judge reads only the lab's problems. Use scope_rl or step_quality, with a judge role."

    def ask(self, cases: list[Case], context: Context) -> list[Labels]:
        return [by_rule(problem, steps) if "steps" in problem.extra else None for problem, steps in cases]


class ScriptedJudgeSteps(Scripted, JudgeSteps):
    pass


class ScriptedStepQuality(Scripted, StepQuality):
    prefix = "scripted_steps"


class ScriptedScopeRl(ScopeRl):
    """SCOPE-RL with the scripted judge."""

    second_stage = ScriptedJudgeSteps
    judge: JudgeRole | None = "scripted"
    separator: Separator = " "
