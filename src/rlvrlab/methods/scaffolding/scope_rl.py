import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from math import log1p
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from rlvrlab.core.episodes import begin, finish
from rlvrlab.core.grading import grade
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import Batch, Rollout, accuracy, flatten
from rlvrlab.core.seams import Phase, StoredResponses, Transform
from rlvrlab.methods.forgetting.bbg import WeightedReinforce
from rlvrlab.methods.hints import hinted_prompt
from rlvrlab.methods.reference.when2think import DifficultyControl
from rlvrlab.methods.scaffolding.steps import JudgeRole, Judging, Kind, Separator, own_text
from rlvrlab.methods.scaffolding.subquestions import Pair, Subquestions, pairs_of

TEMPLATE = (
    "\n\nAnswer these sub-questions first, in order:\n{questions}\n\nPut the result of sub-question 1, and nothing "
    "else, between <sub1> and </sub1>, and likewise for each other number. Then give the problem's final answer."
)
PATTERN = r"(?s)<sub{n}>((?:(?!</?sub).){0,200})</sub{n}>"
LOW_VALUE = Kind.REDUNDANT, Kind.BACKTRACKING, Kind.ERRONEOUS


def _lists_questions(template: str) -> str:
    if "{questions}" not in template:
        raise ValueError("it has no {questions}. Write {questions} where the sub-questions go.")
    return template


def _finds_an_answer(pattern: str) -> str:
    try:
        groups = re.compile(pattern.replace("{n}", "1")).groups
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}. Correct it.") from None
    if groups != 1 or "{n}" not in pattern:
        raise ValueError("it needs {n} for the sub-question's number, and one group, (...), around its answer.")
    return pattern


def sub_answer(text: str, pattern: str, number: int) -> str | None:
    """The last one given, so that a draft does no harm and a list of guesses no good."""
    found: list[str] = re.findall(pattern.replace("{n}", str(number)), text)
    return found[-1].strip() if found else None


def scaffold_reward(leading: int, count: int, correct: bool, beta: float) -> float:
    return beta * leading / count + (1 - beta) * (leading == count and correct)


def process_reward(labels: Sequence[Kind]) -> float:
    """For a right response. Without labels it gets the least that any labels could give."""
    worth = labels.count(Kind.USEFUL) - 0.5 * sum(label in LOW_VALUE for label in labels)
    return 0.5 + 0.5 * max(worth / max(len(labels), 1) - 0.05 * log1p(len(labels)), 0.0)


def rescore(rollout: Rollout, value: float, step: Step) -> None:
    """`value` takes the place of the score that came with the verdict. Every other reward adds what it did."""
    scores = rollout.scores | {next(iter(rollout.scores)): value}
    rollout.reward = sum(reward.weight * scores.get(reward.label, 0.0) for reward in step.rewards)


class Stage(Transform):
    """Acts from one share of the run up to another."""

    start: float = 0.0
    end: float = 1.0

    @property
    def reads_progress(self) -> bool:  # type: ignore[override]
        return (self.start, self.end) != (0, 1)

    def objection(self, other: Part) -> str | None:
        if isinstance(other, WeightedReinforce):
            return "it changes rewards, and the other's advantages come from verdicts alone"
        is_stored = isinstance(other, StoredResponses)
        return "it rewards sampled responses, and the other samples none" if is_stored else None

    def act(self, batch: Batch, step: Step) -> Batch:
        raise NotImplementedError

    def apply(self, batch: Batch, step: Step) -> Batch:
        if not self.start <= step.progress < self.end:
            return batch
        batch = self.act(batch, step)
        step.meter.mean("scope_rl/untied_share", [len({r.reward for r in group} - {None}) > 1 for group in batch])
        return batch


