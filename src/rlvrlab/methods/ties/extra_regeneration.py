"""Trying a hard problem again, from the opening that the policy was surest of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from rlvrlab.core.options import Options
from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import (
    CORRECTION_CAP,
    ENTROPY,
    Author,
    Batch,
    Group,
    Problem,
    Rollout,
    accuracy,
    ended,
    flatten,
)
from rlvrlab.core.seams import Revisit, Reward, StoredResponses, Supervisor
from rlvrlab.core.service import Want
from rlvrlab.methods.exploration.tandem_writing import token_texts
from rlvrlab.methods.reference.think_modes import ForcedModes
from rlvrlab.methods.ties.shelf import STORED, Arrays, Shelf, cosines

MOST_CUTS = 15  # of one response
LEAST_LEFT = 2  # tokens of a turn after a cut: more than its end token
MOST_STORED = 128  # prefixes of one problem
MOST_QUEUED = 512
SMOOTHING = 0.1  # the temperature on cosines


def smoothed(entropies_P: np.ndarray, vectors_PD: np.ndarray) -> np.ndarray:
    """Each prefix's entropy, averaged with those of the prefixes that mean much the same."""
    weights_PP = np.exp(cosines(vectors_PD, vectors_PD) / SMOOTHING)
    return np.asarray(weights_PP @ entropies_P / weights_PP.sum(1))


class Regeneration(Options):
    regenerate: NonNegativeInt = 16  # the most places that it takes in a step
    warmup_steps: NonNegativeInt = 30
    boundary: str = "\n"  # a prefix ends in a token that completes this text. If it is empty, in any token
    spacing: PositiveInt = 32  # the fewest tokens between cuts
    memory_mb: PositiveFloat = 256  # for the prefixes, and as much again for novelty's histories


