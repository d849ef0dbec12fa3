"""The policy and a junior model writing one response, under any rule for whose turn it is."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Protocol

import numpy as np
from pydantic import field_validator

from rlvrlab.core.episodes import advance, paused
from rlvrlab.core.parts import Context, Part
from rlvrlab.core.records import Author, Rollout
from rlvrlab.core.service import Model, Steering


class WithJunior(Part):
    junior: str = "reference"  # a role whose model has the policy's tokenizer

    @field_validator("junior")
    @classmethod
    def _is_frozen(cls, role: str) -> str:
        if role == "policy":
            raise ValueError("the junior is frozen, and the policy is not. Name reference, or a key of roles.")
        return role

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.junior})


class Rota(Protocol):
    """Says who writes one rollout's next token."""

    is_seniors_turn: bool

    def read(self, text: str) -> None:
        """Sees the text of each token once, whoever wrote it."""


def token_texts(model: Model) -> Callable[[int], str]:
    """What a token adds in the middle of a text. Decoded alone, a SentencePiece token would lose its space."""
    lead = model.encode_text("a")
    start = len(model.decode(lead))
    return cache(lambda token: model.decode((*lead, token))[start:])


def write_together(rotas: Mapping[Rollout, Rota], junior: str, context: Context) -> None:
    """A model pauses only when the author changes, and reads its partner's tokens once, when it next writes."""
    text_of = token_texts(context.models["policy"])

    def until_handoff(rollout: Rollout) -> Steering:
        rota, was_seniors = rotas[rollout], rotas[rollout].is_seniors_turn

        def pause(tokens: list[int]) -> bool:
            rota.read(text_of(tokens[-1]))
            return rota.is_seniors_turn != was_seniors

        return Steering(pause=pause)

    with context.models["policy"].remembering(), context.models[junior].remembering():
        while paused(rotas):
            for role, is_senior in (("policy", True), (junior, False)):
                due = [rollout for rollout, rota in rotas.items() if rota.is_seniors_turn == is_senior]
                advance(due, context, until_handoff, role)


def by_senior(rollout: Rollout) -> np.ndarray:
    """For each token that a model wrote, whether the policy did."""
    return np.asarray(rollout.authors[rollout.authors != Author.ENVIRONMENT] == Author.POLICY)


def handoffs(rollout: Rollout) -> int:
    return int(np.diff(by_senior(rollout)).sum())
