from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import Batch, accuracy
from rlvrlab.core.seams import Supervisor
from rlvrlab.methods.supervision.budget import OwnLabels, Weak
from rlvrlab.methods.supervision.majority import give_label, unlabelled

RECENT = 256  # scores that the top share is taken of: a small batch has no tenth


class Trapo(Weak, Supervisor):
    """TraPO: trusts an unlabelled problem's majority when its history of shares moves like trusted pass rates."""

    counts_votes = True
    warmup_epochs: PositiveInt = 2
    threshold: float = Field(0.4, ge=-1, le=1)
    top: float = Field(0.1, ge=0, le=1)

    _histories: dict[str, list[float]] = {}  # a rate for each time that the problem was drawn
    _trusted: dict[str, None] = {}  # a set, in a fixed order
    _recent: list[float] = []

    def fallbacks(self) -> list[Part]:
        return [OwnLabels(size=0.1)]

    def supervise(self, batch: Batch, step: Step) -> Batch:
        candidates = []
        for group in unlabelled(batch):
            votes, id = step.votes(group), group[0].problem.id
            self._histories.setdefault(id, []).append(votes.share)
            if len(self._histories[id]) > self.warmup_epochs:
                candidates.append((group, votes.label(step.number)))
        scores = self._similarities([group[0].problem.id for group, _ in candidates])
        self._recent = [*self._recent, *scores][-max(RECENT, len(scores)) :]
        bar = np.quantile(self._recent, 1 - self.top) if scores else 0
        for (group, label), score in zip(candidates, scores, strict=True):
            admitted = label.answer is not None and (score >= self.threshold or score > bar)
            give_label(group, label if admitted else None, step)
            if admitted:
                self._trusted[group[0].problem.id] = None
        step.meter.mean("trapo/similarity", scores)
        return batch

    def observe(self, batch: Batch, step: Step) -> None:
        for group in batch:
            if (rate := accuracy(group)) is not None and not group[0].problem.label.is_from_training:
                self._histories.setdefault(group[0].problem.id, []).append(rate)
                self._trusted[group[0].problem.id] = None

    def _similarities(self, ids: list[str]) -> list[float]:
        """Each history's mean cosine to the other trusted ones, z-scored over the epochs that both have."""
        scores = {}
        for length in {len(self._histories[id]) for id in ids}:
            shapes = {id: _shape(self._histories[id][:length]) for id in self._trusted}
            totals: dict[int, Any] = {}
            for shape in shapes.values():
                totals[len(shape)] = totals.get(len(shape), 0) + shape
            for id in (id for id in ids if len(self._histories[id]) == length):
                own = self._histories[id]
                total = sum(_shape(own[:size]) @ summed for size, summed in totals.items())
                itself = shapes[id] @ shapes[id] if id in shapes else 0
                scores[id] = float(total - itself) / max(len(shapes) - (id in shapes), 1)
        return [scores[id] for id in ids]

    def idle(self, fired: set[str]) -> str | None:
        if self._recent:
            return None
        return f"trapo saw no unlabelled problem {self.warmup_epochs + 1} times. Train for more epochs of the pool."

    def state_dict(self) -> dict[str, Any]:
        return {"histories": self._histories, "trusted": list(self._trusted), "recent": self._recent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._histories, self._trusted = state["histories"], dict.fromkeys(state["trusted"])
        self._recent = state["recent"]


def _shape(history: list[float]) -> np.ndarray:
    """Centred and of length 1, so that products are the cosines of z-scores. Zero if it is constant."""
    centred = np.array(history) - np.mean(history)
    return centred / np.linalg.norm(centred) if len(set(history)) > 1 else np.zeros(len(history))
