"""One request to a server, through the official client, which retries with back-off and honours Retry-After."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np
import openai

from rlvrlab.core.errors import UserError
from rlvrlab.engines.endpoint.options import RESERVED, SHORTEST_SECRET, Endpoint
from rlvrlab.engines.endpoint.replies import HIDDEN, Reply, Unusable, vectors_in

LOOPBACK = "localhost", "127.0.0.1", "::1"
CONNECT_SECONDS = 10
REFUSED = 400, 422

Answer = TypeVar("Answer")


class Client:
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name, self.endpoint = name, endpoint
        self._key = endpoint.key(name) or ""
        # The library adds these from the environment, where they were meant for one provider and not for any url.
        ambient = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        self._headers = dict.fromkeys(filter(None, [*ambient, "OpenAI-Organization", "OpenAI-Project"]), openai.omit)
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit
        is_local = urlsplit(endpoint.url).hostname in LOOPBACK  # which no proxy could reach
        api = openai.OpenAI(
            base_url=endpoint.url,
            api_key="in the headers",  # or it would read OPENAI_API_KEY
            max_retries=endpoint.retries,
            timeout=openai.Timeout(endpoint.timeout, connect=min(endpoint.timeout, CONNECT_SECONDS)),
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local),
        )
        self._create = api.chat.completions.with_raw_response.create
        self._embed = api.embeddings.with_raw_response.create
        self._quirks: frozenset[str] = frozenset()  # what the server's refusals have taught

    def ask(self, fields: dict[str, Any], about: str) -> Reply:
        secret = self._key if len(self._key) >= SHORTEST_SECRET else ""
        return self._explained(lambda: Reply.of(self._post(fields, self._quirks), secret), fields, about)

    def embed(self, texts: list[str], about: str) -> tuple[np.ndarray, int]:
        """A vector for each text, and the tokens in all."""
        body = {key: value for key, value in self.endpoint.body.items() if value is not None}
        asked = {"model": self.endpoint.model, "input": texts, "encoding_format": "float", "extra_body": body}
        return self._explained(
            lambda: vectors_in(self._embed(**asked, extra_headers=self._headers).text, len(texts)), body, about
        )

    def _explained(self, call: Callable[[], Answer], fields: dict[str, Any], about: str) -> Answer:
        try:
            return call()
        except Unusable as error:
            failure = f"answered {about} with {self._without_key(str(error))}"
        except openai.APIStatusError as error:
            failure = self._refusal(error, fields, about)
        except openai.APITimeoutError:
            failure = f"timed out, {self._tries}. Check the server, raise timeout, or lower concurrency"
        except openai.APIConnectionError:
            failure = f"could not be reached or hung up, {self._tries}. Check url, and that the server is running"
        # Raised out here, so that it does not carry the library's error, which holds the request's headers.
        raise UserError(f"endpoint {self.name}, at {self.endpoint.url}, {failure}. Replies so far are kept.")

    def _post(self, fields: dict[str, Any], quirks: frozenset[str]) -> str:
        """Adapts to the two refusals whose remedy leaves the reply's distribution as it was."""
        body = dict(fields)
        if "max_completion_tokens" in quirks:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "seed" in quirks:
            body.pop("seed", None)
        messages = body.pop("messages")
        try:
            response = self._create(
                model=self.endpoint.model, messages=messages, extra_body=body, extra_headers=self._headers
            )
        except openai.APIStatusError as error:
            named = {word for word in ("max_completion_tokens", "seed") if _names(error, word)}
            if not named - quirks:
                raise
            return self._post(fields, quirks | named)
        self._quirks |= quirks
        return str(response.text)

    @property
    def _tries(self) -> str:
        return f"with retries: {self.endpoint.retries}"

    def _refusal(self, error: Any, fields: dict[str, Any], about: str) -> str:
        status, variable = error.status_code, self.endpoint.key_env
        if status in (401, 403):  # its words are left out: they often quote part of the key
            fix = f"Check the key in {variable}" if variable else "Name the variable that holds its key in key_env"
            return f"denied access (HTTP {status}). {fix}"
        said = f"HTTP {status}: {words}" if (words := self._without_key(_words(error))[:300]) else f"HTTP {status}"
        if status < 400 or status in (404, 405):
            return f"has no such address or model ({said}). Check model, and url, which usually ends in /v1"
        if status == 429:
            return f"is over its rate limit or quota, {self._tries} ({said}). Lower concurrency, or wait"
        if status in (408, 409) or status >= 500:
            return f"failed, {self._tries} ({said}). See the server's log"
        if field := next((key for key in fields if key not in RESERVED and _names(error, key)), None):
            return f"refused {field} ({said}). To leave it to the server, set body: {{{field}: null}}"
        return f"refused {about} ({said}). Change the prompt, the token limit or the model"

    def _without_key(self, text: str) -> str:
        """Hides every word with a stretch of the key in it, since a server may cut or escape what it quotes."""
        size = min(len(self._key), SHORTEST_SECRET)
        stretches = [self._key[start : start + size] for start in range(len(self._key) - size + 1)] if size else []
        return " ".join(HIDDEN if any(each in word for each in stretches) else word for word in text.split())


def _words(error: Any) -> str:
    body = error.body
    said = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(said or "")).rstrip(". ")


def _names(error: Any, field: str) -> bool:
    return error.status_code in REFUSED and bool(re.search(rf"\b{re.escape(field)}\b", _words(error)))
