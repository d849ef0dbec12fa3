"""PAIR's arithmetic: which chances of being finished to give a group, and the advantages that undo them."""

import numpy as np

SUREST = 0.99  # no prediction of success counts for more, so every pair keeps some weight
TOLERANCE = 1e-10


def inclusion_chances(success_G: np.ndarray, remaining_G: np.ndarray, budget: float, floor: float) -> np.ndarray:
    """Minimises the sum over pairs of w_ij / (p_i p_j), where w_ij is the chance that their outcomes differ.

    Spends `budget` of the remaining tokens in expectation, with floor <= p <= 1. A rollout with none left gets 1.
    """
    success_G, is_open_G = success_G.clip(1 - SUREST, SUREST), remaining_G > 0
    chances_G = np.where(is_open_G, budget, 1.0)
    if not is_open_G.any() or len(chances_G) < 2 or budget in (floor, 1):
        return chances_G
    differ_GG = np.outer(success_G, 1 - success_G) + np.outer(1 - success_G, success_G)
    np.fill_diagonal(differ_GG, 0)
    differ_OG, cost_O = differ_GG[is_open_G], remaining_G[is_open_G]
    # At the optimum, p_i is a clipped multiple of sqrt(sum_j (w_ij / p_j) / t_i). Iterating that condition at least
    # halves the spread of the error in log p each time.
    for _ in range(64):
        before_O = chances_G[is_open_G]
        chances_G[is_open_G] = _scaled_to_budget(np.sqrt(differ_OG @ (1 / chances_G) / cost_O), cost_O, budget, floor)
        if np.abs(chances_G[is_open_G] - before_O).max() < TOLERANCE:
            break
    return chances_G


def _scaled_to_budget(shape_O: np.ndarray, cost_O: np.ndarray, budget: float, floor: float) -> np.ndarray:
    """Spending is linear in the scale, between the scales at which some chance meets a bound."""
    scales = np.sort(np.concatenate([floor / shape_O, 1 / shape_O]))
    spent = np.outer(scales, shape_O).clip(floor, 1) @ cost_O
    chances_O: np.ndarray = (np.interp(budget * cost_O.sum(), spent, scales) * shape_O).clip(floor, 1)
    return chances_O


def pair_advantages(rewards_G: np.ndarray, weights_G: np.ndarray) -> np.ndarray:
    """A weight is 1 / p for a rollout that was finished, and 0 otherwise. Leading axes of weights are kept."""
    advantages_G: np.ndarray = weights_G * (weights_G @ (rewards_G[None, :] - rewards_G[:, None]))
    return advantages_G / (len(rewards_G) - 1)
