"""Bayesian Boundary Gating, and the weighted REINFORCE that it gates."""

from collections.abc import Mapping
from math import comb
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Group, flatten, verdicts
from rlvrlab.core.seams import Explorer, Phase, Reward, Transform
from rlvrlab.methods.baselines.dapo import DynamicSampling
from rlvrlab.methods.forgetting.outcomes import NEEDS_VERDICTS, lacks_verdicts


class WeightedReinforce(Transform):
    """Weighted REINFORCE: an advantage of `positive` for a right response and -1 for a wrong one, with no baseline."""

    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    positive: NonNegativeFloat = 0.3

    def objection(self, other: Part) -> str | None:
        if isinstance(other, Reward) and other.shapes:
            return f"its advantages come from verdicts alone, so the {other.label} reward would change nothing"
        return None

    def apply(self, batch: Batch, step: Step) -> Batch:
        if step.number == 1 and lacks_verdicts(batch):
            raise UserError(f"weighted REINFORCE {NEEDS_VERDICTS}")
        step.meter.mean("w_reinforce/no_verdict_share", [not verdicts(group) for group in batch])
        for rollout in flatten(list(filter(verdicts, batch))):
            if rollout.reward is not None:
                advantage = self.positive if rollout.correct else -1.0
                rollout.channels[ADVANTAGE] = np.full(len(rollout), advantage, np.float32)
        return batch


class Gating(Options):
    k: PositiveInt = 16  # of the pass@k to protect
    threshold: float = Field(0.01, ge=0, lt=1)  # on a success count's share
    zero_success_only: bool = False

    def share(self, successes: int, size: int) -> float:
        """E[k (1 - p)^(k - 1)] under Beta(successes + 1, failures + 1), over its sum for all counts: size + 1."""
        return comb(size - successes + self.k - 1, self.k - 1) / comb(size + self.k, self.k)

    def weight(self, successes: int, size: int) -> float:
        """The expectation itself. Shares shrink as groups grow, so they would favour the small ones in a batch."""
        share = self.share(successes, size)
        is_shut = share < self.threshold or (self.zero_success_only and successes > 0)
        return 0.0 if is_shut else share * (size + 1)


class Gate(Gating, Transform):
    """Drops gated groups, or they would count in the loss's denominator and could fill a whole minibatch."""

    phase = Phase.BASELINE
    reads = frozenset({ADVANTAGE})

    def objection(self, other: Part) -> str | None:
        if other.slot == DynamicSampling.slot:
            return "dropping tied groups removes those with no success, which the gate weighs most"
        if isinstance(other, Transform) and other.phase is Phase.RESAMPLE:
            return "a group that is sampled again with help no longer counts the policy's own successes"
        if isinstance(other, Explorer) and other.roles - {"policy"}:
            return "a group that another model helps to write no longer counts the policy's own successes"
        return None

    def unfit_for(self, train: Mapping[str, Any]) -> str | None:
        if self.weight(0, size := train["group_size"]):
            return None
        return (
            f"bbg would drop every group: at a group size of {size} the largest share is {self.share(0, size):.3g}. "
            "Lower its threshold, or raise its k."
        )

    def apply(self, batch: Batch, step: Step) -> Batch:
        weights = list(map(self._weight_of, batch))
        kept = [(group, weight) for group, weight in zip(batch, weights, strict=True) if weight]
        total = sum(weights)
        for group, weight in kept:
            for rollout in group:
                if ADVANTAGE in rollout.channels:
                    rollout.channels[ADVANTAGE] *= weight * len(kept) / total
        step.meter.mean("bbg/kept_share", list(map(bool, weights)))
        step.meter.mean("bbg/zero_success_weight", [not any(verdicts(g)) for g, _ in kept], [w for _, w in kept])
        step.meter.mean("bbg/empty_batch", not kept)
        return [group for group, _ in kept]

    def _weight_of(self, group: Group) -> float:
        return self.weight(sum(given), len(given)) if (given := verdicts(group)) else 0.0

    def idle(self, fired: set[str]) -> str | None:
        why = "every group had too many successes. Train on harder problems, or lower its k."
        return None if "bbg/kept_share" in fired else f"bbg trained on no group: {why}"


class Bbg(Gating, Method):
    """Bayesian Boundary Gating: weighs each problem by what solving it more often would add to pass@k."""

    positive: NonNegativeFloat = 0.3

    def parts(self) -> list[Part]:
        return [WeightedReinforce(positive=self.positive), Gate(**self.model_dump(exclude={"positive"}))]
