"""Shapes: R rollouts, L layers, D width, C classes (wrong, then correct)."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from rlvrlab.core.errors import UserError
from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Group, Problem, flatten, verdicts
from rlvrlab.core.seams import Supervisor, Transform
from rlvrlab.methods.baselines.advantages import scale_advantages
from rlvrlab.methods.supervision.budget import OwnLabels, Weak
from rlvrlab.methods.supervision.majority import give_label, unlabelled
from rlvrlab.methods.supervision.von_mises_fisher import affinity, concentration

BOOST = "geomin_boost"
FEWEST_SCORES = 4
LABELLED_STEPS = 100


class RunningMeans:
    """A mean for each class. After `restart`, a class keeps its old mean until it has new members."""

    def __init__(self, means: Sequence[np.ndarray | None] = (None, None), counts: Sequence[int] = (0, 0)) -> None:
        self.means, self.counts = list(means), list(counts)

    def add(self, values: np.ndarray, correct_R: np.ndarray) -> None:
        for kind, mean in enumerate(self.means):
            if len(new := values[correct_R == kind]):
                before = 0 if mean is None else mean * self.counts[kind]
                self.counts[kind] += len(new)
                self.means[kind] = (before + new.sum(0)) / self.counts[kind]

    def restart(self) -> None:
        self.counts = [0, 0]

    def both(self) -> np.ndarray | None:
        known = [mean for mean in self.means if mean is not None]
        return np.stack(known) if len(known) == 2 else None


class Geomin(Weak, Supervisor, Transform):
    """GeoMin: trusts a majority answer when its rollouts' hidden states lie where labelled correct ones do."""

    counts_votes = True
    reads = frozenset({ADVANTAGE})
    labelled_steps: NonNegativeInt | None = None  # two epochs of the labelled problems, and at most 100
    boost: PositiveFloat = 4.0
    layers: float = Field(0.1, gt=0, le=1)
    batches: PositiveInt = 5

    _states: RunningMeans = PrivateAttr(default_factory=RunningMeans)
    _margins: RunningMeans = PrivateAttr(default_factory=RunningMeans)
    _recent: list[list[float]] = []  # the scores of prompts whose rollouts disagree, by batch
    _this_epoch: int = 0  # labelled groups
    _admitted: int = 0
    _labelled: list[Problem] = []

    def fallbacks(self) -> list[Part]:
        return [OwnLabels(size=0.1)]

    def eligible(self, pool: Sequence[Problem], step: Step) -> Sequence[Problem]:
        self._labelled = self._labelled or [problem for problem in pool if not problem.is_unlabelled]
        if not self._labelled:
            raise UserError("geomin learns from labelled problems, and this arm has none. Raise its label budget.")
        return self._labelled if self._in_first_stage(step) else pool

    def _in_first_stage(self, step: Step) -> bool:
        usual = min(LABELLED_STEPS, ceil(2 * len(self._labelled) / step.prompts))
        return step.number <= (usual if self.labelled_steps is None else self.labelled_steps)

    def supervise(self, batch: Batch, step: Step) -> Batch:
        groups, margins_CL = unlabelled(batch), self._margins.both()
        if not groups or margins_CL is None:
            return batch
        gap_L = margins_CL[1] - margins_CL[0]
        chosen = np.argsort(-gap_L, kind="stable")[: max(1, round(self.layers * len(gap_L)))]
        votes, scores = [step.votes(group) for group in groups], []
        for vote, states_RLD in zip(votes, _unit_states(groups, step), strict=True):
            affinity_RCL = self.affinities(states_RLD)
            margin_R = (affinity_RCL[:, 1] - affinity_RCL[:, 0])[:, chosen].sum(1)
            scores.append(
                float(np.where([answer == vote.majority for answer in vote.answers], margin_R, -margin_R).mean())
            )
        disputed = [score for score, vote in zip(scores, votes, strict=True) if 0 < vote.share < 1]
        self._recent = [*self._recent, disputed][-self.batches :]
        trusted = in_upper_component(scores, [score for each in self._recent for score in each])
        for group, vote, admitted in zip(groups, votes, trusted, strict=True):
            give_label(group, vote.label(step.number) if admitted else None, step)
        self._admitted += sum(trusted)
        return batch

    def observe(self, batch: Batch, step: Step) -> None:
        known = [group for group in batch if verdicts(group) and not group[0].problem.label.is_from_training]
        if not (groups := [[rollout for rollout in group if rollout.reward is not None] for group in known]):
            return
        if self._this_epoch >= len(self._labelled):
            self._this_epoch = 0
            self._states.restart()
            self._margins.restart()
        self._this_epoch += len(groups)
        states, correct_R = _unit_states(groups, step), np.array(verdicts(flatten(groups)))
        self._states.add(np.concatenate(states), correct_R)
        if self._states.both() is None:
            return
        affinities = list(map(self.affinities, states))
        self._margins.add(np.concatenate([each[:, 1] - each[:, 0] for each in affinities]), correct_R)
        for group, affinity_RCL in zip(groups if self._in_first_stage(step) else (), affinities, strict=False):
            step.meter.mean("geomin/boosted", boosted := is_misranked(group, affinity_RCL.sum(2)))
            for rollout in group if boosted else ():
                rollout.channels[BOOST] = np.full(len(rollout), self.boost, np.float32)

    def apply(self, batch: Batch, step: Step) -> Batch:
        return scale_advantages(batch, BOOST)

    def affinities(self, states_RLD: np.ndarray) -> np.ndarray:
        mean_CLD = self._states.both()
        assert mean_CLD is not None
        length_CL, width = np.linalg.norm(mean_CLD, axis=2), states_RLD.shape[2]
        cosine_RCL = np.einsum("rld,cld->rcl", states_RLD, mean_CLD) / np.maximum(length_CL, 1e-12)
        return affinity(concentration(length_CL, width), cosine_RCL, width)

    def idle(self, fired: set[str]) -> str | None:
        if self._admitted:
            return None
        if self._margins.both() is None:
            return "geomin never saw both a correct and a wrong labelled rollout. Raise its label budget."
        return "geomin trained on no unlabelled problem. Lower its labelled_steps, or raise train.steps."

    def state_dict(self) -> dict[str, Any]:
        means = {"states": vars(self._states), "margins": vars(self._margins)}
        return means | {"recent": self._recent, "this_epoch": self._this_epoch, "admitted": self._admitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._states, self._margins = RunningMeans(**state["states"]), RunningMeans(**state["margins"])
        self._recent, self._this_epoch, self._admitted = state["recent"], state["this_epoch"], state["admitted"]


def _unit_states(groups: Batch, step: Step) -> list[np.ndarray]:
    states_RLD = step.models["policy"].last_states(flatten(groups)).astype(np.float64)
    states_RLD /= np.maximum(np.linalg.norm(states_RLD, axis=2, keepdims=True), 1e-12)
    return np.split(states_RLD, np.cumsum(list(map(len, groups)))[:-1])


def is_misranked(group: Group, affinity_RC: np.ndarray) -> bool:
    """Whether its correct rollouts are longer on average, and some rollout fits a class better than a member does."""
    correct_R, length_R = np.array(verdicts(group)), np.array([rollout.written for rollout in group])
    if correct_R.all() or not correct_R.any() or length_R[correct_R].mean() <= length_R[~correct_R].mean():
        return False
    return any(
        affinity_RC[correct_R != kind, kind].max() > affinity_RC[correct_R == kind, kind].min() for kind in (0, 1)
    )


def in_upper_component(scores: list[float], recent: list[float]) -> list[bool]:
    """By a mixture of two Gaussians fitted to `recent`. Nothing is, until there are enough of those."""
    from sklearn.mixture import GaussianMixture

    if len(recent) < FEWEST_SCORES or len(set(recent)) < 2:
        return [False] * len(scores)
    # Standardised, since the fit adds a fixed amount to each variance.
    fitted, asked = ((np.array(each)[:, None] - np.mean(recent)) / np.std(recent) for each in (recent, scores))
    mixture = GaussianMixture(2, random_state=0).fit(fitted)
    return list(map(bool, mixture.predict_proba(asked)[:, mixture.means_.argmax()] >= 0.5))
