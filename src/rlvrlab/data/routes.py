"""Sums for the lab's model that have many worked solutions: the digits can be added in any order, a line for each."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, product, zip_longest
from typing import Any

from rlvrlab.core.errors import UserError
from rlvrlab.core.hashing import seed_of

LENGTHS = 2, 3, 4, 5


def problems(split: str, digits: Sequence[int] = (3, 4, 5)) -> Iterator[dict[str, Any]]:
    """Lengths take turns, each until it runs out. A sum's demonstration takes one of its routes at random."""
    if not digits or not set(digits) <= set(LENGTHS):
        raise UserError("routes needs a list of digit counts from 2 to 5. Give one, or leave it out.")
    rng = random.Random(seed_of("routes", split))
    every = [list(product(range(1, 10), repeat=length)) for length in sorted(set(digits))]
    for terms in chain.from_iterable(zip_longest(*(rng.sample(sums, len(sums)) for sums in every))):
        if terms and _is_held_out(terms) == (split == "test"):
            row = {"question": f"sum {''.join(map(str, terms))}", "answer": str(sum(terms))}
            yield row | {"demonstration": _worked(rng.sample(terms, len(terms)))}


def _is_held_out(terms: Sequence[int]) -> bool:
    """By its digits, so that no training prompt is a test prompt in another order."""
    return seed_of("routes", sorted(terms)) % 5 == 0


def _worked(route: Sequence[int]) -> str:
    lines = (f"{total}+{term}={total + term}\n" for total, term in zip(accumulate(route), route[1:], strict=False))
    return f"{''.join(lines)}Answer: {sum(route)}"
