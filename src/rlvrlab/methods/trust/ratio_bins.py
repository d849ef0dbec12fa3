"""Sorts each update's tokens by their probability, and measures how far each bin's ratios have spread."""

import numpy as np

from rlvrlab.core.options import Sampling
from rlvrlab.core.parts import Step
from rlvrlab.core.records import ADVANTAGE, CORRECTION_CAP, OLD_LOGPROB, Batch, Rollout, flatten, joined
from rlvrlab.core.seams import LossTerm, Phase, Transform
from rlvrlab.methods.baselines.losses import BIN, BINS, MAX_LOG_RATIO, has_advantage

VARIANCE = "bin_variance"  # a channel: that of the ratios in the token's bin, over the whole update


class RatioBins(Transform, LossTerm):
    """Logs the spread and clipping of ratios for five bins of token probability. It changes no update."""

    # A transform, to see the whole batch before the weights move, and a term without values, to see each update.
    phase = Phase.REUSE
    reads = frozenset({ADVANTAGE})

    _has_moved: bool = True  # the weights, since this step's sampling

    def apply(self, batch: Batch, step: Step) -> Batch:
        """The trainer notes no old log-probabilities for rows that it skips, and the sampler's do not always serve."""
        self._has_moved = False
        skipped = [r for r in _counted(batch) if not has_advantage(r) and OLD_LOGPROB not in r.channels]
        unknown = [r for r in skipped if CORRECTION_CAP in r.channels or not r.is_on_policy]
        for rollout, logprobs in _scored(unknown, step).items():
            rollout.channels[OLD_LOGPROB] = logprobs
        return batch

    def prepare(self, batch: Batch, step: Step) -> None:
        rollouts = _counted(batch)
        scored = _scored([r for r in rollouts if self._has_moved or not r.is_on_policy], step)
        self._has_moved = True
        if not rollouts:
            return
        olds = [r.channels.get(OLD_LOGPROB, r.logprobs if r.is_on_policy else scored[r]) for r in rollouts]
        new_T = np.concatenate([scored.get(r, old) for r, old in zip(rollouts, olds, strict=True)], dtype=np.float64)
        probability_T, ratio_T = np.exp(new_T), np.exp(np.minimum(new_T - np.concatenate(olds), MAX_LOG_RATIO))
        bin_T = bin_of(probability_T) * np.concatenate([rollout.trainable for rollout in rollouts])
        pull_T = np.abs(ratio_T * joined(rollouts, ADVANTAGE)) * (1 - probability_T)

        variance_T = np.zeros(len(bin_T), np.float32)
        for number in np.unique(bin_T[bin_T > 0]):
            inside_T = bin_T == number
            variance_T[inside_T] = variance = ratio_T[inside_T].var()
            step.meter.mean(f"ratio_bins/spread_{number}", np.sqrt(variance))
            step.meter.mean(f"ratio_bins/pull_{number}", pull_T[inside_T])
        cuts = np.cumsum([len(rollout) for rollout in rollouts])[:-1]
        for rollout, bins, variances in zip(rollouts, np.split(bin_T, cuts), np.split(variance_T, cuts), strict=True):
            rollout.channels |= {BIN: bins.copy(), VARIANCE: variances.copy()}  # a stored view would hold them all

    def needs(self, rollout: Rollout) -> bool:
        return False

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        return 0.0


def bin_of(probability_T: np.ndarray) -> np.ndarray:
    """From 1. The last includes a probability of 1."""
    return np.minimum(probability_T * BINS, BINS - 1).astype(np.int8) + 1


def _counted(batch: Batch) -> list[Rollout]:
    """Those of tied groups too, though they are not trained."""
    return [rollout for rollout in flatten(batch) if ADVANTAGE in rollout.channels and rollout.trainable.any()]


def _scored(rollouts: list[Rollout], step: Step) -> dict[Rollout, np.ndarray]:
    scores = step.models["policy"].score(rollouts, temperature=step.sampling.temperature) if rollouts else []
    return {rollout: own["logprobs"] for rollout, own in zip(rollouts, scores, strict=True)}
