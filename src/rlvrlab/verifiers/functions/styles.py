"""The ways that reward functions are called, and how a signature tells them apart."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from inspect import Parameter, signature
from types import SimpleNamespace
from typing import Any, Literal

from rlvrlab.core.errors import UserError
from rlvrlab.core.images import Image
from rlvrlab.core.records import Message, Problem, Rollout

Style = Literal["trl", "verl", "verl_batch", "plain"]
VERL = "data_source", "solution_str", "ground_truth", "extra_info"
VERL_BATCH = tuple(f"{name}s" for name in VERL)
MARKS: dict[Style, set[str]] = {
    "trl": {"completions", "completion_ids"},
    "verl": {"solution_str"},
    "verl_batch": {"solution_strs"},
}
GOLD_COLUMNS = "answer", "solution", "ground_truth"  # the data reader may have taken the gold from any of them
RARER_GOLD_COLUMNS = {"final_answer", "expected_answer", "gold_answer"}
GOLD_WORDS = {"gold", "truth", "gt", "reference", "ref", "target", "expected", "label", "correct", "true"}
RESPONSE_WORDS = {"response", "completion", "prediction", "predicted", "pred", "output", "generation", "text", "model"}


@dataclass(frozen=True)
class Sample:
    """What a function may know of a rollout."""

    problem: Problem
    text: str
    tokens: list[int]
    conversation: list[Message] = field(default_factory=list)  # an episode's turns and observations


def sample_of(rollout: Rollout) -> Sample:
    conversation: list[Message] = []
    for exchange in rollout.exchanges:
        calls = [
            {"type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in exchange.action.calls
        ]
        conversation.append(
            {"role": "assistant", "content": exchange.action.text} | ({"tool_calls": calls} if calls else {})
        )
        if exchange.end > exchange.start:  # the model saw it
            conversation += [{key: message[key] for key in ("role", "content")} for message in exchange.observation]
    if rollout.exchanges and rollout.exchanges[-1].end < len(rollout):  # cut off within a turn
        conversation.append({"role": "assistant", "content": rollout.text})
    return Sample(rollout.problem, rollout.text, rollout.tokens.tolist(), conversation)


@dataclass(frozen=True)
class Convention:
    style: Style
    names: frozenset[str]  # the parameters that a keyword can fill
    takes_any: bool
    gold_first: bool = True

    @property
    def takes_lists(self) -> bool:
        return self.style in ("trl", "verl_batch")

    def accepted(self, offered: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in offered.items() if self.takes_any or name in self.names}


def convention_of(function: Callable[..., Any], style: Style | None, kwargs: dict[str, Any], use: str) -> Convention:
    """Raises UserError if no call could fit the signature."""
    if not callable(function) or isinstance(function, type):
        raise UserError(f"{use} is neither a function nor a subclass of Reward. Name one of those.")
    declared = signature(function)
    parameters = declared.parameters.values()
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    gold_first = _gold_first(positional[:2])
    names = frozenset(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    if style is None:
        marked = [name for name, marks in MARKS.items() if marks & names]
        if len(marked) > 1 or (not marked and gold_first is None):
            raise UserError(
                f"cannot tell how to call {use}{declared}. Set its style option to trl (completions, ...), "
                "verl (data_source, solution_str, ground_truth, extra_info) or plain (gold, response)."
            )
        style = marked[0] if marked else "plain"
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters)
    convention = Convention(style, names, takes_any, gold_first is not False)

    # Any other parameter of a TRL function may be a column, which only the data can tell.
    given = {"trl": names, "verl": VERL, "verl_batch": VERL_BATCH, "plain": ()}[style]
    try:
        declared.bind(*[None] * 2 * (style == "plain"), **convention.accepted(dict.fromkeys(given)) | kwargs)
    except TypeError as error:
        raise UserError(
            f"cannot call {use}{declared} in the {style} style: {error}. Change its style or kwargs option."
        ) from None
    return convention


def _gold_first(names: list[str]) -> bool | None:
    """None if the two names do not say."""
    if len(names) < 2:
        return None
    words = [set(name.lower().split("_")) for name in names]
    first, second = (bool(word & GOLD_WORDS) or -bool(word & RESPONSE_WORDS) for word in words)
    return None if first == second else first > second


def trl_arguments(samples: list[Sample], names: frozenset[str], messages: bool | None, step: int) -> dict[str, Any]:
    opened = cache(Image.open)  # a group shares its images
    rows = [_trl_row(sample.problem, names) for sample in samples]
    for row, sample in zip(rows, samples, strict=True):
        if images := list(map(opened, sample.problem.images)):
            row |= {"images": images, "image": images[0]}
        elif "images" in names:
            row["images"] = row.get("images") or []
        if "image" in names:
            row.setdefault("image", None)
    arguments: dict[str, Any] = {name: [row.get(name) for row in rows] for name in set().union(*rows)}
    arguments |= {"prompts": [], "completions": [], "completion_ids": [sample.tokens for sample in samples]}
    for sample in samples:
        prompt = sample.problem.prompt
        if isinstance(prompt, list) if messages is None else messages:
            arguments["prompts"].append([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
            arguments["completions"].append(sample.conversation or [{"role": "assistant", "content": sample.text}])
        else:
            arguments["prompts"].append(sample.problem.text)
            arguments["completions"].append(sample.text)
    return arguments | {"trainer_state": SimpleNamespace(global_step=step)}


def _trl_row(problem: Problem, names: frozenset[str]) -> dict[str, Any]:
    """The file's own columns, but the arm's label where the file has none or the arm has replaced it."""
    row = dict.fromkeys(names & {"question", "problem"}, problem.text) | problem.extra
    gold = {*GOLD_COLUMNS, *(names & (GOLD_WORDS | RARER_GOLD_COLUMNS))}
    if problem.label.is_weak and (replaced := problem.history[0].answer):
        gold |= {name for name in names if row.get(name) == replaced}
    return row | {name: problem.answer for name in gold if problem.label.is_weak or row.get(name) in (None, "")}


def verl_arguments(sample: Sample) -> dict[str, Any]:
    row = sample.problem.extra
    info = {"num_turns": None} | (row["extra_info"] if isinstance(row.get("extra_info"), dict) else row)
    return dict(zip(VERL, (row.get("data_source", ""), sample.text, _ground_truth(sample.problem), info), strict=True))


def verl_batch_arguments(samples: list[Sample]) -> dict[str, Any]:
    rows = [verl_arguments(sample) for sample in samples]
    return {f"{name}s": [row[name] for row in rows] for name in VERL}


def _ground_truth(problem: Problem) -> Any:
    """The arm's own label. Where that is the file's list, mapping or number as text, it gets its type back."""
    model = problem.extra.get("reward_model")
    original = model.get("ground_truth") if isinstance(model, dict) else None
    if original is None or problem.answer is None:
        return problem.answer
    try:
        return original if problem.answer == str(original) or json.loads(problem.answer) == original else problem.answer
    except ValueError:
        return problem.answer
