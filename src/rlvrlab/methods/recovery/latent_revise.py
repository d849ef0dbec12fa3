"""LatentRevise: gets a right response for a problem whose whole group failed, by revising one failure's embeddings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from rlvrlab.core.environment import Interactive
from rlvrlab.core.episodes import advance, begin
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Sampling
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import CORRECTION_CAP, Author, Batch, Group, Problem, Rollout, accuracy, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import Phase, StoredResponses, Transform
from rlvrlab.core.service import Model, Soft, Steering
from rlvrlab.methods.baselines.dpo import PairLoss
from rlvrlab.methods.baselines.losses import Average, TokenLoss
from rlvrlab.methods.recovery.revision import Revision, heaviest, leaks

if TYPE_CHECKING:
    from torch import Tensor

RECOVERED = "recovered"  # a channel of ones, on responses that were written from a revised prefix
SELF_CORRECTION = re.compile(
    r"\b(wait|actually|hold on|oops|on second thought|(a|my) mistake|that(?: is|['\u2019]s) (wrong|not right)"
    r"|double[- ]check|re-?(check|consider|compute|calculate|think))\b",
    re.IGNORECASE,
)


class Recover(Transform):
    writes = frozenset({RECOVERED})
    revision: Revision
    samples: PositiveInt

    def objection(self, other: Part) -> str | None:
        if isinstance(other, Interactive):
            return "latent_revise rewrites the start of one response, and an episode's turns answer each other"
        if isinstance(other, PairLoss):
            return "a pair's margin compares whole responses, and a recovered one's prefix is not trained"
        return "stored responses leave no sampled failure to revise" if isinstance(other, StoredResponses) else None

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        if any(problem.answer or problem.is_unlabelled for problem in problems):
            return None
        return "latent_revise steers towards the gold answer, and no problem has one. Add an answer column."

    def idle(self, fired: set[str]) -> str | None:
        if "latent_revise/recovered_groups" in fired:
            return None
        if "latent_revise/failed_groups" not in fired:
            return "latent_revise revised nothing: no group with an answer was judged all wrong. Use harder problems."
        fix = "Lower gamma, and set its cue to what the model writes before an answer"
        return f"latent_revise recovered no problem. {fix if self.revision.gamma else 'Raise samples'}."

    def recover(self, batch: Batch, step: Step) -> dict[Rollout, Group]:
        """One failure from each failed group that could be recovered, and the right responses made from it."""
        policy = step.models["policy"]
        failures = [failed for group in batch if (failed := _failure(group)) is not None]
        objectives = {failed: each for failed in failures if (each := self.revision.objective(failed, policy))}
        softs = self.revision.revise(list(objectives.values()), [failed.seed for failed in objectives], step)
        revised = {f: soft for f, soft in zip(objectives, softs, strict=True) if _is_clean(f, soft, step)}
        attempts = self._continue(revised, step)
        found = {failed: right for failed, group in attempts.items() if (right := _right(group))}

        step.meter.add("latent_revise/failed_groups", len(failures))
        step.meter.add("latent_revise/recovered_groups", len(found))
        step.meter.mean("latent_revise/recovery_rate", [failed in found for failed in failures])
        step.meter.mean("latent_revise/sample_accuracy", [bool(r.correct) for r in flatten(list(attempts.values()))])
        for failed, right in found.items():
            for name, rollouts in (("failed", [failed]), ("recovered", right)):
                step.meter.mean(f"latent_revise/{name}_length", list(map(len, rollouts)))
                corrects = [_corrects_itself(rollout, len(revised[failed]), policy) for rollout in rollouts]
                step.meter.mean(f"latent_revise/{name}_self_correction", corrects)
        return found

    def _continue(self, revised: dict[Rollout, Soft], step: Step) -> dict[Rollout, Group]:
        """Samples after the mixtures, and grades what is stored: their heaviest tokens, then the continuation."""
        own = replace(step, stream=(*step.stream, RECOVERED))
        batch = begin([failed.problem for failed in revised], self.samples, own, range(len(revised)))
        steering = {}
        for group, (failed, soft) in zip(batch, revised.items(), strict=True):
            prefix = heaviest(soft)
            for rollout in group:
                rollout.context = rollout.sampling_context = failed.context
                rollout.append(prefix, np.zeros(len(prefix)), Author.OTHER_MODEL, {})
                steering[rollout] = Steering(soft=soft if self.revision.gamma else None)
        advance(flatten(batch), own, steering.__getitem__)
        grade(batch, step.rewards, own)
        for rollout in flatten(batch):
            # Nothing sampled these tokens under the stored prefix, so the trainer finds its own old log-probabilities.
            rollout.logprobs = np.full(len(rollout), np.nan, np.float32)
            rollout.channels.pop(CORRECTION_CAP, None)
            rollout.channels[RECOVERED] = np.ones(len(rollout), np.float32)
        return dict(zip(revised, batch, strict=True))


def _failure(group: Group) -> Rollout | None:
    """The first that can be revised, if all are wrong. Its problem has the label that it was graded against."""
    wrong = [rollout for rollout in group if rollout.reward is not None] if accuracy(group) == 0 else []
    own = (r for r in wrong if r.is_on_policy and r.is_unaided)
    return next((r for r in own if len(r) > 1 and (r.problem.answer or "").strip()), None)


def _right(group: Group) -> Group:
    """One that another reward failed on has its verdict, but would get no advantage."""
    return [rollout for rollout in group if rollout.correct and rollout.reward is not None]


def _is_clean(failed: Rollout, soft: Soft, step: Step) -> bool:
    policy, original, prefix = step.models["policy"], failed.tokens[: len(soft)], heaviest(soft)
    has_leaked = leaks(str(failed.problem.answer), policy.decode(original.tolist()), policy.decode(prefix))
    step.meter.mean("latent_revise/changed_share", original != prefix)
    step.meter.mean("latent_revise/leaked_share", has_leaked)
    return not has_leaked


def _corrects_itself(rollout: Rollout, start: int, policy: Model) -> bool:
    return bool(SELF_CORRECTION.search(policy.decode(rollout.tokens[start:].tolist())))


class ReplaceOneFailure(Recover):
    phase = Phase.RESAMPLE

    def apply(self, batch: Batch, step: Step) -> Batch:
        found = self.recover(batch, step)
        return [[found[rollout][0] if rollout in found else rollout for rollout in group] for group in batch]


class AddRecovered(Recover):
    """After baselines and filters, so its groups get no advantage, and those that a filter dropped count too."""

    phase = Phase.REUSE

    def apply(self, batch: Batch, step: Step) -> Batch:
        return batch + list(self.recover(step.sampled, step).values())


class ImitateRecovered(TokenLoss):
    reads = frozenset({RECOVERED})
    average: Average = "sequence"
    weight: PositiveFloat

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        """All rollouts, so that a lone recovered response does not outweigh the rest of the update."""
        return len(flatten(batch))

    def token_values(self, rows: Rows) -> Tensor:
        return -self.weight * rows.logprobs_T


class LatentRevise(Method, Revision):
    """LatentRevise: where a whole group fails, moves one response's prefix towards the answer, and samples on."""

    samples: PositiveInt = 8
    reuse: Literal["replace", "sft"] = "replace"
    sft_weight: PositiveFloat = 1.0

    def parts(self) -> list[Part]:
        revision = Revision(**self.model_dump(include=set(Revision.model_fields)))
        if self.reuse == "replace":
            return [ReplaceOneFailure(revision=revision, samples=self.samples)]
        return [AddRecovered(revision=revision, samples=self.samples), ImitateRecovered(weight=self.sft_weight)]
