from dataclasses import replace
from typing import Literal

from pydantic import PositiveInt

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.images import IMAGE
from rlvrlab.core.parts import Context, Method, Part, Step, Table
from rlvrlab.core.records import Batch, Problem
from rlvrlab.core.seams import Grader, Precompute, Supervisor
from rlvrlab.methods.asking import written
from rlvrlab.methods.supervision.budget import OwnLabels, Weak
from rlvrlab.methods.supervision.majority import give_label, unlabelled

COLUMN = "paraphrase"
INSTRUCTION = (
    "Rewrite the problem below in other words. Keep every number, condition and instruction, so that its answer "
    "stays the same. Do not solve it. Reply with the rewritten problem alone.\n\n"
)


class Paraphrases(Precompute):
    """From the data's column where a row has one, else written by a model."""

    name = "paraphrases"
    columns = frozenset({COLUMN})
    roles = frozenset({"policy"})
    max_new_tokens: PositiveInt

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        texts = {p.id: _given(p) for p in problems if p.is_unlabelled}
        (role,) = self.roles
        asked = [_request(problem) for problem in problems if texts.get(problem.id) == ""]
        texts |= written(role, asked, self.max_new_tokens, context, "paraphrase")
        return {p.id: {"text": texts.get(p.id, ""), "given": bool(p.extra.get(COLUMN))} for p in problems}


class WritersParaphrases(Paraphrases):
    roles = frozenset({"writer"})


def _last_user_turn(problem: Problem) -> int:
    turns = [
        number
        for number, message in enumerate(problem.prompt)
        if isinstance(message, dict) and message["role"] == "user"
    ]
    if not turns:
        raise UserError(f"co_rewarding cannot reword {problem.text[:40]!r}, which has no user turn. Give it one.")
    return turns[-1]


def _question(problem: Problem) -> str:
    return problem.prompt if isinstance(problem.prompt, str) else problem.prompt[_last_user_turn(problem)]["content"]


def _request(problem: Problem) -> Problem:
    question = _question(problem)
    return Problem(problem.id, INSTRUCTION + (question.replace(IMAGE, "") if problem.images else question))


def _given(problem: Problem) -> str:
    """The column holds text or, as the prompt may, a conversation."""
    match problem.extra.get(COLUMN) or "":
        case str(text) | [*_, {"role": "user", "content": str(text)}]:
            return text.strip()
    raise UserError(
        f"the paraphrase of {problem.text[:40]!r} is not text. Give text, or messages that end with a user's."
    )


def _reworded(problem: Problem, text: str) -> Problem:
    if problem.images and text.count(IMAGE) != (marks := _question(problem).count(IMAGE)):
        text = IMAGE * marks + text.replace(IMAGE, "")
    if isinstance(problem.prompt, str):
        return replace(problem, prompt=text)
    messages, turn = list(problem.prompt), _last_user_turn(problem)
    messages[turn] = messages[turn] | {"content": text}
    return replace(problem, prompt=messages)


class ExchangeMajorities(Weak, Supervisor):
    counts_votes = True

    def supervise(self, batch: Batch, step: Step) -> Batch:
        originals = unlabelled(batch)
        texts = [step.tables[Paraphrases.name][group[0].problem.id]["text"] for group in originals]
        step.meter.mean("co_rewarding/has_paraphrase", list(map(bool, texts)))
        # Without a usable paraphrase, a second group on the same prompt still gives an independent vote.
        others = [
            _reworded(g[0].problem, text) if text else g[0].problem for g, text in zip(originals, texts, strict=True)
        ]
        draws = [-1 - len(step.sampled) - number for number in range(len(others))]
        twins = sample_groups(others, step.group_size, step, draws)
        for original, twin in zip(originals, twins, strict=True):
            own, its = (step.votes(group).label(step.number) for group in (original, twin))
            give_label(original, its, step)
            give_label(twin, own, step)
        return batch + twins


class CoRewarding(Method):
    """Co-rewarding: an unlabelled problem and its paraphrase are each graded against the other's majority answer."""

    written_by: Literal["policy", "writer"] = "policy"
    max_new_tokens: PositiveInt = 256

    def parts(self) -> list[Part]:
        kind = Paraphrases if self.written_by == "policy" else WritersParaphrases
        return [kind(max_new_tokens=self.max_new_tokens), ExchangeMajorities()]

    def fallbacks(self) -> list[Part]:
        return [OwnLabels(size=0)]
