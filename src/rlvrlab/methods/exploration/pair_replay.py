"""What PAIR, and simpler ways to stop early, would have made of groups that were all finished."""

from itertools import product

import numpy as np
from pydantic import Field

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Group, Rollout, flatten
from rlvrlab.core.seams import Measure
from rlvrlab.core.service import Scores, Want
from rlvrlab.methods.exploration.pair import Allowance, Forecasts, forecast
from rlvrlab.methods.exploration.pair_design import pair_advantages
from rlvrlab.methods.exploration.pair_heads import PrefixHeads

TOP_K = 128  # the tokens whose rows of the output layer get gradient, beside the sampled one


class PairDesigns(Allowance, Measure):
    """Each design's expected tokens, and its gradient's squared bias and error, over every subset it could finish."""

    group_size: int = Field(8, ge=2, le=12)  # of a problem's responses; there are 2 ** group_size subsets

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        batch = [group[: self.group_size] for group in batch]
        states: dict[Rollout, np.ndarray] = {}
        products = []
        for group in batch:  # one at a time, as every token's state is large
            want = Want(top_k=TOP_K, hidden=frozenset({-1}))
            scored = context.models["policy"].score(group, None, want, context.sampling.temperature or 1.0)
            products.append(gradient_products(group, scored))
            for rollout, scores in zip(group, scored, strict=True):
                if rollout.written > self.prefix:
                    states[rollout] = scores["hidden/-1"][rollout.trainable][self.prefix].copy()

        forecasts: Forecasts = {}
        halves = [{r: states[r] for r in flatten(batch[start::2]) if r in states} for start in (0, 1)]
        for seen, unseen in (halves, halves[::-1]):  # no problem is predicted by heads that saw it
            heads = PrefixHeads()
            heads.learn(seen, self.prefix)
            forecasts |= forecast(heads, unseen)
        return [
            self._replay(group, self.chances(group, forecasts), products_GG)
            if len(group) > 1 and all(rollout.reward is not None for rollout in group)
            else {}
            for group, products_GG in zip(batch, products, strict=True)
        ]

    def _replay(self, group: Group, learned_G: np.ndarray, products_GG: np.ndarray) -> dict[str, float]:
        size, rewards_G = len(group), np.array([rollout.reward for rollout in group], np.float64)
        tokens_G = np.array([rollout.written for rollout in group])
        remaining_G = np.maximum(tokens_G - self.prefix, 0)
        uniform_G = np.where(remaining_G > 0, self.budget, 1.0)
        drawn_SG = np.array(list(product((0.0, 1.0), repeat=size)))
        count_S1 = drawn_SG.sum(1, keepdims=True).clip(min=2)
        target_G, plain_SG = pair_advantages(rewards_G, np.ones(size)), pair_advantages(rewards_G, drawn_SG)
        designs = {
            "pair": (learned_G, pair_advantages(rewards_G, drawn_SG / learned_G)),
            "uniform": (uniform_G, pair_advantages(rewards_G, drawn_SG / uniform_G)),
            "own_weight": (learned_G, plain_SG / learned_G),
            "unweighted": (learned_G, plain_SG * size * (size - 1) / (count_S1 * (count_S1 - 1))),  # RLOO on those
        }
        row = {"full/tokens": tokens_G.mean(), "full/squared_norm": target_G @ products_GG @ target_G / size**2}
        for name, (chances_G, advantages_SG) in designs.items():
            chance_S = np.where(drawn_SG, chances_G, 1 - chances_G).prod(1)
            error_SG = (advantages_SG - target_G) / size
            bias_G = (chance_S @ error_SG).round(12)  # what is left below that is rounding
            row[f"{name}/squared_bias"] = bias_G @ products_GG @ bias_G
            row[f"{name}/squared_error"] = chance_S @ (error_SG @ products_GG * error_SG).sum(1)
            if name in ("pair", "uniform"):  # the others finish what PAIR does
                row[f"{name}/tokens"] = (tokens_G - (1 - chances_G) * remaining_G).mean()
        return {f"designs/{name}": float(value) for name, value in row.items()}


def gradient_products(group: Group, scored: list[Scores]) -> np.ndarray:
    """Inner products of the responses' gradients in the output layer, times the temperature squared.

    A token's gradient there is (one-hot - probabilities) x its hidden state, so this needs no backward pass.
    """
    from scipy.sparse import coo_array

    def own(values: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([each[rollout.trainable] for rollout, each in zip(group, values, strict=True)])

    ids_TK = np.column_stack([own([r.tokens for r in group]), own([each["top_ids"] for each in scored])])
    values_TK = np.column_stack([np.ones(len(ids_TK)), -np.exp(own([each["top_logprobs"] for each in scored]))])
    places = np.repeat(np.arange(len(ids_TK)), ids_TK.shape[1])
    errors_TV = coo_array((values_TK.ravel(), (places, ids_TK.ravel()))).tocsr()
    hidden_TD, errors_VT = own([each["hidden/-1"] for each in scored]).astype(np.float64), errors_TV.T.tocsr()
    owner_T = np.repeat(np.arange(len(group)), [rollout.trainable.sum() for rollout in group])
    rows = []
    for number in range(len(group)):
        mine = np.flatnonzero(owner_T == number)
        by_token_T = ((errors_TV[mine] @ errors_VT).toarray() * (hidden_TD[mine] @ hidden_TD.T)).sum(0)
        rows.append(np.bincount(owner_T, by_token_T, len(group)))
    return np.array(rows)
