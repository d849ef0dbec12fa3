"""How one model is told of tools, how it writes a call, and how it is shown a result."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.records import Call, Message
from rlvrlab.core.service import Tool
from rlvrlab.engines.call_syntax import ID, NAME, PROBE, THINKING, WORD, JsonObject, Malformed, Syntax, call_of, infer

SAID, SEEN = "PROBE_RESPONSE", "PROBE_OBSERVATION"
ASKED: Message = {"role": "user", "content": "PROBE_QUESTION"}
_PARAMETERS = {key: {"type": "string", "description": key} for key in PROBE.arguments}
_SCHEMA = {"type": "object", "properties": _PARAMETERS, "required": list(_PARAMETERS)}
PROBE_TOOLS = [{"type": "function", "function": {"name": NAME, "description": "A probe.", "parameters": _SCHEMA}}]

# For a template that knows no tools.
CONVENTION = Syntax("<tool_call>\n", JsonObject("name", "arguments"), "\n</tool_call>")
DESCRIPTION = """\
You have these tools:
<tools>{tools}</tools>

Use a tool whenever it helps. To call one, reply with only the call, filled in with your own values, like this:
{example}
You will be shown its result. Then call again, or give your answer."""
SAMPLES: dict[str, Any] = {"integer": 1, "number": 1.5, "boolean": True, "array": [], "object": {}}


class ToolFormat:
    """The template's own format where a probe call can be written in it and read back, else the convention."""

    def __init__(self, render: Callable[..., str] | None, tokenizer: Any) -> None:
        self.render, self.tokenizer = render or _plainly, tokenizer
        self.is_own, self.syntax, self.parses = False, CONVENTION, False
        self.takes_several = True  # calls in a turn
        self.quotes_arguments = False  # the template takes them as JSON text
        for quotes in (False, True):
            self.quotes_arguments = quotes
            with suppress(UserError):
                if self._learn():
                    return

    def _learn(self) -> bool:
        one, two = self._own_text([PROBE]), None
        if NAME not in one or SEEN not in self._attempt(self._own_exchange([PROBE], [_result(SEEN)]), PROBE_TOOLS):
            return False
        with suppress(UserError):
            two = self._own_text([PROBE, PROBE])
        self.takes_several = two is not None
        if getattr(self.tokenizer, "response_template", None):
            thought = f"{self._open_thinking[0]}/{self._open_thinking[1:]}" if self._open_thinking else ""
            self.parses = self._parse(self._encode(thought + one))[1] == [PROBE]
        if not self.parses:
            if not (syntax := infer(one, two)) or syntax.read(one, PROBE_TOOLS)[1] != [PROBE]:
                return False
            self.syntax = syntax
        self.is_own = True
        return True

    def offer(self, messages: list[Message], tools: Sequence[Tool]) -> tuple[list[Message], Sequence[Tool]]:
        """What to give the template, so that the model learns of the tools."""
        if self.lists_tools:
            return messages, tools
        if self._passes_over_own_format:
            _warn_of_convention()
        listed = json.dumps([tool["function"] for tool in tools], ensure_ascii=False)
        text, (first, *rest) = DESCRIPTION.format(tools=listed, example=self.text("", [_example(tools[0])])), messages
        if first["role"] == "system":
            return [first | {"content": f"{first['content']}\n\n{text}"}, *rest], ()
        if self._has_system_role:
            return [{"role": "system", "content": text}, *messages], ()
        return [first | {"content": f"{text}\n\n{first['content']}"}, *rest], ()

    @cached_property
    def lists_tools(self) -> bool:
        return self.is_own and NAME in self._attempt([ASKED], PROBE_TOOLS)

    @cached_property
    def _passes_over_own_format(self) -> bool:
        listing = self._attempt([ASKED], PROBE_TOOLS)
        return not self.is_own and NAME in listing and CONVENTION.before.strip() not in listing

    def read(self, tokens: Sequence[int], tools: Sequence[Tool]) -> tuple[str, list[Call]]:
        """A finished turn's text without its calls, and the calls."""
        if self.parses:
            return self._parse(list(tokens), tools)
        text, calls = self.syntax.read(self._open_thinking + self._decode(tokens), tools)
        text = text.removeprefix(self._open_thinking).removesuffix(self._decode(tokens[-1:]))
        for special in self._special_tokens if calls else ():
            text = text.replace(special, "")
        return text.strip(), calls

    def text(self, said: str, calls: Sequence[Call]) -> str:
        """A turn that says something and then calls, without the token that ends it."""
        if self.is_own:
            return said + self._gap * bool(said) + self._own_text(calls)
        objects = (json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False) for call in calls)
        return "\n".join([said] * bool(said) + [CONVENTION.before + text + CONVENTION.after for text in objects])

    def exchange(self, calls: Sequence[Call], observation: list[Message]) -> tuple[list[Message], list[Message]]:
        """A conversation that stands in for all that came before, and the observation as the template takes it."""
        results = sum(message["role"] == "tool" for message in observation)
        if self.is_own and results:
            # A template may repeat a call's name and id in its result. The rest is the model's text, and stays out.
            padded = [*calls, *[Call("", {})] * results][:results]
            stand_ins = [
                replace(PROBE, name=c.name if re.fullmatch(WORD, c.name) else "unknown", id=c.id) for c in padded
            ]
            question, turn, *shown = self._own_exchange(stand_ins, observation)
            return [question, turn | {"tool_calls": turn["tool_calls"][: None if self.takes_several else 1]}], shown
        shown = []
        for message in observation:
            if message["role"] == "tool":
                message = message | {
                    "role": "user",
                    "content": f"<tool_response>\n{message['content']}\n</tool_response>",
                }
            if results and shown and shown[-1]["role"] == message["role"]:  # many templates need roles to alternate
                earlier = shown.pop()
                images = [*earlier.get("images", ()), *message.get("images", ())]
                message = earlier | {"content": f"{earlier['content']}\n{message['content']}"}
                message |= {"images": images} if images else {}
            shown.append(message)
        return [ASKED, {"role": "assistant", "content": SAID}], shown

    def _own_exchange(self, calls: Sequence[Call], observation: list[Message], said: str = "") -> list[Message]:
        ids = [c.id if re.fullmatch(f"[A-Za-z0-9]{{{len(ID)}}}", c.id) else f"call{n:05d}" for n, c in enumerate(calls)]
        written, answered = [], iter(zip(calls, ids, strict=True))
        for call, id in zip(calls, ids, strict=True):
            arguments = json.dumps(call.arguments, ensure_ascii=False) if self.quotes_arguments else call.arguments
            written.append({"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
        messages = [ASKED, {"role": "assistant", "content": said, "tool_calls": written}]
        for message in observation:
            if message["role"] == "tool":
                call, id = next(answered)
                message = message | {"name": call.name, "tool_call_id": id}
            messages.append(message)
        return messages

    def _own_text(self, calls: Sequence[Call]) -> str:
        """Where a turn with these calls differs from one with plain text."""
        text = self.render(self._own_exchange(calls, []), PROBE_TOOLS, closed=True)
        head, _, tail = self._plain_turn.partition(SAID)
        if not text.startswith(head):
            head = text[: sum(1 for _ in takewhile(bool, map(str.__eq__, text, self._prompt)))]  # what both share
        text = text[len(head) :]
        if text.endswith(tail):
            return text.removesuffix(tail)
        last = next((special for special in self._special_tokens if text.rstrip().endswith(special)), "")
        return text.rstrip().removesuffix(last)  # a turn with calls has an end token of its own

    def _parse(self, tokens: list[int], tools: Sequence[Tool] = ()) -> tuple[str, list[Call]]:
        try:
            message = self.tokenizer.parse_response(tokens, prefix=self._prompt, tools=list(tools))
        except Exception as error:  # a response template may fail in any way on a model's text
            return "", [Call("", {}, first_line(error))]
        calls, found = [], message.get("tool_calls") or []
        for call in found if isinstance(found, list) else [found]:
            function = call.get("function", call) if isinstance(call, dict) else None
            try:
                if not isinstance(function, dict):
                    raise Malformed("expected a tool's name and arguments")
                calls.append(call_of(function.get("name"), function.get("arguments"), call.get("id")))
            except Malformed as fault:
                calls.append(Call("", {}, str(fault)))
        return str(message.get("content") or "").strip(), calls

    @cached_property
    def _prompt(self) -> str:
        return self.render([ASKED], PROBE_TOOLS)

    @cached_property
    def _plain_turn(self) -> str:
        return self.render([ASKED, {"role": "assistant", "content": SAID}], PROBE_TOOLS, closed=True)

    @cached_property
    def _gap(self) -> str:
        """Between a turn's text and its calls."""
        text = self.render(self._own_exchange([PROBE], [], SAID), PROBE_TOOLS, closed=True).partition(SAID)[2]
        return text[: len(text) - len(text.lstrip())]

    @cached_property
    def _open_thinking(self) -> str:
        """The marker, if the template begins each turn inside a thinking block."""
        found = re.search(rf"({THINKING})\s*$", self._attempt([ASKED]))
        return found[1] if found else ""

    @cached_property
    def _has_system_role(self) -> bool:
        return SAID in self._attempt([{"role": "system", "content": SAID}, ASKED])

    @cached_property
    def _special_tokens(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    def _attempt(self, messages: list[Message], tools: Sequence[Tool] = ()) -> str:
        try:
            return self.render(messages, tools)
        except UserError:
            return ""

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


@cache
def _warn_of_convention() -> None:
    print(
        "warning: the chat template has tools, but no call in its format could be read back. "
        "The model is asked for JSON inside <tool_call> instead.",
        file=sys.stderr,
    )


def _example(tool: Tool) -> Call:
    """Of a real tool: a small model copies whatever names it is shown."""
    schema = tool["function"].get("parameters", {})
    types = {name: schema.get("properties", {}).get(name, {}).get("type") for name in schema.get("required", ())}
    return Call(tool["function"]["name"], {name: SAMPLES.get(str(kind), "text") for name, kind in types.items()})


def _result(text: str) -> Message:
    return {"role": "tool", "content": text}


def _plainly(messages: list[Message], tools: Sequence[Tool] = (), closed: bool = False) -> str:
    """For a model without a template."""
    return "\n\n".join(message["content"] for message in messages)
