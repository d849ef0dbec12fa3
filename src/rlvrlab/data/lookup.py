"""Tasks for the lab's `lookup` environment: follow two references through a table that only a tool can read."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from rlvrlab.core.errors import UserError
from rlvrlab.core.hashing import seed_of

DIGITS = {1: (2, 4), 2: (5, 7), 3: (8, 10), 4: (11, 13), 5: (14, 16)}  # the fewest and most in a reference, by tier
MAX_MISSES = 10_000


def problems(split: str, tiers: Sequence[int] = tuple(DIGITS)) -> Iterator[dict[str, Any]]:
    """A record is filed under its reference's digits in order. The prompt shows only the first reference."""
    if not tiers or not set(tiers) <= DIGITS.keys():
        raise UserError("lookup needs a list of tiers from 1 to 5. Give one, or leave it out.")
    rng, seen, misses = random.Random(seed_of("lookup", split)), set(), 0
    for tier in cycle(tiers):
        first, second = _reference(rng, tier), _reference(rng, tier)
        while _is_held_out(first) != (split == "test") or _key(first) == _key(second):
            first = _reference(rng, tier)
        misses = misses + 1 if first in seen else 0
        if misses > MAX_MISSES:
            return
        if not misses:
            seen.add(first)
            answer = str(rng.randrange(100, 1000))
            table = [[_key(first), second], [_key(second), answer]]
            yield {"question": f"find {first}", "answer": answer, "tier": tier, "table": table}


def _reference(rng: random.Random, tier: int) -> str:
    return "".join(rng.choices("123456789", k=rng.randint(*DIGITS[tier])))


def _key(reference: str) -> str:
    return "".join(sorted(reference))


def _is_held_out(reference: str) -> bool:
    """By its key, so that no training prompt is a test prompt in another order."""
    return seed_of("lookup", _key(reference)) % 5 == 0
