from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import PositiveFloat

from rlvrlab.core.environment import Environment
from rlvrlab.core.options import Sampling
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import ADVANTAGE, Action, Batch, Problem
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm, Phase, StoredResponses, Transform
from rlvrlab.methods.baselines.kl import REFERENCE_LOGPROB, ScoreReference

if TYPE_CHECKING:
    from torch import Tensor


class Preferences(StoredResponses):
    wanted = "chosen and rejected columns"

    def responses(self, problem: Problem, environment: Environment) -> list[tuple[list[Action], float]]:
        chosen, rejected = (_text(problem.extra.get(column)) for column in ("chosen", "rejected"))
        return [([Action(chosen)], 1.0), ([Action(rejected)], 0.0)] if chosen and rejected else []


def _text(response: Any) -> str | None:
    """A response is text, or a conversation that ends with it."""
    if isinstance(response, list) and response and isinstance(response[-1], dict):
        response = response[-1].get("content")
    return None if response is None else str(response)


class BestAndWorst(Transform):
    """Cuts each group to its best and worst rollouts, with advantages 1 and -1. Tied groups go."""

    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    def apply(self, batch: Batch, step: Step) -> Batch:
        pairs = []
        for group in batch:
            ranked = sorted((r for r in group if r.reward is not None), key=lambda rollout: rollout.reward or 0.0)
            if ranked and ranked[0].reward != ranked[-1].reward:
                pairs.append([ranked[-1], ranked[0]])
                for rollout, sign in zip(pairs[-1], (1, -1), strict=True):
                    rollout.channels[ADVANTAGE] = np.full(len(rollout), sign, np.float32)
        step.meter.add("dpo/pairs", len(pairs))
        return pairs


class PairLoss(LossTerm):
    slot = "policy loss"
    reads = frozenset({ADVANTAGE, REFERENCE_LOGPROB})
    whole_groups = True
    beta: PositiveFloat

    def denominator(self, batch: Batch, sampling: Sampling) -> float:
        return len(batch)

    def values(self, rows: Rows) -> Tensor:
        signed_T = rows.channel(ADVANTAGE) * (rows.logprobs_T - rows.channel(REFERENCE_LOGPROB))
        pairs, pair_R = np.unique(rows.groups, return_inverse=True)
        pair_T = rows.row_T.new_tensor(pair_R)[rows.row_T]
        margin_P = self.beta * signed_T.new_zeros(len(pairs)).index_add(0, pair_T, signed_T.where(rows.mask_T, 0))
        rows.meter.mean("dpo/margin", margin_P.tolist())
        return (-margin_P).logaddexp(margin_P.new_zeros(()))  # -log sigmoid


class Dpo(Method):
    """DPO: prefers the chosen response to the rejected one, by more than the starting model does."""

    beta: PositiveFloat = 0.1
    pairs: Literal["data", "rollouts"] = "data"

    def parts(self) -> list[Part]:
        source: list[Part] = [Preferences()] if self.pairs == "data" else []
        return [*source, BestAndWorst(), ScoreReference(), PairLoss(beta=self.beta)]
