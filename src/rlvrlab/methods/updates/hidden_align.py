from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from rlvrlab.core.options import Options, Sampling
from rlvrlab.core.parts import Context, Method, Part, Step
from rlvrlab.core.records import Batch, Group, Rollout
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm, Measure, Transform
from rlvrlab.core.service import Want
from rlvrlab.core.spans import last_marker
from rlvrlab.methods.baselines.dapo import Dapo

if TYPE_CHECKING:
    from torch import Tensor

ANCHOR = "anchor"  # a channel: 1 at the token that the anchor's state predicts
Distance = Literal["cosine", "squared"]


class Anchors(Options):
    markers: list[Annotated[str, Field(min_length=1)]] = Field(["\\boxed", "Answer:", "<answer>", "####"], min_length=1)
    offset: int = 0  # in tokens, from the one just before the marker
    layer: int = -1

    def places(self, group: Group, context: Context) -> dict[Rollout, int]:
        """For each correct rollout that has an anchor, the token after it."""
        found = {r: last_marker(r, self.markers, context.models["policy"]) for r in group if r.correct}
        places = {rollout: place + self.offset for rollout, place in found.items() if place is not None}
        return {rollout: place for rollout, place in places.items() if 0 <= place < len(rollout)}


def mean_cosine(units_ND: Any) -> Any:
    """Over all pairs of two or more unit vectors, as arrays or tensors."""
    count = len(units_ND)
    return ((units_ND.sum(0) ** 2).sum() - count) / (count * (count - 1))


def _units(states_ND: Tensor) -> Tensor:
    return states_ND / (states_ND**2).sum(-1, keepdim=True).clamp(min=1e-24).sqrt()


class MarkAnchors(Transform):
    writes = frozenset({ANCHOR})
    anchors: Anchors

    def apply(self, batch: Batch, step: Step) -> Batch:
        eligible = 0
        for group in batch:
            places = self.anchors.places(group, step)
            step.meter.mean("hidden_align/has_marker", [rollout in places for rollout in group if rollout.correct])
            if len(places) > 1:
                eligible += 1
                for rollout, place in places.items():
                    rollout.channels[ANCHOR] = (np.arange(len(rollout)) == place).astype(np.float32)
        step.meter.add("hidden_align/prompts", eligible)
        return batch

    def idle(self, fired: set[str]) -> str | None:
        why = f"no group had two correct responses with one of {self.anchors.markers}. Set its markers."
        return None if "hidden_align/prompts" in fired else f"hidden_align aligned nothing: {why}"


class AlignLoss(LossTerm):
    reads = frozenset({ANCHOR})
    whole_groups = True
    weight: NonNegativeFloat
    layer: int
    distance: Distance

    def want(self) -> Want:
        return Want(hidden=frozenset({self.layer}))

    def needs(self, rollout: Rollout) -> bool:
        return ANCHOR in rollout.channels

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        return sum(sum(map(self.needs, group)) > 1 for group in batch)

    def values(self, rows: Rows) -> Tensor:
        from torch import stack

        is_anchor_T = rows.channel(ANCHOR).bool()
        states_AD = rows.outputs[f"hidden/{self.layer}"][is_anchor_T]
        group_A = rows.row_T.new_tensor(rows.groups)[rows.row_T[is_anchor_T]]
        prompts = [each for group in group_A.unique() if len(each := states_AD[group_A == group]) > 1]
        if not prompts:
            return states_AD.new_zeros(1)
        cosine_P = stack([mean_cosine(_units(states)) for states in prompts])
        rows.meter.mean("hidden_align/cosine_within", cosine_P.tolist())
        if len(prompts) > 1:
            centres_PD = stack([_units(states.detach()).mean(0) for states in prompts]).cpu().numpy()
            rows.meter.mean("hidden_align/cosine_between", _between(centres_PD))
        if self.distance == "squared":  # twice the variance is the mean squared difference over pairs
            return self.weight * stack([2 * states.var(0).mean() for states in prompts])
        return self.weight * (1 - cosine_P)


def _between(centres_PD: np.ndarray) -> np.ndarray:
    """Each prompt's mean cosine with the other prompts' anchors, from the means of their unit vectors."""
    return np.asarray((centres_PD * (centres_PD.sum(0) - centres_PD)).sum(1) / (len(centres_PD) - 1))


class HiddenAlign(Method, Anchors):
    """Hidden-Align: DAPO, and a loss that draws together correct responses' states just before they answer."""

    weight: NonNegativeFloat = 0.01
    distance: Distance = "cosine"
    with_dapo: bool = True

    def parts(self) -> list[Part]:
        anchors = Anchors(markers=self.markers, offset=self.offset, layer=self.layer)
        own = [MarkAnchors(anchors=anchors), AlignLoss(weight=self.weight, layer=self.layer, distance=self.distance)]
        return own if self.weight else []

    def fallbacks(self) -> list[Part]:
        return Dapo().parts() if self.with_dapo else []


class AnchorCosines(Measure, Anchors):
    """How alike correct responses' anchor states are, within a prompt and between prompts. Collapse raises both."""

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        places = [self.places(group, context) for group in batch]
        rollouts = [rollout for each in places for rollout in each]
        scored = context.models["policy"].score(rollouts, want=Want(hidden=frozenset({self.layer})))
        hidden = {rollout: scores[f"hidden/{self.layer}"] for rollout, scores in zip(rollouts, scored, strict=True)}
        states = {n: np.stack([hidden[r][place] for r, place in each.items()]) for n, each in enumerate(places) if each}
        units = {number: each / np.linalg.norm(each, axis=1, keepdims=True) for number, each in states.items()}

        rows: list[dict[str, float]] = [{} for _ in batch]
        for number, each in units.items():
            if len(each) > 1:
                rows[number]["cosine_within"] = mean_cosine(each)
        if len(units) > 1:
            for number, cosine in zip(units, _between(np.stack([u.mean(0) for u in units.values()])), strict=True):
                rows[number]["cosine_between"] = cosine
        return rows
