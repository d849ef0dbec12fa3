"""Experience-Augmented Policy Optimization: a model trained earlier redraws the tokens that it doubts."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.episodes import advance, begin, finish, paused
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Problem, Rollout, flatten, verdicts
from rlvrlab.core.seams import Explorer, Transform
from rlvrlab.core.service import FROM_PARTNER, LOG_IMPORTANCE, Partner, Steering
from rlvrlab.methods.baselines.dpo import PairLoss
from rlvrlab.methods.baselines.losses import MAX_LOG_RATIO

if TYPE_CHECKING:
    from torch import Tensor

Correction = Literal["token", "exact", "none"]


@dataclass(frozen=True)
class RedrawFlagged:
    """The policy keeps its unflagged tokens' chances. The prior shares out the rest."""

    tau: float

    def __call__(self, policy_RV: Tensor, prior_RV: Tensor) -> tuple[Tensor, Tensor]:
        is_flagged_RV, chances_RV = policy_RV - prior_RV > self.tau, policy_RV.exp()
        flagged_R1 = chances_RV.where(is_flagged_RV, 0).sum(-1, keepdim=True)
        return chances_RV.where(~is_flagged_RV, 0), flagged_R1 * prior_RV.exp()


def injections(rollout: Rollout) -> int:
    return int(np.sum(rollout.channels.get(FROM_PARTNER, 0)))


class Experience(Options):
    teacher: str = "experience"  # the prior's role. Its model has the policy's tokenizer
    inject: Literal["tokens", "responses"] = "tokens"  # responses is the control: the prior writes every token
    tau: float = Field(1.0, ge=0)
    max_injections: PositiveInt = 8
    share: float = Field(0.5, gt=0, le=1)  # of each group, rounded up
    until: float = Field(0.5, gt=0, le=1)  # the share of training during which the prior takes part


class SampleWithExperience(Explorer, Experience):
    writes = frozenset({FROM_PARTNER, LOG_IMPORTANCE})
    reads_progress = True

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.teacher})

    def explore(self, problems: list[Problem], step: Step) -> Batch:
        batch = begin(problems, step.group_size, step, step.draws(problems))
        count = math.ceil(round(self.share * step.group_size, 6)) if step.progress < self.until else 0
        guided = [rollout for group in batch for rollout in group[:count]]
        if guided:
            self._guide(guided, step)
        finish(flatten(batch), step)  # by the policy alone, so with vLLM where that is the engine
        step.meter.add("eapo/guided", len(guided))
        step.meter.mean("eapo/injections", list(map(injections, guided)))
        step.meter.mean("eapo/injected_share", [injections(rollout) > 0 for rollout in guided])
        return batch

    def _guide(self, rollouts: list[Rollout], step: Step) -> None:
        """Writes each to its end, or to its last injection."""
        by_token = self.inject == "tokens"
        rule = RedrawFlagged(self.tau if by_token else -math.inf)

        def left(rollout: Rollout) -> int | None:
            return self.max_injections - injections(rollout) if by_token else None

        step.models[self.teacher].require_policys_vocabulary()
        with ExitStack() as stack:
            for role in ("policy", self.teacher) if rollouts[0].episode is not None else ():
                stack.enter_context(step.models[role].remembering())
            while due := [rollout for rollout in paused(rollouts) if left(rollout) != 0]:
                advance(due, step, lambda rollout: Steering(partner=Partner(self.teacher, rule, left(rollout))))

    def idle(self, fired: set[str]) -> str | None:
        why = (
            f"the policy drew no token that the {self.teacher} doubts. Lower tau, or name a prior that trained longer."
        )
        return None if "eapo/injections" in fired else f"eapo injected nothing: {why}"


def weights(log_importance: np.ndarray, correction: Correction, cap: float) -> np.ndarray:
    """From each token's log(pi_old / mu)."""
    if correction == "exact":
        return np.full(len(log_importance), math.exp(min(log_importance.sum(dtype=np.float64), MAX_LOG_RATIO)))
    return np.exp(log_importance.clip(max=math.log(cap))) if correction == "token" else np.ones(len(log_importance))


class WeighExperience(Transform):
    """The trainer's ratio is against the old policy. This weight covers the step from that to the true sampler."""

    reads = frozenset({ADVANTAGE, LOG_IMPORTANCE})
    correction: Correction
    cap: float

    def objection(self, other: Part) -> str | None:
        if isinstance(other, PairLoss) and self.correction != "none":
            return "its weights would distort a pair's margin, unless eapo has correction: none"
        return None

    def apply(self, batch: Batch, step: Step) -> Batch:
        for rollout in flatten(batch):
            if self.reads <= rollout.channels.keys():
                log_importance, own = rollout.channels[LOG_IMPORTANCE], rollout.trainable
                weight = weights(log_importance, self.correction, self.cap)
                rollout.channels[ADVANTAGE] = (rollout.channels[ADVANTAGE] * weight).astype(np.float32)
                step.meter.mean("eapo/weight", weight[own])
                step.meter.mean("eapo/above_cap_share", log_importance[own] > math.log(self.cap))
        if guided := {rollout for rollout in flatten(step.sampled) if FROM_PARTNER in rollout.channels}:
            for name, is_guided in (("guided", True), ("unguided", False)):
                alike = [rollout for rollout in flatten(step.sampled) if (rollout in guided) == is_guided]
                step.meter.mean(f"eapo/{name}_accuracy", verdicts(alike))
        return batch


class Eapo(Method, Experience):
    """EAPO: early in training, a model trained before redraws tokens that the policy is far surer of than it is."""

    correction: Correction = "token"
    cap: float = Field(2.0, ge=1)

    def parts(self) -> list[Part]:
        sampler = SampleWithExperience(**self.model_dump(include=set(Experience.model_fields)))
        return [sampler, WeighExperience(correction=self.correction, cap=self.cap)]
