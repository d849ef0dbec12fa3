"""What every reader yields, and the limits on it."""

import base64
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

MAX_ROW_CHARACTERS = 16_000_000
MAX_DEPTH = 64

TOO_LARGE = f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten or remove it."
TOO_DEEP = f"the row is nested past the limit of {MAX_DEPTH} levels. Flatten or remove it."
IMAGE_SIGNATURES = b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"

Rows = Iterator[tuple[str, Any]]  # each row after its place, such as "train.csv, line 3"
Note = Callable[[str], None]  # tells the user of something that was skipped or assumed


class BadRow(Exception):
    """The cause and the fix. Whoever knows the row's place turns it into a UserError."""


class HoldsImage(BadRow):
    """A value that JSON has no place for."""


class WrittenFloat(float):
    """A JSON number that remembers its spelling, so that an answer of 1.50 stays 1.50."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def as_json(value: Any, depth: int = 1, for_image: Callable[[Any], Any] | None = None) -> Any:
    """The value in JSON's types. Dates, decimals and the like become text, and an image what `for_image` gives."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > MAX_DEPTH:
        raise BadRow(TOO_DEEP)
    if isinstance(value, dict):
        return {
            str(key): item if type(item) is str else as_json(item, depth + 1, for_image) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_json(item, depth + 1, for_image) for item in value]
    if isinstance(value, set | frozenset):
        return as_json(sorted(value, key=str), depth, for_image)
    if is_pillow(value) or (isinstance(value, bytes) and _is_image_file(value)):
        if for_image is None:
            raise HoldsImage("an image stands where text should. Give it a column of its own, named images.")
        return for_image(value)
    if isinstance(value, bytes):
        return _bytes_as_text(value)
    if hasattr(value, "tolist"):  # NumPy's
        return as_json(value.tolist(), depth, for_image)
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def is_pillow(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def characters(value: Any) -> int:
    """The size of a row that was never text."""
    if isinstance(value, dict):
        return sum(map(characters, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(characters, value))
    return len(value) if isinstance(value, str | bytes) else 1


def _is_image_file(value: bytes) -> bool:
    return value.startswith(IMAGE_SIGNATURES) or value[8:15] == b"WEBPVP8" or value[4:12] == b"ftypavif"


def _bytes_as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()
