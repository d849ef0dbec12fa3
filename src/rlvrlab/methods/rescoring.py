"""Comparing two readings of the same tokens, by other models or under other contexts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Rollout, TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY, Scores, Want

IDS = "ids"


@dataclass(frozen=True)
class Reading:
    """One role's view of some rollouts' tokens, at the sampling temperature."""

    rollouts: Sequence[Rollout]
    contexts: Sequence[TokenIds] | None = None  # else their own
    role: str = "policy"

    def score(self, context: Context, want: Want = LOGPROBS_ONLY) -> list[Scores]:
        if not self.rollouts:
            return []
        return context.models[self.role].score(self.rollouts, self.contexts, want, context.sampling.temperature)

    def at(self, ids: Sequence[np.ndarray], context: Context) -> list[np.ndarray]:
        """For each rollout, the log-probabilities of its ids, (T, K)."""
        asked = [replace(rollout, channels={IDS: ids_TK}) for rollout, ids_TK in zip(self.rollouts, ids, strict=True)]
        scored = replace(self, rollouts=asked).score(context, Want(at=frozenset({IDS})))
        return [scores[f"at/{IDS}"] for scores in scored]


def at_top_k(first: Reading, second: Reading, k: int, context: Context) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each rollout, both readings' log-probabilities, (T, K), of the first's K likeliest tokens."""
    tops = first.score(context, Want(top_k=k))
    others = second.at([top["top_ids"] for top in tops], context)
    return [(top["top_logprobs"], other_TK) for top, other_TK in zip(tops, others, strict=True)]
