from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.parts import Step
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Curriculum
from rlvrlab.methods.baselines.on_policy import ShuffledEpochs

Value = str | bool | int | float
MOST_SUGGESTED = 20


class Phases(Curriculum):
    """Trains on the values of a column one after another, each for an equal share of the run."""

    reads_progress = True

    column: str
    values: list[Value | Annotated[list[Value], Field(min_length=1)]] = Field(min_length=1)  # a list mixes values

    _pool: Sequence[Problem] = ()
    _members: dict[str, list[Problem]] = {}  # by the phase's key
    _epochs: dict[str, ShuffledEpochs] = {}  # likewise, so that a phase that returns goes on where it stopped

    @property
    def columns(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.column})

    @property
    def phases(self) -> list[list[str]]:
        """As text, since a CSV file's 1 is YAML's 1."""
        return [sorted(map(str, entry if isinstance(entry, list) else [entry])) for entry in self.values]

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        found = {str(problem.extra[self.column]) for problem in problems if self.column in problem.extra}
        if not found:
            names = {name for problem in problems[:1] for name in problem.extra}
            return f"phases reads the column '{self.column}', and there is none. {suggest(self.column, names)}"
        for value in (value for phase in self.phases for value in phase if value not in found):
            fix = suggest(value, found) if len(found) <= MOST_SUGGESTED else "Correct its values."
            return f"phases finds no problem whose {self.column} is '{value}'. {fix}"
        return None

    def choose(self, pool: Sequence[Problem], count: int, step: Step) -> list[Problem]:
        if pool is not self._pool:
            self._divide(pool)
        number = min(int(round(step.progress * len(self.values), 9)), len(self.values) - 1)
        step.meter.mean("phases/phase", number + 1)
        key = str(self.phases[number])
        return self._epochs.setdefault(key, ShuffledEpochs()).choose(self._members[key], count, step)

    def _divide(self, pool: Sequence[Problem]) -> None:
        self._pool, self._members = pool, {}
        given = [(str(problem.extra[self.column]), problem) for problem in pool if self.column in problem.extra]
        for phase in self.phases:
            self._members[str(phase)] = [problem for value, problem in given if value in phase]
            if not self._members[str(phase)]:
                raise UserError(
                    f"phases: the arm's other methods left no problem whose {self.column} is {' or '.join(phase)}. "
                    "Let them keep more, or remove that phase."
                )

    def idle(self, fired: set[str]) -> str | None:
        for phase in (phase for phase in self.phases if str(phase) not in self._epochs):
            return f"phases had no step for {' or '.join(phase)}. Train longer, or list fewer values."
        return None

    def state_dict(self) -> dict[str, Any]:
        return {key: epochs.state_dict() for key, epochs in self._epochs.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epochs = {key: ShuffledEpochs() for key in state}
        for key, epochs in self._epochs.items():
            epochs.load_state_dict(state[key])
