"""Environments in which a model calls tools, and the state that tools may share."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from threading import Thread
from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, PositiveInt

from rlvrlab.core.environment import Episode, Interactive
from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Action, Call, Message, Problem
from rlvrlab.core.service import Tool
from rlvrlab.environments.typed_tool import Result, TypedTool
from rlvrlab.verifiers.workers import Lost


class Toolbox(Episode):
    """One episode's state. A subclass's public methods are its tools."""

    done = False  # a tool sets it to end the episode
    said = ""  # the text of the model's latest turn

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fork(self) -> Self:
        problem = getattr(self, "problem", None)  # it never changes, and may be large
        return deepcopy(self, {id(problem): problem})


class ToolEnvironment(Interactive):
    """Answers each call with its result, or with what was wrong. A turn without a call ends the episode."""

    toolbox: ClassVar[type[Toolbox]] = Toolbox

    timeout: PositiveFloat | None = 10.0  # seconds a call
    max_chars: PositiveInt = 2000  # of a result
    max_calls: PositiveInt = 8  # that run in one turn
    workers: PositiveInt = 4  # episodes whose calls run at once

    @property
    def grades(self) -> bool:
        return self.toolbox.grade is not Episode.grade

    def typed_tools(self) -> Mapping[str, TypedTool]:
        kind: type = self.toolbox
        if not (isinstance(kind, type) and Toolbox in kind.__mro__ and _methods(kind)):
            raise UserError(f"{type(self).__name__} has no tools. Set its toolbox to a Toolbox with public methods.")
        return _methods(kind)

    def tools(self, problem: Problem) -> Sequence[Tool]:
        return [tool.schema for tool in self.typed_tools().values()]

    def reset(self, problem: Problem) -> Toolbox:
        episode = self.toolbox(problem)
        episode.problem = problem  # for an __init__ that does not call ours
        return episode

    def step(self, episodes: Sequence[Any], actions: Sequence[Action], context: Context) -> list[list[Message]]:
        self.typed_tools()  # built before threads need them
        if self.workers == 1:
            turns = list(map(self._play, episodes, actions))
        else:
            threads = ThreadPoolExecutor(self.workers)
            try:
                turns = list(threads.map(self._play, episodes, actions))
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
        context.meter.mean("episode/failed_call_share", [result.failed for turn in turns for result in turn])
        return [
            [] if episode.done else [{"role": "tool", "content": self._capped(result.text)} for result in turn]
            for episode, turn in zip(episodes, turns, strict=True)
        ]

    def run(self, tool: TypedTool, arguments: dict[str, Any], episode: Toolbox) -> Result:
        """Raises Lost if the call hangs."""
        call = partial(tool.call, arguments, episode.problem, episode, timeout=self.timeout)
        return _within(self.timeout, call) if self.timeout else call()

    def _play(self, episode: Toolbox, action: Action) -> list[Result]:
        """In order, since a call may depend on what the one before it changed."""
        episode.said = action.text
        results = [self._answer(call, episode) for call in action.calls[: self.max_calls] if not episode.done]
        refusal = Result(f"Error: not run. The most calls in one turn is {self.max_calls}.", failed=True)
        return results + [refusal] * len(action.calls[self.max_calls :])

    def _answer(self, call: Call, episode: Toolbox) -> Result:
        tools = self.typed_tools()
        if call.fault:
            return Result(f"Error: the call could not be read: {call.fault}.", failed=True)
        if call.name not in tools:
            return Result(f"Error: there is no tool '{call.name:.80}'. {suggest(call.name[:80], tools)}", failed=True)
        try:
            result = self.run(tools[call.name], call.arguments, episode)
        except Lost as lost:
            result = Result(f"Error: {call.name} gave no result: {lost}.", failed=True, raised=True)
        if result.raised and call.name not in _WARNED:
            _WARNED.add(call.name)
            print(
                f"warning: a tool failed, perhaps not for the last time. The model saw: {result.text}", file=sys.stderr
            )
        return result

    def _capped(self, text: str) -> str:
        more = len(text) - self.max_chars
        text = f"{text[: self.max_chars]}... ({more} more characters)" if more > 0 else text
        return text.encode(errors="replace").decode()  # no file can hold a lone surrogate


_WARNED: set[str] = set()


@cache
def _methods(toolbox: type) -> dict[str, TypedTool]:
    names = dict.fromkeys(name for kind in reversed(toolbox.__mro__) for name in vars(kind))
    public = {
        name: inspect.getattr_static(toolbox, name) for name in names if name[0] != "_" and name not in dir(Toolbox)
    }
    return {
        name: TypedTool(name, method, is_method=True) for name, method in public.items() if inspect.isfunction(method)
    }


def _within(seconds: float, call: Callable[[], Result]) -> Result:
    """State cannot be sent to a process and back, so a method runs in a thread, which no one can kill."""
    results: list[Result] = []
    thread = Thread(target=lambda: results.append(call()), daemon=True)
    thread.start()
    thread.join(seconds)
    if results:
        return results[0]
    # It is raised at the thread's next line of Python, so that a late method changes no more state.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    raise Lost(f"timed out after {seconds:g} s")
