"""BV-Blend: judges a group partly against what prompts like its own have earned lately."""

from math import exp, fsum, sqrt
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from rlvrlab.core.options import Options
from rlvrlab.core.parts import Context, Method, Part, Step, Table
from rlvrlab.core.progress import progress
from rlvrlab.core.records import ADVANTAGE, Batch, Group, Problem, flatten
from rlvrlab.core.seams import Grader, Phase, Precompute, Transform
from rlvrlab.methods.baselines.advantages import Standardised
from rlvrlab.methods.baselines.dapo import DynamicSampling

LEAST_VARIANCE = 0.01  # or one surprise in a cluster that always ties would get a huge advantage
FIRST_VARIANCE, FIRST_COUNT = 0.25, 8.0  # what a cluster is given at its first visit
AT_ONCE = 1024  # prompts between progress reports


class PromptClusters(Precompute):
    name = "clusters"
    roles = frozenset({"embedder"})
    clusters: PositiveInt

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        from sklearn.cluster import KMeans

        problems, pieces = sorted(problems, key=lambda problem: problem.id), []  # whatever the file's order
        with progress("clusters", len(problems)) as advance:
            for start in range(0, len(problems), AT_ONCE):
                pieces.append(context.models.embed([problem.text for problem in problems[start : start + AT_ONCE]]))
                advance(len(pieces[-1]), "")
        vectors_PD = np.concatenate(pieces)
        count = min(self.clusters, len({vector.tobytes() for vector in vectors_PD}))
        labels_P = KMeans(count, n_init=3, random_state=0).fit_predict(vectors_PD)
        context.meter.add("clusters/count", count)
        context.meter.add("clusters/largest_share", np.bincount(labels_P).max() / len(problems))
        return {problem.id: {"cluster": int(label)} for problem, label in zip(problems, labels_P, strict=True)}


class Moments(NamedTuple):
    """Moving averages over the steps that visited a cluster."""

    mean: float
    mean_square: float
    rollouts: float

    @property
    def variance(self) -> float:
        return max(self.mean_square - self.mean**2, LEAST_VARIANCE)


class Blending(Options):
    temperature: PositiveFloat = 0.1  # the standard error at which the history's weight is 1/e
    rate: float = Field(0.9, gt=0, le=1)  # the newest step's share of a moving average
    weight: float | None = Field(None, ge=0, le=1)  # a fixed one, as a control


class BlendedBaseline(Blending, Transform):
    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    _moments: dict[int, Moments] = {}

    def objection(self, other: Part) -> str | None:
        return "it learns from the tied groups that the other drops" if other.slot == DynamicSampling.slot else None

    def apply(self, batch: Batch, step: Step) -> Batch:
        """A group with a hint or a prefix, or one that a transform made, is unlike its cluster: it gets GRPO's."""
        table = step.tables[PromptClusters.name]
        ordinary = [rollout for rollout in flatten(step.sampled) if rollout.is_unaided and rollout.problem.id in table]
        clusters = {rollout: table[rollout.problem.id]["cluster"] for rollout in ordinary}
        for group in batch:
            cluster = next((clusters[rollout] for rollout in group if rollout in clusters), None)
            self._assign(group, None if cluster is None else self._moments.get(cluster), step)

        earned: dict[int, list[float]] = {}
        for rollout, cluster in clusters.items():
            if rollout.reward is not None:
                earned.setdefault(cluster, []).append(rollout.reward)
        for cluster, rewards in earned.items():
            self._moments[cluster] = self._updated(self._moments.get(cluster), rewards)
        return batch

    def _assign(self, group: Group, past: Moments | None, step: Step) -> None:
        scored = {rollout: rollout.reward for rollout in group if rollout.reward is not None}
        rewards_G, weight = np.array(list(scored.values()), np.float64), self._weight(past)
        if scored and past and weight:
            baseline = weight * past.mean + (1 - weight) * rewards_G.mean()
            scale = sqrt(weight * past.variance + (1 - weight) * rewards_G.var())
            # Rounded, since a reward that equals the baseline can miss it in the last place.
            for rollout, advantage in zip(scored, (rewards_G - baseline).round(12) / (scale + 1e-8), strict=True):
                rollout.channels[ADVANTAGE] = np.full(len(rollout), advantage, np.float32)
        else:
            Standardised().assign(scored)

        sizes = np.abs([value for rollout in scored for value in rollout.channels[ADVANTAGE][:1]])
        differ = len(set(rewards_G)) > 1
        step.meter.mean("bv_blend/weight", weight)
        step.meter.mean("bv_blend/nonzero_share", sizes.any())
        step.meter.mean("bv_blend/nonzero_share_under_grpo", differ)
        step.meter.mean("bv_blend/tied_advantage", () if differ else sizes)

    def _weight(self, past: Moments | None) -> float:
        if past is None:
            return 0.0
        standard_error = sqrt(past.variance / (past.rollouts + 1))
        return exp(-standard_error / self.temperature) if self.weight is None else self.weight

    def _updated(self, past: Moments | None, rewards: list[float]) -> Moments:
        count = len(rewards)
        now = Moments(fsum(rewards) / count, fsum(reward**2 for reward in rewards) / count, count)  # in any order
        if past is None:
            return Moments(now.mean, now.mean**2 + FIRST_VARIANCE, FIRST_COUNT)
        return Moments(*(old + self.rate * (new - old) for old, new in zip(past, now, strict=True)))

    def idle(self, fired: set[str]) -> str | None:
        if self.weight == 0 or "bv_blend/tied_advantage" in fired:
            return None
        return (
            "bv_blend gave no tied group an advantage: none was tied, or none differed from its cluster's history. "
            "If bv_blend/weight is near 0, lower clusters, or raise temperature with the rewards' scale."
        )

    def state_dict(self) -> dict[str, Any]:
        return {"moments": {cluster: list(moments) for cluster, moments in self._moments.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._moments = {cluster: Moments(*moments) for cluster, moments in state["moments"].items()}


class BvBlend(Blending, Method):
    """BV-Blend: blends a group's baseline with the history of similar prompts, so that tied groups teach too."""

    clusters: PositiveInt = 16

    def parts(self) -> list[Part]:
        return [PromptClusters(clusters=self.clusters), BlendedBaseline(**self.model_dump(exclude={"clusters"}))]
