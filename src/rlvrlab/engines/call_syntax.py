"""Reads tool calls from text, in a syntax that is learnt from how a chat template writes a probe call.

Every syntax is `before`, calls with `between` them, and `after`. A call is a JSON object, a name and then JSON
arguments, or a name and then marked-up keys and values.
"""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlvrlab.core.records import Call
from rlvrlab.core.service import Tool

NAME, ID = "probe_tool", "probeid01"  # some templates take only ids of nine letters and digits
PROBE = Call(NAME, {"first_key": "first value", "second_key": "second value"}, id=ID)
WORD = r"[\w.-]+"
THINKING = r"<[\w:]*think(?:ing)?>|\[THINK\]"
UNREADABLE = ValueError, RecursionError  # from the JSON parser
_UNIT = re.compile(r"<[^<>]*>|\[[^\[\]]+\]|\w+|\S")


class Malformed(Exception):
    """Its message is for the model."""


def _pattern(markup: str) -> str:
    """Matches the markup with any white space, call id or call number."""
    units = _UNIT.findall(markup)
    return "".join(r"\s*" + (r"(?P<id>\w*)" if u == ID else r"\d+" if u.isdigit() else re.escape(u)) for u in units)


@dataclass
class Cursor:
    text: str
    place: int
    id: str = ""  # the last call id that it passed

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern, re.DOTALL).match(self.text, self.place):
            self.place, self.id = found.end(), found.groupdict().get("id") or self.id
        return found

    def expect(self, markup: str, fault: str = "expected") -> None:
        if not self.take(_pattern(markup)):
            raise Malformed(f"{fault} {' '.join(markup.replace(ID, 'ID').split())}")

    def name(self) -> str:
        if not (found := self.take(rf"\s*({WORD})")):
            raise Malformed("expected a tool's name")
        return found[1]

    def json(self) -> Any:
        self.take(r"\s*")
        try:
            value, self.place = json.JSONDecoder(strict=False).raw_decode(self.text, self.place)
        except UNREADABLE as error:
            raise Malformed(f"bad JSON ({getattr(error, 'msg', 'too large')})") from None
        return value


def call_of(name: Any, arguments: Any, id: Any = "") -> Call:
    if isinstance(arguments, str):  # as OpenAI's API nests them
        with suppress(*UNREADABLE):
            arguments = json.loads(arguments)
    if not isinstance(name, str) or not name:
        raise Malformed("expected a tool's name")
    if not isinstance(arguments, dict | None):
        raise Malformed("the arguments must be an object of names and values")
    return Call(name, arguments or {}, id=id if isinstance(id, str) else "")


@dataclass(frozen=True)
class JsonObject:
    name_key: str
    arguments_key: str

    def read(self, cursor: Cursor, tools: Sequence[Tool]) -> Call:
        if not isinstance(call := cursor.json(), dict):
            raise Malformed(f'expected a JSON object with "{self.name_key}" and "{self.arguments_key}"')
        arguments = next((call[key] for key in (self.arguments_key, "arguments", "parameters") if key in call), None)
        return call_of(call.get(self.name_key), arguments, call.get("id", cursor.id))


@dataclass(frozen=True)
class NameThenJson:
    name_end: str

    def read(self, cursor: Cursor, tools: Sequence[Tool]) -> Call:
        name = cursor.name()
        cursor.expect(self.name_end)
        return call_of(name, cursor.json(), cursor.id)


@dataclass(frozen=True)
class KeysAndValues:
    name_end: str
    key_start: str
    key_end: str  # with the white space before a value
    value_end: str  # with the white space after it

    def read(self, cursor: Cursor, tools: Sequence[Tool]) -> Call:
        name, arguments, closer = cursor.name(), {}, self.value_end.lstrip()
        cursor.expect(self.name_end)
        schema: dict[str, Any] = next(
            (tool["function"].get("parameters", {}) for tool in tools if tool["function"]["name"] == name), {}
        )
        while key := cursor.take(rf"{_pattern(self.key_start)}\s*(?P<key>{WORD}){_pattern(self.key_end)}"):
            if not (found := cursor.take(f"(.*?){re.escape(closer)}")):
                raise Malformed(f"the value of {key['key']} is not closed with {closer}")
            value = found[1].removeprefix(self.key_end[len(self.key_end.rstrip()) :])
            value = value.removesuffix(self.value_end.removesuffix(closer))
            arguments[key["key"]] = _typed(value, schema.get("properties", {}).get(key["key"], {}))
        return Call(name, arguments, id=cursor.id)


