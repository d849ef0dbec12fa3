"""How many reviews a lost problem needs, when they begin after different delays."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rlvrlab.core.parts import Step
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Revisit
from rlvrlab.methods.forgetting.probe import Probe
from rlvrlab.methods.forgetting.remind import Review


@dataclass
class Case:
    delay: int
    due: int  # the step after which its reviews begin
    reviews: int = 0
    regained: bool = False
    is_open: bool = True


def mean_reviews(cases: Sequence[Case], limit: int) -> float | None:
    """The mean of min(reviews needed, limit), by Kaplan-Meier. None if the cases were not followed far enough."""
    from scipy.stats import CensoredData, ecdf

    counts = [case.reviews for case in cases]
    curve = ecdf(CensoredData.right_censored(counts, [not case.regained for case in cases])).sf
    still_lost = curve.evaluate(range(limit))
    return None if max(counts) < limit - 1 and still_lost[-1] > 0 else float(still_lost.sum())


class RepairWindow(Probe, Revisit):
    """Reviews lost problems after delays given at random, and counts the reviews that they need. It changes training.

    Each change of state takes two independent looks, and a loss must fall well short of mastery, so that sampling
    noise seldom makes a case. A problem is a case only once.
    """

    slot = Review.slot  # another review would cut the delays short
    reads_progress = True  # it reports at the last step

    delays: list[NonNegativeInt] = Field([0, 10, 30], min_length=1)  # in steps
    lost_below: float = Field(0.5, gt=0, le=1)
    patience: PositiveInt = 10  # reviews of one problem
    share: float = Field(0.25, gt=0, le=1)  # of a batch, at most

    _mastered: set[str] = set()
    _cases: dict[str, Case] = {}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.lost_below > self.mastery:
            raise ValueError("a problem could be both lost and mastered. Set lost_below to mastery or less.")
        if len(set(self.delays)) < len(self.delays):
            raise ValueError("delays lists a delay twice. Keep one.")
        return self

    def claim(self, pool: Sequence[Problem], room: int, step: Step) -> list[Problem]:
        """A case that finds no place ends as censored: waiting would give it a longer delay than it is filed under."""
        due = {id: case for id, case in self._cases.items() if case.is_open and case.due < step.number}
        waiting = [problem for problem in pool if problem.id in due] if due else []
        waiting = [waiting[place] for place in step.rng(self).permutation(len(waiting))]
        waiting.sort(key=lambda problem: -due[problem.id].reviews)  # those under way keep their places
        claimed = waiting[: min(room, max(1, int(self.share * step.prompts)))]
        for problem in claimed:
            due.pop(problem.id).reviews += 1
        for case in due.values():
            case.is_open = False
        step.meter.add("review/share", len(claimed) / step.prompts)
        step.meter.add("repair_window/crowded_out", len(due))
        return claimed

    def watch(self, pool: Sequence[Problem], step: Step) -> None:
        probed = self.probed(pool)
        due = [p for p in probed if (case := self._cases.get(p.id)) and case.is_open and case.due <= step.number]
        regained = self._twice(due, self._is_mastery, "regained", step)
        for problem in due:
            case = self._cases[problem.id]
            case.regained = problem in regained
            case.is_open = not case.regained and case.reviews < self.patience
        if step.number % self.every == 0:
            self._find_cases([problem for problem in probed if problem.id not in self._cases], step)
        if step.progress >= 1:
            self._report(step)

    def _is_mastery(self, rate: float) -> bool:
        return rate >= self.mastery

    def _twice(self, problems: list[Problem], holds: Callable[[float], bool], name: str, step: Step) -> list[Problem]:
        """The problems whose success rate `holds` in one look, and then in another."""
        for look in ("first", "again"):
            rates = self.look(problems, f"{name} {look}", step)
            problems = [problem for problem in problems if problem.id in rates and holds(rates[problem.id])]
        return problems

    def _find_cases(self, problems: list[Problem], step: Step) -> None:
        known, others = ([p for p in problems if (p.id in self._mastered) == flag] for flag in (True, False))
        lost = self._twice(known, lambda rate: rate < self.lost_below, "lost", step)
        self._mastered |= {problem.id for problem in self._twice(others, self._is_mastery, "mastered", step)}
        for place in step.rng(self).permutation(len(lost)):
            # In turn, so that the delays share each step's losses evenly.
            delay = self.delays[(step.seed + len(self._cases)) % len(self.delays)]
            self._cases[lost[place].id] = Case(delay, step.number + delay)
        if step.number:
            step.meter.add("repair_window/lost", len(lost))

    def _report(self, step: Step) -> None:
        """At the last step alone, so that each metric's mean over a run is its final value."""
        for delay in self.delays:
            name = f"repair_window/delay_{delay}"
            cases = [case for case in self._cases.values() if case.delay == delay and case.due <= step.number]
            step.meter.add(f"{name}/regained", sum(case.regained for case in cases))
            step.meter.add(f"{name}/unaided", sum(case.regained and not case.reviews for case in cases))
            step.meter.add(f"{name}/censored", sum(not case.regained for case in cases))
            if cases and (reviews := mean_reviews(cases, self.patience)) is not None:
                step.meter.add(f"{name}/reviews", reviews)

    def idle(self, fired: set[str]) -> str | None:
        why = "none was mastered, then lost, and then outlasted its delay. Probe more problems, or train longer."
        return None if "review/share" in fired else f"repair_window reviewed no problem: {why}"

    def state_dict(self) -> dict[str, Any]:
        return {"mastered": sorted(self._mastered), "cases": {id: list(astuple(c)) for id, c in self._cases.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mastered = set(state["mastered"])
        self._cases = {id: Case(*fields) for id, fields in state["cases"].items()}
