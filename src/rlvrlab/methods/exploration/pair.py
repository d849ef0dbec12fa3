"""PAIR: finishes only some of a group's rollouts, and weighs each pair by its chance of being finished."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from rlvrlab.core.episodes import advance, begin, finish, paused
from rlvrlab.core.options import Options, Sampling
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Group, Problem, Rollout, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import Explorer, LossTerm, Phase, Reward, Supervisor, Transform
from rlvrlab.core.service import Steering
from rlvrlab.methods.baselines.losses import Average, PolicyLoss
from rlvrlab.methods.exploration.pair_design import inclusion_chances, pair_advantages
from rlvrlab.methods.exploration.pair_heads import PrefixHeads, succeeded

if TYPE_CHECKING:
    from torch import Tensor

Forecasts = dict[Rollout, tuple[float, float]]  # for each prefix: the chance of success, and the tokens to come


class Allowance(Options):
    prefix: PositiveInt = 64  # tokens that every rollout gets
    budget: float = Field(0.5, gt=0, le=1)  # the share of the predicted remaining tokens to spend
    floor: float = Field(0.1, gt=0, le=1)  # the lowest chance of being finished

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.floor > self.budget:
            raise ValueError(
                f"finishing each rollout with a chance of at least {self.floor:g} costs more than a budget of "
                f"{self.budget:g}. Raise budget, or lower floor."
            )
        return self

    def chances(self, group: Group, forecasts: Forecasts) -> np.ndarray:
        """A rollout without a forecast has ended. It is not graded yet, so it counts as its group's average."""
        known = [forecasts[rollout][0] for rollout in group if rollout in forecasts]
        ended = (sum(known) / max(len(known), 1), 0.0)
        success_G, remaining_G = np.array([forecasts.get(rollout, ended) for rollout in group]).T
        return inclusion_chances(success_G, remaining_G, self.budget, self.floor)


def forecast(heads: PrefixHeads, states: dict[Rollout, np.ndarray]) -> Forecasts:
    """Heads that know nothing yet find all prefixes alike, which gives each the budget as its chance."""
    if not states or not heads.is_ready:
        return dict.fromkeys(states, (0.5, 1.0))
    return dict(zip(states, zip(*heads.predict(np.array(list(states.values()))), strict=True), strict=True))


class FinishSome(Allowance, Explorer, Supervisor):
    """It supervises only to see the rewards, which its heads learn from."""

    design: Literal["learned", "uniform"]

    _heads: PrefixHeads = PrivateAttr(default_factory=PrefixHeads)
    _states: dict[Rollout, np.ndarray] = {}  # of this batch's prefixes
    _forecasts: Forecasts = {}

    def explore(self, problems: list[Problem], step: Step) -> Batch:
        policy, batch = step.models["policy"], begin(problems, step.group_size, step, step.draws(problems))
        rollouts = flatten(batch)
        with policy.remembering():
            while short := [rollout for rollout in paused(rollouts) if rollout.written < self.prefix]:
                advance(short, step, self._to_end_of_prefix)
            waiting = paused(rollouts)
            self._forecasts = dict.fromkeys(waiting, (0.5, 1.0))
            if waiting and self.design == "learned":
                self._states = dict(zip(waiting, policy.last_states(waiting)[:, -1].copy(), strict=True))
                self._forecasts = forecast(self._heads, self._states)
            for group in batch:
                for rollout, chance in zip(group, self.chances(group, self._forecasts), strict=True):
                    rollout.inclusion = float(chance)
            finish([rollout for rollout in waiting if step.rng(self).random() < rollout.inclusion], step)

        step.meter.mean("pair/past_prefix_share", [rollout in self._forecasts for rollout in rollouts])
        step.meter.add("pair/unfinished_share", len(paused(rollouts)) / len(rollouts))
        if chances := [rollout.inclusion for rollout in waiting]:
            for name, summary in (("mean", np.mean), ("lowest", np.min), ("highest", np.max)):
                step.meter.mean(f"pair/inclusion_{name}", summary(chances))
        return batch

    def _to_end_of_prefix(self, rollout: Rollout) -> Steering:
        room = self.prefix - rollout.written
        return Steering(pause=lambda tokens: len(tokens) >= room)

    def observe(self, batch: Batch, step: Step) -> None:
        for rollout, (success, remaining) in self._forecasts.items() if self._heads.is_ready else ():
            if rollout.reward is not None:
                weight = 1 / rollout.inclusion
                step.meter.mean("pair/success_brier", (success - succeeded(rollout)) ** 2, weight)
                step.meter.mean("pair/remaining_error", abs(self.prefix + remaining - rollout.written), weight)
        self._heads.learn(self._states, self.prefix)
        self._states, self._forecasts = {}, {}

    def unfit_for(self, train: Mapping[str, Any]) -> str | None:
        if self.prefix >= train["max_new_tokens"]:
            return f"pair's prefix of {self.prefix} tokens leaves nothing to save. Set it below train.max_new_tokens."
        if train["group_size"] < 2:
            return "pair learns from pairs of rollouts. Raise train.group_size."
        if train["epochs"] > 1:
            return (
                "a second epoch would start from weights that depend on which rollouts were finished, which voids "
                "pair's unbiased gradient. Set train.epochs to 1."
            )
        return None

    def idle(self, fired: set[str]) -> str | None:
        why = f"no response outlasted pair's prefix of {self.prefix} tokens. Lower it."
        return None if "pair/past_prefix_share" in fired else why

    def state_dict(self) -> dict[str, Any]:
        return {"examples": self._heads.examples}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._heads = PrefixHeads(state["examples"])


