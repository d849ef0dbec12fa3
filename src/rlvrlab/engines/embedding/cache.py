"""Vectors on disk, by the hash of their text. SQLite makes writes whole, and lets processes share the file."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlvrlab.core.errors import UserError, first_line

MOST_BYTES = 2**30  # of one embedder's vectors. Training makes new texts without end, and few come back
WAIT_SECONDS = 120  # for another process's write


class Embedded(NamedTuple):
    vector: np.ndarray
    tokens: int  # kept with it, so that the ledger is the same with a cache and without


class VectorCache:
    def __init__(self, file: Path) -> None:
        self.file = file

    def read(self, texts: Iterable[str]) -> dict[str, Embedded]:
        with self._open() as database:
            return _found(database, texts)

    def keep(self, fresh: Mapping[str, Embedded]) -> dict[str, Embedded]:
        """Where another process has kept one meanwhile, that one stands, so that both go on as a rerun would."""
        rows = [(_key(text), vector.astype("<f4").tobytes(), tokens) for text, (vector, tokens) in fresh.items()]
        with self._open() as database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)
            kept, room = _found(database, fresh), MOST_BYTES // len(rows[0][1])
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [room])
            return kept

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.file, WAIT_SECONDS)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB, tokens INTEGER)")
                yield database
        except (sqlite3.Error, OSError) as error:
            fix = "Make its folder writable, or delete the file, which is only a cache"
            raise UserError(f"cannot keep embeddings in {self.file}: {first_line(error)}. {fix}.") from error


def _found(database: sqlite3.Connection, texts: Iterable[str]) -> dict[str, Embedded]:
    query = "SELECT vector, tokens FROM vectors WHERE key = ?"
    rows = ((text, row) for text in texts for row in database.execute(query, [_key(text)]).fetchall())
    return {text: Embedded(np.frombuffer(vector, "<f4"), tokens) for text, (vector, tokens) in rows}


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
