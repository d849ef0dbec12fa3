"""An entry under `endpoints`. No error here repeats a value, since a key may have been pasted into any of them."""

import json
import os
import re
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, ValidationError, field_validator, model_validator

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.options import Options

POINTER = "endpoint.json"  # in the folder that stands for an endpoint in the graph
IDENTITY = {"url", "model", "body"}  # all that can change a reply
RESERVED = {"model", "messages", "input", "tools", "n", "stream", "max_tokens", "max_completion_tokens"}
SECRET = re.compile(r"(^|(api|access|auth)[_-]?)(key|token)$|secret|password|authorization|headers", re.IGNORECASE)
SHORTEST_SECRET = 8  # a placeholder such as EMPTY is no secret, and could be any text's word
USE_THE_ENVIRONMENT = "Put the key in an environment variable, and give that variable's name as key_env."


class Endpoint(Options):
    url: str
    model: str = Field(min_length=1)
    body: dict[str, JsonValue] = {}  # more fields of each request; null leaves one of ours out
    key_env: str | None = None
    concurrency: int = Field(8, ge=1, le=1000)  # the client's pool has no more connections
    retries: NonNegativeInt = 6
    timeout: PositiveFloat = 600  # seconds
    evaluate: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _keeps_secrets(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(given, dict):
            raise ValueError("expected keys and values, like {url: URL, model: NAME}.")
        if _names_a_secret(given):
            raise ValueError(f"DVC and MLflow keep copies of this file, so it takes no key. {USE_THE_ENVIRONMENT}")
        for name in map(str, given.keys() - cls.model_fields.keys()):
            shown = f" '{name}'" if re.fullmatch(r"[a-z_]{1,20}", name) else ""
            raise ValueError(f"unknown key{shown}. {suggest(name, cls.model_fields)}")
        try:
            endpoint = validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must").rstrip(".")
            cause = "this key is required. Add it" if first["type"] == "missing" else cause
            raise ValueError(f"{first['loc'][0]}: {cause}.") from None
        key = os.environ.get(endpoint.key_env or "", "").strip()
        if len(key) >= SHORTEST_SECRET and key in json.dumps(endpoint.identity):
            raise ValueError(f"the value of {endpoint.key_env} is written here. Remove it: key_env alone sends it.")
        return endpoint

    @field_validator("url")
    @classmethod
    def _is_a_bare_address(cls, url: str) -> str:
        if re.search(r"[@?#]", url):
            raise ValueError(f"a user, a password or a query could hold a key, so it takes none. {USE_THE_ENVIRONMENT}")
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or re.search(r"[^!-~]", url):
            raise ValueError("expected an address such as http://127.0.0.1:8000/v1.")
        return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/embeddings")

    @field_validator("key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, in capitals and without $, and not the key.")
        return name

    @field_validator("body")
    @classmethod
    def _leaves_the_question_alone(cls, body: dict[str, Any]) -> dict[str, Any]:
        if clash := body.keys() & RESERVED:
            raise ValueError(f"each request sets its own {min(clash)}. Remove it.")
        return body

    @property
    def identity(self) -> dict[str, Any]:
        return self.model_dump(include=IDENTITY)

    def key(self, name: str) -> str | None:
        if self.key_env is None:
            return None
        key = os.environ.get(self.key_env, "").strip()
        if not re.fullmatch(r"[ -~]+", key):
            state = "has characters that HTTP cannot send" if key else "is not set"
            raise UserError(f"endpoint {name}: the environment variable {self.key_env} {state}. Export the key in it.")
        return key


def _names_a_secret(given: Any) -> bool:
    return isinstance(given, dict) and any(SECRET.search(str(k)) or _names_a_secret(v) for k, v in given.items())
