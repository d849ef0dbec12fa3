from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.parts import Context, Method, Part, Step, Table
from rlvrlab.core.records import ADVANTAGE, Author, Batch, Group, Problem, accuracy, flatten
from rlvrlab.core.seams import Grader, Phase, Precompute, Signal, Transform
from rlvrlab.methods.baselines.losses import MAX_LOG_RATIO
from rlvrlab.methods.exploration.guidance import GUIDED, Guidance
from rlvrlab.methods.selection.rollouts import Rollouts, graded_profile

Correction = Literal["token", "exact", "none"]
AT_ONCE = 64  # problems


class Guide(Transform):
    phase = Phase.RESAMPLE
    writes = frozenset({GUIDED})
    guidance: Guidance

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        if any(map(self.guidance.solution, problems)):
            return None
        return (
            f"oc_grpo takes its hints from {self.guidance.column or 'demonstrations'}, and no problem has any. "
            "Name a column of solutions or hints: {oc_grpo: {column: NAME}}."
        )

    def count(self, groups: Sequence[Group], step: Step) -> None:
        step.meter.add("oc_grpo/guided_groups", len(groups))
        step.meter.mean("oc_grpo/guided_accuracy", [bool(rollout.correct) for group in groups for rollout in group])

    def idle(self, fired: set[str]) -> str | None:
        why = "no problem was both unsolved without a hint and solved with one. Check its column and template."
        return None if "oc_grpo/guided_groups" in fired else f"oc_grpo trained on no guided group: {why}"


class ReplaceFailedGroups(Guide):
    def apply(self, batch: Batch, step: Step) -> Batch:
        failed = {place: group[0].problem for place, group in enumerate(batch) if accuracy(group) == 0}
        rescues = self.guidance.climb(failed, step.group_size, step)
        step.meter.add("oc_grpo/failed_groups", len(failed))
        step.meter.mean("oc_grpo/level", [rescue.level for rescue in rescues.values()])
        self.count([rescue.group for rescue in rescues.values()], step)
        return [rescues[place].group if place in rescues else group for place, group in enumerate(batch)]


class ShortestGuidance(Precompute):
    """For each problem that the starting model never solves, the shortest hint with which it does."""

    name = "guidance"
    roles = frozenset({"policy"})
    guidance: Guidance
    samples: PositiveInt

    def signals(self) -> list[Signal]:
        return [Rollouts(samples=self.samples)]

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        failed = [g[0].problem for g in graded_profile(problems, self.samples, grade, context) if accuracy(g) == 0]
        table: dict[str, dict[str, Any]] = {p.id: {"hint": "", "level": None, "guided": False} for p in problems}
        for start in range(0, len(failed), AT_ONCE):
            piece = dict(enumerate(failed[start : start + AT_ONCE]))
            for place, rescue in self.guidance.climb(piece, self.samples, context).items():
                table[piece[place].id] = {"hint": rescue.hint, "level": rescue.level, "guided": True}
        return table


class AddGuidedGroups(Guide):
    def apply(self, batch: Batch, step: Step) -> Batch:
        table = step.tables[ShortestGuidance.name]
        hinted = [(g[0].problem, table[g[0].problem.id]["hint"]) for g in batch if table[g[0].problem.id]["guided"]]
        own = replace(step, stream=(*step.stream, GUIDED))
        groups = list(filter(None, self.guidance.sample(hinted, range(len(hinted)), step.group_size, own)))
        self.count(groups, step)
        return batch + groups


def weights(log_ratios: np.ndarray, correction: Correction, floor: float) -> np.ndarray:
    """From each token's log(unguided probability / guided probability)."""
    if correction == "exact":
        return np.full(len(log_ratios), np.exp(min(log_ratios.sum(dtype=np.float64), MAX_LOG_RATIO)))
    return np.exp(log_ratios.clip(max=0)).clip(min=floor)


class WeighOffContext(Transform):
    """The trainer's own ratio has the unguided prompt above and below. This weight covers the change of prompt."""

    reads = frozenset({ADVANTAGE, GUIDED})
    correction: Correction
    floor: float

    def apply(self, batch: Batch, step: Step) -> Batch:
        guided = [r for r in flatten(batch) if self.reads <= r.channels.keys() and r.channels[ADVANTAGE].any()]
        scored = step.models["policy"].score(guided, temperature=step.sampling.temperature)
        for rollout, unguided in zip(guided, scored, strict=True):
            own = rollout.authors == Author.POLICY
            weight = weights((unguided["logprobs"] - rollout.logprobs)[own], self.correction, self.floor)
            rollout.channels[ADVANTAGE][own] *= weight
            step.meter.mean("oc_grpo/weight", weight)
        return batch


class OcGrpo(Method, Guidance):
    """Off-Context GRPO: samples unsolved problems with hints, and trains on those responses without them."""

    variant: Literal["adaptive", "fixed"] = "adaptive"
    correction: Correction = "token"
    floor: float = Field(0.01, ge=0, le=1)
    samples: PositiveInt = 16  # of each problem and level, for the fixed variant

    def parts(self) -> list[Part]:
        guidance = Guidance(column=self.column, levels=self.levels, template=self.template)
        parts: list[Part] = (
            [ReplaceFailedGroups(guidance=guidance)]
            if self.variant == "adaptive"
            else [ShortestGuidance(guidance=guidance, samples=self.samples), AddGuidedGroups(guidance=guidance)]
        )
        return parts + [WeighOffContext(correction=self.correction, floor=self.floor)] * (self.correction != "none")
