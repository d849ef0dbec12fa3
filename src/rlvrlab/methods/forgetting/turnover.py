from collections.abc import Sequence
from typing import Any

from rlvrlab.core.parts import Step
from rlvrlab.core.records import Problem
from rlvrlab.methods.forgetting.probe import Probe


class Turnover(Probe):
    """Counts the problems that training comes to master and those that it loses. It changes no update."""

    _mastered: set[str] = set()
    _ever: set[str] = set()
    _compared: bool = False

    def watch(self, pool: Sequence[Problem], step: Step) -> None:
        if step.number % self.every:
            return
        rates, before = self.look(self.probed(pool), "first", step), self._mastered
        # A problem that could not be judged this time stays as it was.
        now = {id for id, rate in rates.items() if rate >= self.mastery} | (before - rates.keys())
        step.meter.add("turnover/mastered", len(now))
        if step.number:  # all on the same steps, so that their means can be compared
            again = self.look(self.probed(pool), "again", step)
            flips = sum((rate >= self.mastery) != (id in now) for id, rate in again.items() if id in rates)
            step.meter.add("turnover/acquired", len(now - before))
            step.meter.add("turnover/lost", len(before - now))
            step.meter.add("turnover/noise", flips / 2)  # either look could have come first
            step.meter.mean("turnover/retention", [id in now for id in self._ever])
            self._compared = True
        self._mastered, self._ever = now, self._ever | now

    def idle(self, fired: set[str]) -> str | None:
        if not self._compared:
            return f"turnover compares every {self.every} steps, and the run was shorter. Lower its every."
        return None if self._ever else "turnover saw no problem mastered, so none could be lost. Lower its mastery."

    def state_dict(self) -> dict[str, Any]:
        return {"mastered": sorted(self._mastered), "ever": sorted(self._ever), "compared": self._compared}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mastered, self._ever, self._compared = set(state["mastered"]), set(state["ever"]), state["compared"]
