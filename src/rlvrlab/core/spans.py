"""From places in a response's text to its sampled tokens, which need not be those that the tokenizer would choose."""

from bisect import bisect_right
from collections.abc import Sequence

from rlvrlab.core.records import Rollout
from rlvrlab.core.service import Model


def last_marker(rollout: Rollout, markers: Sequence[str], model: Model) -> int | None:
    """The token in which the last of any of these texts begins. Only the last turn is searched."""
    start = max((exchange.end for exchange in rollout.exchanges if exchange.end < len(rollout)), default=0)
    tokens = rollout.tokens[start:].tolist()
    text = model.decode(tokens)
    character = max(map(text.rfind, markers))
    return None if character < 0 else start + token_at(character, tokens, model)


def token_at(character: int, tokens: Sequence[int], model: Model) -> int:
    """The first token with which the decoded text holds that character."""

    def characters(last: int) -> int:
        return len(model.decode(tokens[: last + 1]).rstrip("\N{REPLACEMENT CHARACTER}"))  # half of a character

    return bisect_right(range(len(tokens)), character, key=characters)