class Regenerate(Regeneration, Revisit):
    roles = frozenset({"embedder"})

    # A problem's prefixes, oldest first: `starts` and `lengths` place each in `tokens`, which nested ones share.
    _shelf: Shelf = PrivateAttr(default_factory=Shelf)
    _queue: list[tuple[str, np.ndarray]] = []  # a problem's id, and a prefix

    def claim(self, pool: Sequence[Problem], room: int, step: Step) -> list[Problem]:
        """Problems come from the pool as it is now, so that a label of an earlier step is never carried along."""
        waiting = {id for id, _ in self._queue}
        eligible = {problem.id: problem for problem in pool if problem.id in waiting} if waiting else {}
        queue = [(id, prefix) for id, prefix in self._queue if id in eligible]
        count = min(self.regenerate, room, ceil(step.prompts / 2))  # a small batch keeps some ordinary problems
        self._queue = queue[count:]
        step.meter.add("extra/regenerated_groups", len(queue[:count]))
        return [replace(eligible[id], prefix=tuple(prefix.tolist())) for id, prefix in queue[:count]]

    def observe(self, batch: Batch, step: Step) -> None:
        """A regenerated group is never cut again, or a hopeless problem would hold its place for ever."""
        hard: Batch = []
        for group in ended(batch):
            if (passed := accuracy(group)) is None:
                continue
            if prefix := group[0].problem.prefix:
                step.meter.mean("extra/regenerated_accuracy", passed)
                step.meter.mean("extra/regenerated_mixed_share", 0 < passed < 1)
                step.meter.mean("extra/prefix_tokens", len(prefix))
            elif step.number > self.warmup_steps and passed < 1 and passed <= 1 / step.group_size:
                hard.append(group)
        step.meter.add("extra/hard_groups", len(hard))
        if hard:
            self._queue = [*self._queue, *self._best_prefixes(hard, step)][-MOST_QUEUED:]

    def _best_prefixes(self, hard: Batch, step: Step) -> list[tuple[str, np.ndarray]]:
        policy, entropies = step.models["policy"], _entropies(flatten(hard), step)
        text_of = token_texts(policy)
        surest = [min(group, key=lambda r: entropies[r][r.authors != Author.ENVIRONMENT].mean()) for group in hard]
        cuts = {rollout: ends for rollout in surest if (ends := self.cuts(rollout, text_of))}
        vectors = iter(step.models.embed([policy.decode(r.tokens[:end].tolist()) for r in cuts for end in cuts[r]]))
        best = []
        for rollout, ends in cuts.items():
            new: Arrays = {
                "tokens": rollout.tokens[: ends[-1]].astype(np.int32),
                "starts": np.zeros(len(ends), np.int64),
                "lengths": np.array(ends),
                "entropies": np.array([entropies[rollout][:end].mean() for end in ends]),
                "vectors": np.array([next(vectors) for _ in ends], STORED),
            }
            id = rollout.problem.id
            known = _latest(self._shelf.entries[id], new) if id in self._shelf.entries else new
            step.meter.mean("extra/no_room_share", not self._shelf.put(id, known, self.memory_mb))
            place = smoothed(known["entropies"], known["vectors"]).argmin()
            best.append((id, known["tokens"][known["starts"][place] :][: known["lengths"][place]].copy()))
        return best

    def cuts(self, rollout: Rollout, text_of: Callable[[int], str]) -> list[int]:
        """The lengths of its prefixes. Each lies in the first turn."""
        turn = rollout.tokens[: rollout.exchanges[0].start if rollout.exchanges else None]
        ends, text = [0], ""
        for end, token in enumerate(turn[:-LEAST_LEFT].tolist(), 1):
            text = text[max(0, len(text) - len(self.boundary) + 1) :] + text_of(token)  # it may span tokens
            if self.boundary in text and end - ends[-1] >= self.spacing:
                ends.append(end)
        return ends[1 : 1 + MOST_CUTS]

    def objection(self, other: Part) -> str | None:
        if isinstance(other, StoredResponses):
            cause = "stored responses cannot go on from a prefix"
        elif isinstance(other, ForcedModes):
            cause = "both decide how a response opens"
        elif isinstance(other, Supervisor | Reward) and other.counts_votes:
            cause = "responses that share a prefix are not independent votes"
        else:
            return None
        return f"{cause}, unless extra has regenerate: 0"

    def unfit_for(self, train: Mapping[str, Any]) -> str | None:
        if self.spacing + LEAST_LEFT <= train["max_new_tokens"]:
            return None
        return (
            f"extra's shortest prefix, of {self.spacing} tokens, leaves no room to go on. "
            "Lower spacing, raise train.max_new_tokens, or set regenerate: 0."
        )

    def idle(self, fired: set[str]) -> str | None:
        if "extra/regenerated_groups" in fired:
            return None
        if "extra/hard_groups" in fired:
            return (
                "extra found no prefix to regenerate from. Lower spacing, or set boundary to text that responses have."
            )
        return (
            f"extra regenerated nothing: after step {self.warmup_steps}, no group was judged all or nearly all wrong. "
            "Lower warmup_steps, or use harder problems."
        )

    def state_dict(self) -> dict[str, Any]:
        return {"prefixes": dict(self._shelf.entries), "queue": self._queue}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shelf, self._queue = Shelf(dict(state["prefixes"])), state["queue"]


def _entropies(rollouts: Group, step: Step) -> dict[Rollout, np.ndarray]:
    """Scores what the sampler gave none for. Declaring that it reads them would take all sampling away from vLLM."""
    # Where vLLM finished what another engine began, the channel is there, with zeros for vLLM's tokens.
    lacking = [r for r in rollouts if ENTROPY not in r.channels or CORRECTION_CAP in r.channels]
    scored = (
        step.models["policy"].score(lacking, None, Want(entropy=True), step.sampling.temperature) if lacking else []
    )
    given = {rollout: rollout.channels[ENTROPY] for rollout in rollouts if ENTROPY in rollout.channels}
    return given | {rollout: scores[ENTROPY] for rollout, scores in zip(lacking, scored, strict=True)}


def _latest(old: Arrays, new: Arrays) -> Arrays:
    new = new | {"starts": new["starts"] + len(old["tokens"])}
    kept = {name: np.concatenate([old[name], new[name]])[-MOST_STORED:] for name in new if name != "tokens"}
    first = kept["starts"][0]
    return kept | {"starts": kept["starts"] - first, "tokens": np.concatenate([old["tokens"], new["tokens"]])[first:]}
