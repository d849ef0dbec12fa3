"""A typed Python function as a tool: its schema, its validated arguments, and its result as text."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from threading import Lock, Thread
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.records import Problem
from rlvrlab.core.service import Tool

ARGUMENTS = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_STARTING = Lock()


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False
    raised: bool = False  # the arguments were valid, so the fault may be the tool's


class TypedTool:
    def __init__(self, name: str, function: Callable[..., Any], is_method: bool = False) -> None:
        """Raises UserError if no schema can describe the function."""
        if not callable(function) or isinstance(function, type):
            raise UserError(f"tool {name} is not a function. Name one; a class goes right under environment.")
        self.name, self.function = name, function
        try:
            parameters = list(inspect.signature(function, eval_str=True).parameters.values())[is_method:]
        except Exception as error:
            raise UserError(f"cannot read the type hints of tool {name}: {first_line(error)}. Fix them.") from None
        self.problem_names = [p.name for p in parameters if _is_problem(p)]
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        notes = {entry.arg_name: entry.description for entry in doc.params}
        # Under aliases, since a pydantic model has attributes of its own, such as `schema` and `json`.
        own = [p for p in parameters if not _is_problem(p) and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        fields: dict[str, Any] = {f"given_{p.name}": self._field(p, notes.get(p.name)) for p in own}
        try:
            self.model: type[BaseModel] = create_model(name, __config__=ARGUMENTS, **fields)
            schema = self.model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise UserError(
                f"tool {name} takes a type that JSON cannot give: {first_line(error).partition('. ')[0]}. "
                "Use numbers, text, lists, dicts, enums, dataclasses or pydantic models."
            ) from None
        schema = {key: value for key, value in schema.items() if key not in ("title", "additionalProperties")}
        description = (doc.description or "").strip() or name.replace("_", " ")
        described = {"name": name, "description": description, "parameters": {"type": "object"} | schema}
        self.schema: Tool = {"type": "function", "function": described}

    def _field(self, parameter: inspect.Parameter, note: str | None) -> tuple[Any, Any]:
        hint, default = parameter.annotation, ... if parameter.default is parameter.empty else parameter.default
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UserError(f"tool {self.name} takes {parameter.name} by position only. Remove the /.")
        if hint is parameter.empty and default in (..., None):
            raise UserError(
                f"tool {self.name} has no type hint for {parameter.name}. Add one, such as {parameter.name}: str."
            )
        hint = type(default) if hint is parameter.empty else hint
        field = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
        return Annotated[hint, field], default

    def call(self, arguments: dict[str, Any], problem: Problem, *owner: Any, timeout: float | None = None) -> Result:
        """`owner` is a method's object. `timeout` cancels an async function."""
        try:
            given = {name.removeprefix("given_"): value for name, value in self.model.model_validate(arguments)}
        except ValidationError as error:
            return Result(f"Error: wrong arguments for {self.name}. {self._explain(error)}", failed=True)
        except Exception as error:  # from a validator of the user's
            return _raised(self.name, error)
        try:
            value = self.function(*owner, **given, **dict.fromkeys(self.problem_names, problem))
            if inspect.isawaitable(value):
                value = asyncio.run_coroutine_threadsafe(_awaited(value, timeout), _loop()).result()
            return Result(_as_text(value))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return _raised(self.name, error)

    def _explain(self, error: ValidationError) -> str:
        words = {"missing": "it is required", "extra_forbidden": "there is no such argument"}
        faults = [f"{'.'.join(map(str, e['loc']))}: {words.get(e['type'], e['msg'])}." for e in error.errors()]
        names = ", ".join(self.schema["function"]["parameters"]["properties"]) or "none"
        return f"{' '.join(faults)} Its arguments are: {names}."


class _Untitled(GenerateJsonSchema):
    """A title only repeats the name, at a cost in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _is_problem(parameter: inspect.Parameter) -> bool:
    return parameter.annotation is Problem or (parameter.name == "problem" and parameter.annotation is parameter.empty)


def _raised(name: str, error: BaseException) -> Result:
    return Result(f"Error: {name} raised {type(error).__name__}: {first_line(error)}", failed=True, raised=True)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return str(value)
    try:
        plain = to_jsonable_python(_ordered(value), fallback=_plain, inf_nan_mode="strings")
    except ValueError:  # it holds itself, or bytes that are no text
        return str(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _ordered(value: Any) -> Any:
    """A set's order differs from one process to the next, and a rerun must see the same text."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


async def _awaited(value: Awaitable[Any], timeout: float | None) -> Any:
    try:
        async with asyncio.timeout(timeout) as limit:
            return await value
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"timed out after {timeout:g} s") from None
        raise
    except SystemExit as error:  # it would end the loop
        raise RuntimeError(f"exit({error.code})") from None


def _loop() -> asyncio.AbstractEventLoop:
    """One for good: an async client is tied to the first that it meets."""
    with _STARTING:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
