"""How a problem is put to a model, and what answers the model's turns."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

from pydantic import PositiveInt

from rlvrlab.core.errors import UserError
from rlvrlab.core.images import IMAGE
from rlvrlab.core.parts import Context, Part
from rlvrlab.core.records import Action, Grade, Message, Problem
from rlvrlab.core.service import Tool


class Episode:
    """The state of one attempt at a problem."""

    def step(self, action: Action) -> list[Message]:
        """What the model sees next: a "tool" message for each call, or a "user" message. Nothing ends the episode."""
        raise NotImplementedError

    def grade(self) -> Grade:
        """What the reward named `environment` gives, however the episode stopped."""
        raise UserError(f"the reward environment needs {type(self).__name__}.grade. Write it, or use another reward.")

    def fork(self) -> Self:
        """A copy that shares no state which either could change."""
        return deepcopy(self)


class Environment(Part):
    """By itself: one question, one response. `system` and `template` come from `prompt` in params.yaml."""

    slot = "environment"

    system: str | None = None
    template: str = "{prompt}"

    def opening(self, problem: Problem) -> list[Message]:
        """The template wraps the last user turn. A problem's own system message wins over `system`."""
        prompt, images = problem.prompt, iter(problem.images)
        messages: list[Message] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else deepcopy(prompt)
        for message in messages if problem.images else ():
            message["images"] = [next(images) for _ in range(message["content"].count(IMAGE))]
        for message in reversed(messages):
            if message["role"] == "user":
                # Not str.format: templates hold LaTeX braces.
                message["content"] = self.template.replace("{prompt}", message["content"])
                break
        if self.system is not None and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": self.system})
        return messages

    def tools(self, problem: Problem) -> Sequence[Tool]:
        return ()

    def demonstrate(self, problem: Problem) -> list[Action]:
        """Turns that solve the problem, for supervised training. Empty if there are none."""
        return [Action(problem.demonstration)] if problem.demonstration else []


class Interactive(Environment):
    """Answers the model's turns, until an episode ends or has had `max_turns`."""

    max_turns: PositiveInt = 8

    def reset(self, problem: Problem) -> Episode:
        raise NotImplementedError

    def step(self, episodes: Sequence[Any], actions: Sequence[Action], context: Context) -> list[list[Message]]:
        """A turn of each episode in a batch. Override it to run them side by side, or to call a model once for all."""
        return [episode.step(action) for episode, action in zip(episodes, actions, strict=True)]
