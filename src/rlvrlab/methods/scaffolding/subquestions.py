"""Each problem's ordered sub-questions and their answers: from a column, or written by a model."""

import ast
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import PositiveInt

from rlvrlab.core.errors import UserError
from rlvrlab.core.parts import Context, Table
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Grader, Precompute
from rlvrlab.methods.asking import written
from rlvrlab.methods.updates.tutor_hints import states_answer

Pair = tuple[str, str]  # a sub-question and its answer

SHAPE = 'Give a list such as [{"question": "What is 3 x 4?", "answer": "12"}], or leave the cell empty.'
KEYS = {"question": ("question", "subquestion", "q"), "answer": ("answer", "subanswer", "a")}
EXAMPLE = {"How many eggs do the full trays hold?": "72", "How many eggs are broken?": "9"}
INSTRUCTION = (
    "\n\nBreak this problem into two to five sub-questions that lead to its solution, in order. Each has one short "
    "result, such as a number or an expression. No sub-question may state a result, its own or another's. "
    "For another problem, a good reply was:\n"
    + json.dumps([{"question": question, "answer": answer} for question, answer in EXAMPLE.items()])
    + "\n\nReply with such a JSON list for this problem, and nothing else."
)
LONGEST_WRITTEN_ANSWER = 40  # characters: no response would match a sentence
MANGLED_LATEX = re.compile(r"[\a\b\f\v]|\t(imes|ext|heta|frac)|\r(ight|ho)")  # as \frac or \times is, once unescaped


def pairs_in(cell: Any) -> list[Pair]:
    """Raises ValueError, saying what is wrong."""
    if isinstance(cell, str) and cell.strip():
        cell = _parsed(cell)
    if _is_blank(cell):
        return []
    if isinstance(cell, dict):
        questions, answers = (_field(cell, name) for name in KEYS)
        if isinstance(questions, list) and isinstance(answers, list):  # as a hub data set keeps a list of records
            if len(questions) != len(answers):
                raise ValueError(f"it has {len(questions)} questions and {len(answers)} answers")
            cell = list(zip(questions, answers, strict=True))
        else:
            cell = list(cell.items()) if questions is None and answers is None else [cell]
    if not isinstance(cell, list | tuple):
        raise ValueError(f"it is {cell!r:.40}, and not a list")
    return [_pair(item, number) for number, item in enumerate(cell, 1)]


def _parsed(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):  # pandas writes a list into a CSV cell as Python
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(text.strip())
    raise ValueError(f"it is the text {text!r:.40}, which is not JSON")


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()


def _field(record: dict[Any, Any], name: str) -> Any:
    by_key = {re.sub(r"[-_ ]", "", str(key).lower()).removesuffix("s"): value for key, value in record.items()}
    return next((by_key[key] for key in KEYS[name] if key in by_key), None)


def _pair(item: Any, number: int) -> Pair:
    values = [_field(item, name) for name in KEYS] if isinstance(item, dict) else item
    if not isinstance(values, list | tuple) or len(values) != 2:
        raise ValueError(f"item {number} is {item!r:.40}, and not a question with its answer")
    for name, value in zip(KEYS, values, strict=True):
        if _is_blank(value):
            raise ValueError(f"item {number} has no {name}")
        if isinstance(value, dict | list):
            raise ValueError(f"the {name} of item {number} is {value!r:.40}, and not text or a number")
        if MANGLED_LATEX.search(str(value)):
            raise ValueError(f"the {name} of item {number} has a backslash that was read as an escape, so double it")
    return str(values[0]).strip(), str(values[1]).strip()


def pairs_written(reply: str, problem: Problem, context: Context) -> list[Pair]:
    """Empty unless the reply is well formed, and its questions state no result that the problem does not."""
    listed = reply[reply.find("[") : reply.rfind("]") + 1]
    # Models leave LaTeX's backslashes single, and JSON would read \frac as a form feed.
    listed = re.sub(r'\\(["\\/]|u[0-9a-fA-F]{4}|n(?![a-z]))?', lambda found: found[0] if found[1] else r"\\", listed)
    try:
        pairs = pairs_in(listed)
    except ValueError:
        return []
    questions, answers = "\n".join(question for question, _ in pairs), [answer for _, answer in pairs]
    if any(len(answer) > LONGEST_WRITTEN_ANSWER or question in EXAMPLE for question, answer in pairs):
        return []
    results = filter(None, (*answers, problem.answer))
    leaks = (states_answer(questions, r, context) and not states_answer(problem.text, r, context) for r in results)
    return [] if any(leaks) else pairs


def is_trusted(problem: Problem) -> bool:
    """Sub-answers are labels too, so a problem whose own label is withheld or voted may not have them."""
    return not (problem.is_unlabelled or problem.label.is_weak)


def pairs_of(problem: Problem, context: Context) -> list[Pair]:
    stored = json.loads(context.tables[Subquestions.name][problem.id]["pairs"]) if is_trusted(problem) else []
    return [(question, answer) for question, answer in stored]


class Subquestions(Precompute):
    """Declares no `columns`, so that withholding a label withholds these too."""

    name = "subquestions"
    column: str
    writer: str | None
    writer_tokens: PositiveInt

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.writer} if self.writer else ())

    def lacks(self, problems: Sequence[Problem]) -> str | None:
        has_some = False
        for problem in problems:
            try:
                has_some |= bool(pairs_in(problem.extra.get(self.column)))
            except ValueError as error:
                return f"cannot read the column {self.column} of {problem.text[:40]!r}: {error}. {SHAPE}"
        if has_some or self.writer:
            return None
        others = sorted({name for problem in problems for name in problem.extra} - {self.column})
        return (
            f"no problem has sub-questions in the column {self.column}. Other columns: {', '.join(others) or 'none'}. "
            "Set scope_rl's column, or its writer to a role that writes them."
        )

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        given = {problem.id: pairs_in(problem.extra.get(self.column)) for problem in problems if is_trusted(problem)}
        asked = [_request(problem) for problem in problems if self.writer and given.get(problem.id) == []]
        replies = written(self.writer, asked, self.writer_tokens, context, "sub-question") if self.writer else {}
        table = {}
        for problem in problems:
            was_asked = problem.id in replies
            pairs = pairs_written(replies[problem.id], problem, context) if was_asked else given.get(problem.id, [])
            row = {"pairs": json.dumps(pairs), "usable": bool(pairs), "count": len(pairs) or None}
            table[problem.id] = row | {"written": was_asked, "unusable_reply": not pairs if was_asked else None}
        if any(row["usable"] for row in table.values()):
            return table
        if replies:
            raise UserError(
                f"none of the {self.writer}'s {len(replies)} replies gave usable sub-questions. The first was "
                f"{next(iter(replies.values()))!r:.200}. Name a stronger model, or raise scope_rl's writer_tokens."
            )
        raise UserError(
            "scope_rl scaffolds labelled problems, and none of those has sub-questions. Label some that do."
        )


def _request(problem: Problem) -> Problem:
    known = {"A worked solution:\n": problem.demonstration, "The final answer is ": problem.answer}
    return problem.followed_by("".join(f"\n\n{lead}{text}" for lead, text in known.items() if text) + INSTRUCTION)