class PairAdvantage(Transform):
    """An unscorable rollout is in no pair, and still counts in G: a G that depended on the draws would bias it."""

    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    def apply(self, batch: Batch, step: Step) -> Batch:
        for group in batch:
            rewards_G = np.array([rollout.reward or 0.0 for rollout in group])
            weights_G = np.array([(rollout.reward is not None) / rollout.inclusion for rollout in group])
            for rollout, advantage in zip(group, pair_advantages(rewards_G, weights_G), strict=True):
                if rollout.reward is not None:
                    rollout.channels[ADVANTAGE] = np.full(len(rollout), advantage, np.float32)
        return batch

    def objection(self, other: Part) -> str | None:
        """By what a part declares, so that it holds for users' methods too."""
        if isinstance(other, PairLoss):
            return None
        if isinstance(other, Transform) and other.phase is Phase.REUSE:
            cause = "training again on the rollouts that happened to be finished"
        elif isinstance(other, Transform) and other.phase < Phase.BASELINE:
            cause = "dropping or adding groups by the outcomes that happened to be seen"
        elif isinstance(other, Transform) and ADVANTAGE in other.reads | other.writes:
            cause = "reshaping the advantages"
        elif isinstance(other, LossTerm):
            cause = "another loss term, which would see cut-off rollouts without their weights,"
        elif isinstance(other, Supervisor | Reward) and other.counts_votes:
            cause = "a vote, which would make each reward depend on which other rollouts were finished,"
        else:
            return None
        return f"{cause} voids pair's unbiased gradient"


class PairLoss(PolicyLoss):
    """-A log pi, summed over a response and averaged over all candidates, finished or not."""

    average: Average = "sum"

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        return len(flatten(batch))

    def token_values(self, rows: Rows) -> Tensor:
        return -rows.channel(ADVANTAGE) * rows.logprobs_T

    def objection(self, other: Part) -> str | None:
        if other.slot not in (self.slot, PairAdvantage.slot) or isinstance(other, PairAdvantage):
            return None
        return (
            f"it brings its own {other.slot}, and standardising, clipping, normalising by length or leaving out the "
            "inclusion weights voids pair's unbiased gradient"
        )


class Pair(Allowance, Method):
    """PAIR: finishes only some rollouts past a short prefix, and keeps the leave-one-out gradient unbiased."""

    design: Literal["learned", "uniform"] = "learned"

    def parts(self) -> list[Part]:
        return [PairLoss(), PairAdvantage(), FinishSome(**self.model_dump())]  # the plainest objection first
