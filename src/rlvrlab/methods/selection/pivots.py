"""Pivots: the tokens of a response that much later tokens keep attending to."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, PositiveInt

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem, Rollout
from rlvrlab.core.seams import Signal
from rlvrlab.methods.selection.ranking import Share
from rlvrlab.methods.selection.rollouts import Rollouts, stored_group

CALIBRATION_RESPONSES = 8
PROMINENCE = 0.05  # of the trace's range


def _near_then_far(window: tuple[int, int]) -> tuple[int, int]:
    if window[0] >= window[1]:
        raise ValueError("must be a nearer distance, then a farther one, like [20, 100].")
    return window


Window = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_near_then_far)]  # the far end is left out


class LongRangeAttention(Signal):
    """A trace over each problem's shortest rollout: the attention that a token gets from the window after it."""

    name = "long_range_attention"
    generates = False
    samples: PositiveInt = 8
    window: Window = (20, 100)
    heads: Share = 0.2
    _chosen: list[int] = []  # among all layers' heads, end to end

    def signals(self) -> list[Signal]:
        return [Rollouts(samples=self.samples)]

    def calibrate(self, pool: Iterable[Problem], context: Context) -> None:
        layers, heads = context.models["policy"].heads.shape
        shortest = (shortest_rollout(problem, self.samples, context) for problem in pool)
        long_enough = islice((each for each in shortest if len(each) > self.window[0]), CALIBRATION_RESPONSES)
        if means := [self._received(rollout, context).mean(1) for rollout in long_enough]:
            ranked = np.argsort(-np.mean(means, axis=0), kind="stable")
            self._chosen = ranked[: max(1, round(self.heads * layers * heads))].tolist()

    def measure(self, problems: list[Problem], context: Context) -> list[dict[str, Any]]:
        rows = []
        for problem in problems:
            rollout, trace = shortest_rollout(problem, self.samples, context), []
            if len(rollout) > self.window[0]:
                trace = self._received(rollout, context)[self._chosen].mean(0).tolist()
            rows.append({"trace": trace, "length": len(rollout)})
        return rows

    def _received(self, rollout: Rollout, context: Context) -> np.ndarray:
        """(all heads, tokens), for the tokens whose window starts within the response."""
        (near, far), start, length = self.window, len(rollout.context), len(rollout)
        inside_TT = np.tri(length, k=-near, dtype=bool) & ~np.tri(length, k=-far, dtype=bool)
        weights_TK = np.zeros((length, start + length), np.float32)
        weights_TK[:, start:] = inside_TT
        sums_LHK = context.models["policy"].heads.attention(rollout, weights_TK)
        return np.asarray(np.concatenate(sums_LHK)[:, start:-near] / inside_TT.sum(0)[:-near])


def shortest_rollout(problem: Problem, samples: int, context: Context) -> Rollout:
    return min(stored_group(problem, samples, context), key=len)


def find_pivots(trace: list[float], percentile: float, spacing: int) -> list[int]:
    from scipy.signal import find_peaks

    if not trace:
        return []
    height, prominence = np.percentile(trace, percentile), PROMINENCE * np.ptp(trace)
    return list(map(int, find_peaks(trace, height=height, prominence=prominence, distance=spacing)[0]))
