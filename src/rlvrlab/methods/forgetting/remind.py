"""ReMind, and its control that reviews at random."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import islice
from math import floor
from typing import Any

from pydantic import Field, PositiveInt

from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import Batch, Problem
from rlvrlab.core.seams import Revisit, StoredResponses
from rlvrlab.methods.forgetting.outcomes import success_rates


class Review(Revisit):
    """Keeps ids and claims the pool's own problems, so that a label given in training never outlives its step."""

    slot = "schedule of reviews"

    every: PositiveInt = 5
    share: float = Field(0.1, gt=0, le=1)  # of the batch, on those steps

    def pick(self, eligible: dict[str, Problem], count: int, step: Step) -> list[str]:
        raise NotImplementedError

    def places(self, step: Step) -> int:
        """Fractions carry over. A whole place that finds no problem does not, or a late queue would flood a step."""
        number, rest = divmod(step.number, self.every)
        each = Fraction(str(self.share)) * step.prompts  # exact: ten tenths in floats fall short of one
        return 0 if rest else floor(number * each) - floor((number - 1) * each)

    def claim(self, pool: Sequence[Problem], room: int, step: Step) -> list[Problem]:
        count = min(self.places(step), room)
        eligible = {problem.id: problem for problem in pool} if count else {}
        ids = self.pick(eligible, count, step) if count else []
        step.meter.add("review/share", len(ids) / step.prompts)
        return [eligible[id] for id in ids]


class Remind(Review):
    """ReMind: queues problems that a whole group solved, and every few steps trains on the oldest again."""

    admission: float = Field(0.25, ge=0, le=1)

    _queue: dict[str, int] = {}  # oldest first, with the step at which each joined
    _in_review: list[str] = []  # from `claim` to the step's first `observe`

    def objection(self, other: Part) -> str | None:
        return "stored responses do not show what the policy solves" if isinstance(other, StoredResponses) else None

    def pick(self, eligible: dict[str, Problem], count: int, step: Step) -> list[str]:
        self._in_review = list(islice((id for id in self._queue if id in eligible), count))
        step.meter.mean("remind/waited_steps", [step.number - self._queue[id] for id in self._in_review])
        return self._in_review

    def observe(self, batch: Batch, step: Step) -> None:
        rates = success_rates(batch)
        solved = [id for id, rate in rates.items() if rate == 1 and id not in self._queue]
        admitted = [id for id in solved if step.rng(self).random() < self.admission]
        again = [id for id in self._in_review if rates.get(id) != 1]  # one without a verdict has shown nothing yet
        for id in self._in_review:
            del self._queue[id]
        self._queue |= dict.fromkeys(admitted + again, step.number)

        step.meter.add("remind/admitted", len(admitted))
        step.meter.add("remind/retired", len(self._in_review) - len(again))
        step.meter.add("remind/requeued", len(again))
        # A sum over the step's batches, so a refill adds only what it changed.
        step.meter.add("remind/queue", len(admitted) if step.sampled else len(self._queue))
        self._in_review = []

    def idle(self, fired: set[str]) -> str | None:
        if "review/share" in fired or not self.admission:
            return None
        if self._queue:
            return "remind queued problems, and no review came due. Train longer, lower its every, or raise its share."
        return "remind queued no problem: that takes a group whose verdicts are all right. Add easier problems."

    def state_dict(self) -> dict[str, Any]:
        return {"queue": self._queue}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._queue = state["queue"]


class RandomReview(Review):
    """ReMind's control: gives the same places to problems drawn at random from all those trained on before."""

    _seen: dict[str, None] = {}  # a set, in a fixed order

    def pick(self, eligible: dict[str, Problem], count: int, step: Step) -> list[str]:
        seen = [id for id in self._seen if id in eligible]
        return [seen[place] for place in step.rng(self).permutation(len(seen))[:count]]

    def observe(self, batch: Batch, step: Step) -> None:
        self._seen |= dict.fromkeys(success_rates(batch))

    def idle(self, fired: set[str]) -> str | None:
        why = "no review came due. Train longer, lower its every, or raise its share."
        return None if "review/share" in fired else f"random_review: {why}"

    def state_dict(self) -> dict[str, Any]:
        return {"seen": list(self._seen)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seen = dict.fromkeys(state["seen"])
