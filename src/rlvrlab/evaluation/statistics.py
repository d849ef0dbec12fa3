"""Intervals that count both problem noise and seed noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit

LEVEL = 0.95
POWER = 0.8


@dataclass(frozen=True)
class Comparison:
    """The mean of a - b, with its 95% interval."""

    diff: float
    low: float
    high: float
    p: float = field(repr=False)  # two-sided, against no difference
    error: float = field(repr=False)  # the standard error
    freedom: float = field(repr=False)

    def detectable(self, comparisons: int = 1) -> float:
        """The smallest true difference that would be found four times in five, as one of that many comparisons."""
        return self.error * float(
            stdtrit(self.freedom, 1 - (1 - LEVEL) / (2 * comparisons)) + stdtrit(self.freedom, POWER)
        )


class Noise(NamedTuple):
    share: float  # of the mean's variance
    doubt: float  # the square of the estimate that it rests on, over that estimate's degrees of freedom


def compare(a: ArrayLike, b: ArrayLike) -> Comparison:
    """Compares two seeds x problems arrays of scores on the same problems. Seed counts may differ."""
    first, second = _scores(a), _scores(b)
    if first.shape[1] != second.shape[1]:
        raise ValueError(f"a has {first.shape[1]} problems and b has {second.shape[1]}. Score both on the same ones.")
    differences = first.mean(0) - second.mean(0)
    error, freedom = _error([_problem_noise(differences), _seed_noise(first), _seed_noise(second)])
    diff, half = float(differences.mean()), _half_width(error, freedom)
    if error:
        p = 2 * float(stdtr(freedom, -abs(diff) / error))
    else:  # every problem differs alike, which leaves the sign test, and the rule of three for those that might not
        p = 2.0 ** (1 - len(differences)) if diff else 1.0
        half = min(3 / len(differences), 1) * (2 * abs(diff) or 1)
    return Comparison(diff, diff - half, diff + half, p, error, freedom)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected p-values: the chance of any false finding among them all stays within the level."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, dtype=np.float64)[order] * np.arange(len(order), 0, -1)
    corrected: list[float] = np.minimum(np.maximum.accumulate(scaled), 1)[order.argsort()].tolist()
    return corrected


def mean_interval(scores: ArrayLike, may_be_shares: bool = True) -> tuple[float, float, float]:
    """A seeds x problems array's mean and 95% interval, which stays within 0 to 1 if the scores do."""
    array = _scores(scores)
    mean = float(array.mean())
    half = _half_width(*_error([_problem_noise(array.mean(0)), _seed_noise(array)]))
    if not may_be_shares or array.min() < 0 or array.max() > 1:
        return mean, mean - half, mean + half
    # Wilson's interval, for the number of independent trials that would give this much noise.
    z = float(ndtri((1 + LEVEL) / 2))
    trials = mean * (1 - mean) * (z / half) ** 2 if 0 < half < np.inf else array.shape[1]
    centre = (mean + z**2 / (2 * trials)) / (1 + z**2 / trials)
    spread = z * np.sqrt(mean * (1 - mean) / trials + z**2 / (4 * trials**2)) / (1 + z**2 / trials)
    return mean, float(max(centre - spread, 0)), float(min(centre + spread, 1))


def _scores(given: ArrayLike) -> np.ndarray:
    array = np.atleast_2d(np.asarray(given, dtype=np.float64))
    if array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise ValueError("scores must be a seeds x problems array of finite numbers, with at least one of each")
    return array


def _problem_noise(by_problem: np.ndarray) -> Noise:
    """This share holds sampling noise too."""
    count = len(by_problem)
    share = float(by_problem.var(ddof=1)) / count if count > 1 else np.inf
    return Noise(share, share**2 / max(count - 1, 1))


def _seed_noise(scores: np.ndarray) -> Noise:
    """How much seeds' means differ beyond what sampling noise explains."""
    seeds, problems = scores.shape
    if seeds < 2 or problems < 2:
        return Noise(0.0, 0.0)
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    sampling = float((residuals**2).sum()) / ((seeds - 1) * (problems - 1) * problems * seeds)
    # The whole spread of a few seeds is uncertain, not only its excess: they may agree by luck.
    spread = max(float(scores.mean(1).var(ddof=1)) / seeds, sampling)
    return Noise(spread - sampling, spread**2 / (seeds - 1))


def _error(components: list[Noise]) -> tuple[float, float]:
    """The standard error, and Satterthwaite's degrees of freedom."""
    variance = sum(noise.share for noise in components)
    if variance < 1e-24 or variance == np.inf:  # the former is rounding
        return (0.0 if variance < 1 else np.inf), 1.0
    return float(np.sqrt(variance)), max(variance**2 / sum(noise.doubt for noise in components), 1.0)


def _half_width(error: float, freedom: float) -> float:
    return float(stdtrit(freedom, (1 + LEVEL) / 2)) * error
