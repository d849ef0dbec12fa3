"""Arrays for each problem, within a fixed amount of memory."""

from collections.abc import Iterable

import numpy as np

Arrays = dict[str, np.ndarray]
STORED = np.float16  # for embeddings


class Shelf:
    """When it is full, newcomers are turned away. Dropping the oldest would keep none for as long as an epoch."""

    def __init__(self, entries: dict[str, Arrays] | None = None) -> None:
        self.entries = entries or {}
        self.used = _size(self.entries.values())

    def put(self, key: str, arrays: Arrays, megabytes: float) -> bool:
        """Replaces the key's entry, or removes it if the new one does not fit. Returns whether it fits."""
        self.used -= _size([self.entries.pop(key, {})])
        if fits := self.used + _size([arrays]) <= megabytes * 2**20:
            self.entries[key] = {name: array.copy() for name, array in arrays.items()}  # a view would hold its base
            self.used += _size([arrays])
        return fits


def _size(entries: Iterable[Arrays]) -> int:
    return sum(array.nbytes for arrays in entries for array in arrays.values())


def cosines(first_AD: np.ndarray, second_BD: np.ndarray) -> np.ndarray:
    """Scaled anew, as rounding for storage has changed their lengths."""
    first_AD, second_BD = (each.astype(np.float64) for each in (first_AD, second_BD))
    lengths_AB = np.outer(np.linalg.norm(first_AD, axis=1), np.linalg.norm(second_BD, axis=1))
    return np.asarray(first_AD @ second_BD.T / lengths_AB)