class Scaffold(Stage):
    """Replaces weak groups with groups that are sampled, and trained, with the sub-questions in their prompt."""

    phase = Phase.RESAMPLE
    threshold: float
    beta: float
    template: str
    pattern: str

    def objection(self, other: Part) -> str | None:
        if isinstance(other, DifficultyControl):
            return "its reference accuracy and length are those of the prompt without sub-questions"
        return super().objection(other)

    def act(self, batch: Batch, step: Step) -> Batch:
        routed = {}
        for place, group in enumerate(batch):
            rate = accuracy(group)
            # A group that was sampled under a hint, or from a prefix, has had its help.
            is_weak = rate is not None and rate < self.threshold and group[0].is_unaided
            if is_weak and (pairs := pairs_of(problem := group[0].problem, step)):
                listed = "\n".join(f"{number}. {question}" for number, (question, _) in enumerate(pairs, 1))
                text, limit = self.template.replace("{questions}", listed), step.sampling.max_new_tokens
                if prompt := hinted_prompt(problem, text, "{hint}", limit, step):
                    routed[place] = problem, pairs, prompt
            step.meter.mean("scope_rl/weak_share", is_weak)
            step.meter.mean("scope_rl/scaffolded_share", place in routed)

        own = replace(step, stream=(*step.stream, "scaffold"))
        groups = begin([problem for problem, _, _ in routed.values()], step.group_size, own, list(routed))
        for group, (_, _, prompt) in zip(groups, routed.values(), strict=True):
            for rollout in group:
                rollout.context = rollout.sampling_context = prompt
        finish(flatten(groups), own)
        grade(groups, step.rewards, own)
        for group, (_, pairs, _) in zip(groups, routed.values(), strict=True):
            for rollout in group:
                self.reward(rollout, pairs, step)
        replaced = dict(zip(routed, groups, strict=True))
        return [replaced.get(place, group) for place, group in enumerate(batch)]

    def reward(self, rollout: Rollout, pairs: Sequence[Pair], step: Step) -> None:
        """It keeps no verdict: by verdicts, a filter would call a group tied where only the sub-answers differ."""
        correct, rollout.correct = rollout.correct, None
        if rollout.reward is None or correct is None:
            rollout.reward = None
            return
        text, leading = own_text(rollout), 0
        for number, (_, gold) in enumerate(pairs, 1):
            given = sub_answer(text, self.pattern, number)
            if not given or not (given == gold or (step.voter and step.voter.same(gold, given))):
                break
            leading = number
        rescore(rollout, scaffold_reward(leading, len(pairs), correct, self.beta), step)
        step.meter.mean("scope_rl/in_format", bool(sub_answer(text, self.pattern, 1)))
        step.meter.mean("scope_rl/right_prefix", leading / len(pairs))
        step.meter.mean("scope_rl/scaffolded_accuracy", correct)

    def idle(self, fired: set[str]) -> str | None:
        if not self.threshold or "scope_rl/right_prefix" in fired:
            return None
        if "scope_rl/scaffolded_share" in fired:
            fix = "Check its sub-answers" if "scope_rl/in_format" in fired else "Check its template and pattern"
            return f"scope_rl found no right first sub-answer, so its scaffolded groups taught nothing. {fix}."
        if "scope_rl/weak_share" in fired:
            return "scope_rl scaffolded nothing: no weak group had sub-questions that fit the model's context."
        return "scope_rl scaffolded nothing: no group's accuracy was below its threshold. It needs verdicts."


class JudgeSteps(Judging, Stage):
    """Rewards right responses by their steps. The judge sees no other."""

    phase = Phase.RESCORE
    _has_warned: bool = False

    def act(self, batch: Batch, step: Step) -> Batch:
        for rollout in (scorable := [r for r in flatten(batch) if r.reward is not None]):
            if rollout.correct is False:  # with partial credit of its own, it could pass a right one
                rescore(rollout, 0.0, step)
        right = [rollout for rollout in scorable if rollout.correct]
        verdicts = self.labels(right, step)
        for rollout, labels in zip(right, verdicts, strict=True):
            rescore(rollout, value := process_reward(labels or []), step)
            step.meter.mean("scope_rl/process_reward", value)
            step.meter.mean("scope_rl/unusable_verdicts", labels is None)
            for kind in Kind if labels else ():
                step.meter.mean(f"scope_rl/{kind}_share", [label is kind for label in labels or ()])
        step.meter.add("scope_rl/judged", len(right) - verdicts.count(None))
        if verdicts.count(None) > len(right) / 2 and not self._has_warned:
            self._has_warned = True
            print(
                f"warning: scope_rl could not use {verdicts.count(None)} of the {self.judge}'s {len(right)} verdicts "
                f"at step {step.number}. Name a stronger model, or raise judge_tokens.",
                file=sys.stderr,
            )
        return batch

    def idle(self, fired: set[str]) -> str | None:
        if "scope_rl/judged" in fired:
            return None
        if "scope_rl/unusable_verdicts" in fired:
            return "scope_rl judged nothing: no verdict was usable. Name a stronger judge, or raise judge_tokens."
        return "scope_rl judged nothing: no response after its switch had the verdict right. Lower switch."


class ScopeRl(Method):
    """SCOPE-RL: partial credit for sub-questions on weak groups and then, with a judge, credit for useful steps."""

    second_stage: ClassVar[type[JudgeSteps]] = JudgeSteps

    threshold: float = Field(0.5, ge=0, le=1)
    beta: float = Field(0.5, ge=0, le=1)
    template: Annotated[str, AfterValidator(_lists_questions)] = TEMPLATE
    pattern: Annotated[str, AfterValidator(_finds_an_answer)] = PATTERN
    column: str = "subquestions"
    writer: str | None = None  # a role
    writer_tokens: PositiveInt = 512

    judge: JudgeRole | None = None  # a role; without one, the first stage lasts the whole run
    judge_tokens: PositiveInt = 1024
    separator: Separator = "\n\n"
    switch: float = Field(0.5, ge=0, lt=1)  # the share of the run that comes before the second stage

    @model_validator(mode="after")
    def _second_stage_has_a_judge(self) -> Self:
        if not self.judge and (given := self.model_fields_set & {"switch", "separator", "judge_tokens"}):
            raise ValueError(f"{min(given)} is for the second stage, which needs a judge. Set judge to a role.")
        return self

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if end := self.switch if self.judge else 1.0:
            parts.append(Subquestions(column=self.column, writer=self.writer, writer_tokens=self.writer_tokens))
            parts.append(Scaffold(end=end, **self.model_dump(include={"threshold", "beta", "template", "pattern"})))
        if self.judge:
            parts.append(self.second_stage(start=self.switch, **self.model_dump(include=set(Judging.model_fields))))
        return parts
