"""A bonus for right answers that are unlike a prompt's other responses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt, PrivateAttr

from rlvrlab.core.parts import Step
from rlvrlab.core.records import ADVANTAGE, Batch, Group, flatten
from rlvrlab.core.seams import Phase, Transform
from rlvrlab.methods.ties.shelf import STORED, Shelf, cosines


def novelty(group_GD: np.ndarray, history_HD: np.ndarray) -> np.ndarray:
    """One minus each response's highest cosine to the history and its siblings. A duplicate's is exactly 0."""
    cosines_GN = cosines(group_GD, np.concatenate([group_GD, history_HD]))
    np.fill_diagonal(cosines_GN, -1)
    return np.asarray((1 - cosines_GN.max(1)).round(9).clip(min=0))


class NoveltyBonus(Transform):
    phase = Phase.BONUS
    reads = frozenset({ADVANTAGE})
    roles = frozenset({"embedder"})

    bonus: PositiveFloat
    history: PositiveInt
    memory_mb: PositiveFloat

    _shelf: Shelf = PrivateAttr(default_factory=Shelf)

    def apply(self, batch: Batch, step: Step) -> Batch:
        # A response that was sampled under a hint owes its novelty to the hint.
        own = ([r for r in group if ADVANTAGE in r.channels and r.context == r.sampling_context] for group in batch)
        if not (groups := list(filter(None, own))):
            return batch
        vectors_ND = step.models.embed([rollout.transcript for rollout in flatten(groups)]).astype(STORED)
        embedded = list(zip(groups, np.split(vectors_ND, np.cumsum(list(map(len, groups)))[:-1]), strict=True))
        for group, vectors_GD in embedded:
            self._reward(group, vectors_GD, step)
        for group, vectors_GD in embedded:  # only now, so that a prompt's two groups in one step see one history
            self._remember(group[0].problem.id, vectors_GD, step)
        return batch

    def _past(self, id: str, like_GD: np.ndarray) -> np.ndarray:
        """Oldest first. It has its full size from the start, with zeros for rows, so that it never outgrows a shelf."""
        entry = self._shelf.entries.get(id)
        return entry["vectors"] if entry else np.zeros((self.history, like_GD.shape[1]), STORED)

    def _reward(self, group: Group, vectors_GD: np.ndarray, step: Step) -> None:
        past_HD = self._past(group[0].problem.id, vectors_GD)
        past_HD = past_HD[past_HD.any(1)]
        is_ready = len(past_HD) >= step.group_size
        is_right_G = np.array([bool(rollout.correct) for rollout in group])
        novelty_G = novelty(vectors_GD, past_HD) * is_right_G if is_ready else np.zeros(len(group))
        for rollout, novel in zip(group, novelty_G, strict=True):
            rollout.channels[ADVANTAGE] = rollout.channels[ADVANTAGE] + np.float32(self.bonus * novel)
        step.meter.mean("extra/history_ready_share", is_ready)
        step.meter.mean("extra/bonus_share", novelty_G > 0)
        step.meter.mean("extra/novelty", novelty_G[is_right_G] if is_ready else ())

    def _remember(self, id: str, vectors_GD: np.ndarray, step: Step) -> None:
        latest_HD = np.concatenate([self._past(id, vectors_GD), vectors_GD])[-self.history :]
        step.meter.mean("extra/no_room_share", not self._shelf.put(id, {"vectors": latest_HD}, self.memory_mb))

    def unfit_for(self, train: Mapping[str, Any]) -> str | None:
        if self.history >= train["group_size"]:
            return None
        return "extra's novelty waits until a prompt's history holds a whole group. Raise history to train.group_size."

    def idle(self, fired: set[str]) -> str | None:
        if "extra/bonus_share" in fired:
            return None
        if "extra/history_ready_share" in fired:
            return "extra gave no bonus: no response was both new and judged right. Check that a reward gives verdicts."
        return "extra gave no bonus: no prompt with a history came back. Train for over an epoch, or raise memory_mb."

    def state_dict(self) -> dict[str, Any]:
        return {"histories": dict(self._shelf.entries)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shelf = Shelf(dict(state["histories"]))
