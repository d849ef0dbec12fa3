"""Turns after the first, in the model's own chat template."""

import re
from collections.abc import Sequence
from functools import cached_property

from rlvrlab.core.images import IMAGE
from rlvrlab.core.records import Action, Message, TokenIds
from rlvrlab.core.service import Tool
from rlvrlab.engines.call_syntax import PROBE
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.tool_format import ASKED, PROBE_TOOLS, SAID, SEEN
from rlvrlab.engines.vision_inputs import BREAK

CUTS_KEPT = 1024
LAST_VALUE = PROBE.arguments["second_key"]


class ChatTurns:
    def __init__(self, chat: Chat, stop_ids: frozenset[int]) -> None:
        self.chat, self.stop_ids = chat, stop_ids
        self._cuts: dict[str, int] = {}

    def read(self, tokens: Sequence[int], tools: Sequence[Tool]) -> Action:
        text, calls = self.chat.tool_format.read(tokens, tools) if tools else ("", [])
        return Action(text, tuple(calls)) if calls else Action(self.chat.decode(tokens[:-1]))

    def write(self, action: Action, tools: Sequence[Tool]) -> TokenIds:
        if action.calls:
            return (*self.chat.encode_text(self.chat.tool_format.text(action.text, action.calls)), *self._end_of_calls)
        return (*self.chat.encode_text(action.text), *self._end_of_turn)

    def observe(self, action: Action, observation: list[Message], tools: Sequence[Tool]) -> TokenIds:
        format = self.chat.tool_format
        before, shown = format.exchange(action.calls, list(map(self._as_text, observation)))
        if self.chat.uses_template:
            tools = tools if format.lists_tools else ()
            text = self.chat.render(before + shown, tools)[self._cut(before, shown[0], tools) :]
        else:
            text = "".join(f"\n\n{content}" for content in self.chat.plain_contents(shown)) + "\n\n"
        if any(message.get("images") for message in shown):
            return tuple(self.chat.encode_rendered(text, shown))
        return tuple(id for piece in text.split(BREAK) for id in self.chat.encode_text(piece))

    def _as_text(self, message: Message) -> Message:
        """Breaks each special token that an observation spells, or a web page could end the turn and begin its own."""
        text = message["content"].encode(errors="replace").decode()
        pieces = text.split(IMAGE) if message.get("images") else [text]
        return message | {"content": IMAGE.join(self._markers.sub(rf"\g<0>{BREAK}", piece) for piece in pieces)}

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        """Matches the first character of each. Markers of calls and thinking are often not declared special."""
        added = self.chat.tokenizer.added_tokens_decoder.values()
        markers = [t.content for t in added if len(t.content) > 1 and (t.special or t.content[0] in "<[")]
        return re.compile(f"(?=(?:{'|'.join(map(re.escape, markers)) or '(?!)'})).", re.DOTALL)

    def _cut(self, before: list[Message], first: Message, tools: Sequence[Tool]) -> int:
        """Where the rendered conversation has just passed the token that ends the model's turn."""
        follows = {key: value for key, value in first.items() if key != "images"} | {"content": SEEN}
        if (key := repr((before, follows, tools))) not in self._cuts:
            if len(self._cuts) >= CUTS_KEPT:
                self._cuts.clear()
            text = self.chat.render([*before, follows], tools).partition(SEEN)[0]
            self._cuts[key] = self._past_turn(text)
        return self._cuts[key]

    def _past_turn(self, text: str) -> int:
        said = max((text.rfind(word) + len(word) for word in (SAID, LAST_VALUE) if word in text), default=None)
        if said is None:  # the template drops what earlier turns said
            end = self.chat.tokenizer.decode(self._end_of_turn)
            return text.rfind(end) + len(end)
        stops = [self.chat.tokenizer.decode([id]) for id in self.stop_ids]
        return min((text.index(stop, said) + len(stop) for stop in stops if stop in text[said:]), default=said)

    @cached_property
    def _end_of_turn(self) -> TokenIds:
        """The stop token that the template puts after a response, else the tokenizer's own."""
        after = ""
        if self.chat.uses_template:
            after = self.chat.render([ASKED, {"role": "assistant", "content": SAID}], closed=True).rpartition(SAID)[2]
        return self._first_stop(after) or self._first_stop(self.chat.tokenizer.eos_token or "")

    @cached_property
    def _end_of_calls(self) -> TokenIds:
        """Some templates have a stop token that asks for results."""
        if not self.chat.tool_format.is_own:
            return self._end_of_turn
        before, shown = self.chat.tool_format.exchange([PROBE], [{"role": "tool", "content": SEEN}])
        after = self.chat.render(before + shown, PROBE_TOOLS).rpartition(LAST_VALUE)[2].partition(SEEN)[0]
        return self._first_stop(after) or self._end_of_turn

    def _first_stop(self, text: str) -> TokenIds:
        return tuple(id for id in self.chat.encode_text(text) if id in self.stop_ids)[:1]
