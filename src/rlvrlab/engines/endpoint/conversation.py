"""Messages where other models have tokens.

An endpoint has no tokenizer, so its context is the conversation itself: a line of JSON for the prompt and for each
later exchange, an id a byte. A reply's tokens are negative placeholders, as many as the server counted.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from itertools import zip_longest
from typing import Any

from rlvrlab.core.images import IMAGE, Image
from rlvrlab.core.records import Action, Call, Message, TokenIds
from rlvrlab.core.service import Tool
from rlvrlab.engines.endpoint.replies import RawCall, Reply, well_formed

ORIENTATION = 0x0112  # an EXIF tag


def pack(messages: list[Message], tools: Sequence[Tool] = ()) -> TokenIds:
    line = json.dumps({"messages": messages, "tools": list(tools)}, ensure_ascii=False, default=Image.as_json)
    return tuple(f"{well_formed(line)}\n".encode())


def unpack(context: TokenIds) -> tuple[list[Message], list[Tool]]:
    """Raises ValueError for ids that `pack` did not make."""
    first, *later = map(json.loads, bytes(id for id in context if id >= 0).splitlines())
    messages = [message for line in (first, *later) for message in line["messages"]]
    for message in messages:
        if images := message.pop("images", None):
            message["images"] = list(map(Image.from_json, images))
    return messages, first["tools"]


def as_sent(message: Message) -> Message:
    """With each image in the place of its mark."""
    if "images" not in message:
        return message
    parts: list[dict[str, Any]] = []
    for text, image in zip_longest(message["content"].split(IMAGE, len(message["images"])), message["images"]):
        parts += [{"type": "text", "text": text}] if text else []
        parts += [{"type": "image_url", "image_url": {"url": _data_url(image)}}] if image else []
    return {key: value for key, value in message.items() if key != "images"} | {"content": parts}


def _data_url(image: Image) -> str:
    """The pixels that a local model would see. A photograph that needs no change stays small."""
    header = image.header()
    if (header.format, header.mode, header.getexif().get(ORIENTATION, 1)) == ("JPEG", "RGB", 1):
        return f"data:image/jpeg;base64,{b64encode(image.content()).decode()}"
    image.open().save(file := BytesIO(), "PNG", icc_profile=None)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


class EndpointTurns:
    """Turns after the first, with the API's own tool calls."""

    def __init__(self) -> None:
        self._actions: list[Action] = []

    def placeholder(self, reply: Reply) -> int:
        """The id by which `read` finds this reply."""
        self._actions.append(Action(reply.text, tuple(map(_read_call, reply.calls))))
        return -len(self._actions)

    def read(self, tokens: Sequence[int], tools: Sequence[Tool]) -> Action:
        return self._actions[-1 - tokens[-1]] if tokens else Action("")

    def write(self, action: Action, tools: Sequence[Tool]) -> TokenIds:
        raise NotImplementedError("only a model that trains plays given turns")

    def observe(self, action: Action, observation: list[Message], tools: Sequence[Tool]) -> TokenIds:
        ids = [call.id or f"call{number:05d}" for number, call in enumerate(action.calls)]
        said: Message = {"role": "assistant", "content": action.text}
        if action.calls:
            said["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
                for id, call in zip(ids, action.calls, strict=True)
            ]
        shown = []
        for message in observation:  # the API takes a result only in answer to a call
            answers = message["role"] == "tool" and ids
            shown.append(message | ({"tool_call_id": ids.pop(0)} if answers else {"role": "user"}))
        return pack([said, *shown])


def _read_call(call: RawCall) -> Call:
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return Call(call.name, arguments, id=call.id)
    return Call(call.name, {}, "the arguments are not a JSON object", call.id)
