"""How one model is told of tools, and how it writes a call."""

from collections.abc import Callable, Sequence
from typing import Any

from rlvrlab.core.records import Message
from rlvrlab.core.service import Tool


class ToolFormat:
    def __init__(self, render: Callable[..., str] | None, tokenizer: Any) -> None:
        self.render, self.tokenizer = render, tokenizer

    def offer(self, messages: list[Message], tools: Sequence[Tool]) -> tuple[list[Message], Sequence[Tool]]:
        """What to give the template, so that the model learns of the tools."""
        return messages, tools