def _typed(text: str, schema: dict[str, Any]) -> Any:
    """Markup quotes nothing, so only the schema tells 7 from "7". Templates write values as JSON or as Python."""
    declared = [choice.get("type") for choice in schema.get("anyOf", [schema])]
    types = [kind for each in declared for kind in (each if isinstance(each, list) else [each])]
    if "string" in types:
        return None if "null" in types and text in ("null", "None") else text
    with suppress(*UNREADABLE):
        return json.loads(text)
    with suppress(*UNREADABLE, SyntaxError, TypeError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return text


Shape = JsonObject | NameThenJson | KeysAndValues


@dataclass(frozen=True)
class Syntax:
    before: str
    shape: Shape
    after: str
    between: str | None = None  # None: the template writes one call a turn

    def read(self, text: str, tools: Sequence[Tool]) -> tuple[str, list[Call]]:
        """The text without its calls, and the calls. Those inside a thinking block are text."""
        kept, calls, place = "", list[Call](), 0
        starts = re.compile(f"(?P<thinking>{THINKING})|{self._trigger}", re.DOTALL)
        while found := starts.search(text, place):
            if opener := found["thinking"]:
                end = text.find(f"{opener[0]}/{opener[1:]}", found.end()) % (len(text) + 1)
                kept, place = kept + text[place:end], end
                continue
            kept, cursor = kept + text[place : found.start()], Cursor(text, found.start())
            try:
                self._read_calls(cursor, tools, calls)
                place = cursor.place
            except Malformed as fault:
                calls.append(Call("", {}, str(fault)))
                again = starts.search(text, max(cursor.place, found.start() + 1))
                place = again.start() if again else len(text)
        return kept + text[place:], calls

    def _read_calls(self, cursor: Cursor, tools: Sequence[Tool], calls: list[Call]) -> None:
        cursor.expect(self.before)
        call = self.shape.read(cursor, tools)
        while self.between and self.between.strip() and cursor.take(_pattern(self.between)):
            calls.append(call)
            call = self.shape.read(cursor, tools)
        cursor.expect(self.after, "it is not closed with")
        calls.append(call)

    @property
    def _trigger(self) -> str:
        """What shows that the model means to call a tool, however it goes on."""
        first = "".join(_UNIT.findall(self.before)[:1])
        if len(first) > 1 and first[0] in "<[":
            return re.escape(first)
        markup = _pattern(self.before).removeprefix(r"\s*")
        if isinstance(self.shape, JsonObject):  # with no marker of its own, an answer may be JSON too
            keys = (
                f'"(?:{re.escape(self.shape.name_key)}|type)"',
                f'"(?:{re.escape(self.shape.arguments_key)}|arguments)"',
            )
            return rf"{markup}\s*(?=\{{\s*{keys[0]}[^{{}}]*{keys[1]})"
        return markup


def infer(one: str, two: str | None) -> Syntax | None:
    """From the text of the probe call, and of two of them in one turn."""
    if not (found := _json_object(one) or _name_then_json(one) or _keys_and_values(one)):
        return None
    start, shape, end = found
    if not isinstance(shape, JsonObject) and not one[:start].strip():
        return None  # nothing would tell a call from prose
    between = None
    if two and two.startswith(one[:end]) and (second := two.find(one[start:end], end)) >= 0:
        between = two[end:second]
    return Syntax(one[:start], shape, one[end:], between)


def _objects(text: str) -> list[tuple[int, Any, int]]:
    """Every JSON object in the text, between its start and end."""
    found = []
    for brace in re.finditer(r"\{", text):
        with suppress(Malformed):
            cursor = Cursor(text, brace.start())
            found.append((brace.start(), cursor.json(), cursor.place))
    return found


def _json_object(text: str) -> tuple[int, Shape, int] | None:
    for start, call, end in _objects(text):
        names = [key for key, value in call.items() if value == NAME]
        arguments = [key for key, value in call.items() if value in (PROBE.arguments, json.dumps(PROBE.arguments))]
        if names and arguments:
            return start, JsonObject(names[0], arguments[0]), end
    return None


def _name_then_json(text: str) -> tuple[int, Shape, int] | None:
    for start, arguments, end in _objects(text):
        if arguments == PROBE.arguments and 0 <= (name := text.find(NAME)) < start:
            return name, NameThenJson(text[name + len(NAME) : start]), end
    return None


def _keys_and_values(text: str) -> tuple[int, Shape, int] | None:
    words = [NAME, *(word for pair in PROBE.arguments.items() for word in pair)]
    if not (found := re.search("(.*?)".join(words), text, re.DOTALL)) or not (closer := _UNIT.search(found[3])):
        return None
    value_end, key_start = found[3][: closer.end()], found[3][closer.end() :].strip()
    name_end = found[1].rstrip().removesuffix(key_start)
    return found.start(), KeysAndValues(name_end, key_start, found[2], value_end), found.end() + len(value_end)
