"""Generated pictures of coloured shapes on a grid, with questions that count them."""

import random
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import accumulate, product
from typing import Any

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.images import IMAGE
from rlvrlab.data.lab import ANSWER, END_THINK, HINT, THINK

COLOURS = {"red": (220, 30, 30), "green": (20, 160, 50), "blue": (30, 70, 230), "yellow": (240, 200, 0)}
KINDS = "circle", "square", "triangle"
ASKS = "colour", "kind", "both"  # what a question names
PALETTE = [255, 255, 255, *(level for colour in COLOURS.values() for level in colour)]
WORDS = ("count ", "rows ", *COLOURS, *(f"{kind}s" for kind in KINDS))  # a token each, for the lab's vision model
ORDINALS = "first", "second", "third", "fourth", "fifth", "sixth"
SMALLEST_CELL = 8  # pixels: in fewer, a circle looks like a square
LARGEST_SIZE = 2048

Shape = tuple[str, str]  # its colour and kind
Cells = list[Shape | None]  # row by row


def problems(
    split: str,
    size: int = 48,
    grid: int = 3,
    colours: Sequence[str] = ("red", "green", "blue"),
    kinds: Sequence[str] = ("circle", "square"),
    asks: Sequence[str] = ("colour", "both"),
    words: bool = False,
    hinted: float = 0.0,
    seed: int = 0,
) -> Iterator[dict[str, Any]]:
    """Counts from 1 up are about equally common. An arrangement is in one split, whatever the seed or question."""
    _check(size, grid, colours, kinds, asks, hinted)
    rng, shapes = random.Random(seed_of("shapes", split, seed)), list(product(colours, kinds))
    seen: set[tuple[object, ...]] = set()
    misses = 0
    while misses < 10_000:
        ask, (colour, kind) = rng.choice(asks), rng.choice(shapes)
        wanted = [s for s in shapes if (ask == "kind" or s[0] == colour) and (ask == "colour" or s[1] == kind)]
        things = {"colour": f"{colour} shapes" if words else colour, "kind": f"{kind}s", "both": f"{colour} {kind}s"}
        cells = _arrange(rng, grid, wanted, [shape for shape in shapes if shape not in wanted])
        key, is_held_out = (things[ask], *cells), seed_of("shapes", cells) % 5 == 0
        misses = misses + 1 if key in seen or is_held_out != (split == "test") else 0
        if not misses:
            seen.add(key)
            counts = [sum(cell in wanted for cell in cells[row * grid : (row + 1) * grid]) for row in range(grid)]
            question, hint, demonstration = (_in_words if words else _compact)(things[ask], counts)
            yield {
                "question": IMAGE + question + (HINT + hint) * (rng.random() < hinted),
                "images": [_draw(cells, grid, size)],
                "answer": str(sum(counts)),
                "demonstration": demonstration,
                "hint": hint,
                "empty_hint": (_in_words if words else _compact)(things[ask], [1] * grid)[1],  # names every row
                "asks": ask,
            }


def _check(
    size: int, grid: int, colours: Sequence[str], kinds: Sequence[str], asks: Sequence[str], hinted: float
) -> None:
    for name, given, known in (("colours", colours, COLOURS), ("kinds", kinds, KINDS), ("asks", asks, ASKS)):
        if isinstance(given, str) or not given:
            raise UserError(f"shapes needs a list as `{name}`. Choose from {', '.join(known)}.")
        if unknown := [each for each in given if each not in known]:
            raise UserError(f"shapes has no '{unknown[0]}' among its {name}. {suggest(str(unknown[0]), known)}")
    if not 2 <= grid <= len(ORDINALS):
        raise UserError(f"shapes cannot draw a grid of {grid}. Set `grid` from 2 to {len(ORDINALS)}.")
    if not grid * SMALLEST_CELL <= size <= LARGEST_SIZE:
        raise UserError(f"shapes cannot draw {size} pixels. Set `size` from {grid * SMALLEST_CELL} to {LARGEST_SIZE}.")
    if not 0 <= hinted <= 1:
        raise UserError(f"shapes cannot hint a share of {hinted}. Set `hinted` from 0 to 1.")


def _arrange(rng: random.Random, grid: int, wanted: list[Shape], others: list[Shape]) -> Cells:
    """Never none of the wanted shapes: a hint of where they are would then be the answer."""
    count = rng.randint(1, 2 * grid - 1)
    cells: Cells = [rng.choice(wanted) for _ in range(count)]
    cells += [rng.choice(others) if others and rng.random() < 0.5 else None for _ in range(grid**2 - count)]
    rng.shuffle(cells)
    return cells


def _compact(things: str, counts: list[int]) -> tuple[str, str, str]:
    """Rows are letters, so that no hint holds the answer's digit. The scratchpad is the total after each row."""
    rows = "".join(letter for letter, count in zip("abcdef", counts, strict=False) if count)
    totals = " ".join(map(str, accumulate(counts)))
    return f"count {things}", f"rows {rows}", f"{THINK}{totals}{END_THINK}{ANSWER}{sum(counts)}"


def _in_words(things: str, counts: list[int]) -> tuple[str, str, str]:
    *earlier, last = (name for name, count in zip(ORDINALS, counts, strict=False) if count)
    rows = f"{', '.join(earlier)} and {last} rows" if earlier else f"{last} row"
    hint = f"Look only at the {rows} from the top. Go from left to right, and count just the {things}."
    working = " ".join(f"The {name} row has {count}." for name, count in zip(ORDINALS, counts, strict=False))
    return f"How many {things} are there?", hint, f"{working}\n{ANSWER}{sum(counts)}"


def _draw(cells: Cells, grid: int, size: int) -> bytes:
    """A PNG with a palette, which is small enough to be stored in the table."""
    from PIL import Image, ImageDraw

    image, file, side = Image.new("P", (size, size)), BytesIO(), size // grid
    image.putpalette(PALETTE)
    pen, margin = ImageDraw.Draw(image), side // 8
    for number, cell in enumerate(cells):
        if cell:
            left, top = (place * size // grid + margin for place in (number % grid, number // grid))
            right, bottom = (start + side - 2 * margin - 1 for start in (left, top))
            ink = 1 + list(COLOURS).index(cell[0])
            if cell[1] == "triangle":
                pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], ink)
            else:
                (pen.ellipse if cell[1] == "circle" else pen.rectangle)((left, top, right, bottom), ink)
    image.save(file, "PNG")
    return file.getvalue()
