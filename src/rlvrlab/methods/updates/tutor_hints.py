"""Hints for a teacher's eyes, which must not state the answer."""

import re
from collections.abc import Sequence

from pydantic import PositiveInt

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.grading import grade
from rlvrlab.core.parts import Context, Table
from rlvrlab.core.records import Batch, Problem, accuracy
from rlvrlab.core.seams import Grader, Measure, Precompute
from rlvrlab.methods.asking import written
from rlvrlab.methods.hints import HintTemplate, with_hint

TEMPLATE = "\n\nHint: {hint}"
INSTRUCTION = (
    "\n\nThe answer to this problem is {answer}. Write a short hint for a student: which parts of any image to "
    "look at, and the steps to take. Do not state the answer, or the last step's result. Reply with the hint alone."
)
NUMBER = r"-?\\[dt]?frac\{[^{}]*\}\{[^{}]*\}|(?<![\w.])-?\d[\d,]*(?:[./]\d+)?%?"
WORDS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
NUMBER_WORDS = dict(enumerate(f"{WORDS} seventeen eighteen nineteen twenty".split()))


def states_answer(hint: str, answer: str, context: Context) -> bool:
    """Errs towards yes: a 3 that names a row counts, if the answer is 3."""
    flags = re.IGNORECASE if len(answer) > 1 else re.NOFLAG  # the choice A is not the word a
    spelt = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", answer)))
    if re.search(rf"(?<!\w){spelt}(?!\w)", hint, flags):
        return True
    words = set(re.findall(r"[a-z]+", hint.lower()))
    numbers = [number.rstrip(",") for number in re.findall(NUMBER, hint)]
    numbers += [str(number) for number, word in NUMBER_WORDS.items() if word in words]
    return any(n == answer or (context.voter and context.voter.same(answer, n)) for n in numbers)


def usable(hint: object, problem: Problem, context: Context) -> str:
    """Empty if there is none, or if it gives the answer away."""
    text = "" if hint is None else " ".join(map(str, hint)) if isinstance(hint, list) else str(hint).strip()
    return "" if problem.answer and states_answer(text, problem.answer, context) else text


def _lacks_column(column: str, problems: Sequence[Problem], fix: str) -> str | None:
    has_some = any(problem.extra.get(column) for problem in problems)
    return None if has_some else f"no problem has a hint in the column {column}. {fix}"


class Hints(Precompute):
    name = "hints"
    column: str

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        return _lacks_column(self.column, problems, "Set ptd_po's column, or its writer to a role that writes hints.")

    def proposed(self, problems: list[Problem], context: Context) -> dict[str, object]:
        return {problem.id: problem.extra.get(self.column) for problem in problems}

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        proposed, table = self.proposed(problems, context), {}
        for problem in problems:
            text = usable(proposed[problem.id], problem, context)
            table[problem.id] = {"text": text, "usable": bool(text), "leaked": bool(proposed[problem.id]) and not text}
        return table


class WrittenHints(Hints):
    """A model writes those that the data lacks, seeing the problem, its images and its answer."""

    writer: str
    max_new_tokens: PositiveInt

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.writer})

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        return None

    def proposed(self, problems: list[Problem], context: Context) -> dict[str, object]:
        hints = super().proposed(problems, context)
        asked = [
            problem.followed_by(INSTRUCTION.replace("{answer}", problem.answer))
            for problem in problems
            if problem.answer and not hints[problem.id]
        ]
        return hints | written(self.writer, asked, self.max_new_tokens, context, "hint")


class HintGain(Measure):
    """Accuracy with each problem's hint, and its rise over accuracy without. For the base model: do hints help?"""

    column: str = "hint"
    template: HintTemplate = TEMPLATE

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        return _lacks_column(self.column, problems, "Set hint_gain's column, or remove that measure.")

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        hints = [usable(group[0].problem.extra.get(self.column), group[0].problem, context) for group in batch]
        places = [place for place, hint in enumerate(hints) if hint]
        problems = [with_hint(batch[place][0].problem, hints[place], self.template) for place in places]
        hinted = sample_groups(problems, len(batch[0]), context)
        grade(hinted, context.rewards, context)
        rows: list[dict[str, float]] = [{} for _ in batch]
        for place, group in zip(places, hinted, strict=True):
            if (helped := accuracy(group)) is not None and (alone := accuracy(batch[place])) is not None:
                rows[place] = {"hinted_accuracy": helped, "hint_gain": helped - alone}
        return rows
