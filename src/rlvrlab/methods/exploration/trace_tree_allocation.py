"""Where rollouts are most likely to give a tree both outcomes."""

import heapq
from collections.abc import Sequence

import numpy as np


def root_counts(success_P: Sequence[float], budget: int, most: int) -> list[int]:
    """Counts in {0, 2, 3, ..., most} that sum to `budget`, and maximise the expected number of mixed groups."""
    counts_C = np.array([0, *range(2, most + 1)])
    best_B = np.where(np.arange(budget + 1) == 0, 0.0, -np.inf)  # of the problems so far, by how much they spend
    choices = []
    for v in success_P:
        worth_C = np.where(counts_C > 0, 1 - v**counts_C - (1 - v) ** counts_C, 0.0)
        padded = np.concatenate([np.full(most, -np.inf), best_B])
        totals_CB = padded[most - counts_C[:, None] + np.arange(budget + 1)] + worth_C[:, None]
        best_B = totals_CB.max(axis=0)
        choices.append(counts_C[totals_CB.argmax(axis=0)])
    assert np.isfinite(best_B[budget]), "no counts sum to the budget"
    counts = []
    for choice_B in reversed(choices):
        counts.append(int(choice_B[budget]))
        budget -= counts[-1]
    return counts[::-1]


def continuation_counts(success_N: Sequence[float], outcomes_N: Sequence[float], budget: int) -> list[int]:
    """Maximises the expected number of prefixes that get an outcome other than their own rollout's.

    A continuation repeats the outcome with chance q, so k of them are worth 1 - q^k. Each adds less than the one
    before, so the greedy choice is the best. Of equal gains, the prefix with fewer continuations wins, then the first.
    """
    same_N = [r * v + (1 - r) * (1 - v) for v, r in zip(success_N, outcomes_N, strict=True)]
    counts = [0] * len(same_N)
    gains = sorted((q - 1, 0, place) for place, q in enumerate(same_N))  # negated, for a heap
    for _ in range(budget if gains else 0):
        gain, count, place = gains[0]
        counts[place] = count + 1
        heapq.heapreplace(gains, (gain * same_N[place], count + 1, place))
    return counts
