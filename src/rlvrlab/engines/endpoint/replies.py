"""A server's reply: reading it, and keeping it on disk."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.files import FORMAT, read_json, write_json

FINISHED = {"stop", "tool_calls", "eos", "eos_token", "end_turn", "stop_sequence"}
TRUNCATED = {"length", "max_tokens", "model_length"}
HIDDEN = "[key]"


class Unusable(Exception):
    """Says what the server sent in place of a reply, and what to do."""


class RawCall(BaseModel):
    id: str
    name: str
    arguments: str


class Reply(BaseModel):
    text: str
    calls: list[RawCall]
    truncated: bool
    prompt_tokens: NonNegativeInt
    tokens: NonNegativeInt

    @classmethod
    def of(cls, body: str, secret: str = "") -> Self:
        """Raises Unusable for anything that is not the model's own answer."""
        try:
            plain = well_formed(json.dumps(json.loads(body), ensure_ascii=False))
            return cls._of(json.loads(plain.replace(secret, HIDDEN) if secret else plain))
        except (ValueError, LookupError, TypeError, AttributeError):
            what = "something that is not a chat completion" if body.strip() else "an empty body"
            raise Unusable(f"{what}. Check that url is the API's root, which usually ends in /v1") from None

    @classmethod
    def _of(cls, body: dict[str, Any]) -> Self:
        if not body.get("choices") and (error := body.get("error")):  # some gateways send one with HTTP 200
            said = str(error.get("message") if isinstance(error, dict) else error)
            raise Unusable(f"an error, {said[:300]!r}. Run again, or see the server's log")
        choice, usage = body["choices"][0], body.get("usage") or {}
        if (reason := choice["finish_reason"]) == "content_filter":
            raise Unusable("a reply that its content filter withheld. Remove that problem, or use another server")
        if reason not in FINISHED | TRUNCATED:
            raise Unusable("a reply that neither ended nor reached the token limit. See the server's log")
        message, tokens = choice["message"], usage.get("completion_tokens")
        text = message.get("refusal") or message.get("content")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        calls = [_call(call) for call in message.get("tool_calls") or ()]
        if tokens is None or (not tokens and (text or calls)):
            raise Unusable("a reply without usage, so its tokens cannot be counted. Turn usage on in the server")
        # Null is an answer where the tokens are accounted for: by calls, by thinking, or by the end token alone.
        has_thought = message.get("reasoning") or message.get("reasoning_content") or reason in TRUNCATED
        if text is None and not (calls or has_thought or tokens == 1):
            raise Unusable("a reply whose content is null. See the server's log")
        prompt_tokens = usage.get("prompt_tokens") or 0
        text = "" if text is None else text
        return cls(text=text, calls=calls, truncated=reason in TRUNCATED, prompt_tokens=prompt_tokens, tokens=tokens)


def _call(call: dict[str, Any]) -> RawCall:
    arguments = call["function"].get("arguments") or "{}"
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return RawCall(id=call.get("id") or "", name=call["function"]["name"], arguments=written)


def vectors_in(body: str, count: int) -> tuple[np.ndarray, int]:
    """The vectors of an embeddings reply, in the order of the texts, and its tokens if it counts them."""
    try:
        reply = json.loads(body)
        by_index = {row["index"]: row["embedding"] for row in reply["data"]}
        vectors = np.array([by_index[index] for index in range(count)], np.float64)
        if vectors.ndim == 2 and np.isfinite(vectors).all():
            return vectors, int((reply.get("usage") or {}).get("prompt_tokens") or 0)
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise Unusable("something that is not a vector for each text. Check that model is an embedding model")


def well_formed(text: str) -> str:
    """Without the halves of characters that JSON allows and UTF-8 does not."""
    return text.encode(errors="replace").decode()


class Replies:
    """A file a reply, named by all that was asked. Each is written whole, so processes can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, *asked: object) -> Path:
        text = json.dumps([FORMAT, *asked], sort_keys=True, default=lambda image: image.digest)
        name = hashlib.sha256(text.encode()).hexdigest()
        return self.folder / name[:2] / f"{name}.json"

    def read(self, path: Path) -> Reply | None:
        try:
            return Reply.model_validate(read_json(path))
        except (OSError, ValueError, TypeError, AttributeError, UserError):  # absent, or damaged
            return None

    def keep(self, path: Path, reply: Reply) -> Reply:
        """If another process has kept one meanwhile, that one stands, so that both go on as a rerun would."""
        if earlier := self.read(path):
            return earlier
        try:
            write_json(path, reply.model_dump())
        except OSError as error:
            raise UserError(f"cannot keep a reply in {self.folder}: {first_line(error)}. Make it writable.") from error
        return reply
