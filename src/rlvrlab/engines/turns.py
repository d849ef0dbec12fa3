"""Turns after the first, in the model's own chat template."""

from collections.abc import Sequence
from functools import cached_property

from rlvrlab.core.records import Action, Message, TokenIds
from rlvrlab.core.service import Tool
from rlvrlab.engines.chat import Chat

SAID, SEEN = "RESPONSE", "OBSERVATION"
EXCHANGE = [{"role": "user", "content": "?"}, {"role": "assistant", "content": SAID}]


class ChatTurns:
    def __init__(self, chat: Chat, stop_ids: frozenset[int]) -> None:
        self.chat, self.stop_ids = chat, stop_ids

    def read(self, tokens: Sequence[int], tools: Sequence[Tool]) -> Action:
        return Action(self.chat.decode(tokens[:-1]))

    def write(self, action: Action, tools: Sequence[Tool]) -> TokenIds:
        return (*self.chat.encode_text(action.text), *self._end_of_turn)

    def observe(self, action: Action, observation: list[Message], tools: Sequence[Tool]) -> TokenIds:
        if not self.chat.uses_template:
            return tuple(self.chat.encode_text("".join(f"\n\n{m['content']}" for m in observation) + "\n\n"))
        before = self.chat.render([*EXCHANGE, observation[0] | {"content": SEEN}]).partition(SEEN)[0]
        end = self.chat.tokenizer.decode(self._end_of_turn)
        text = self.chat.render(EXCHANGE + observation)[before.rindex(end) + len(end) :]
        return tuple(self.chat.encode_rendered(text, observation))

    @cached_property
    def _end_of_turn(self) -> TokenIds:
        """The stop token that the template puts after a response, else the tokenizer's own."""
        after: list[int] = []
        if self.chat.uses_template:
            after = self.chat.encode_text(self.chat.render(EXCHANGE, closed=True).rpartition(SAID)[2])
        return tuple(id for id in (*after, self.chat.tokenizer.eos_token_id) if id in self.stop_ids)[:1]
