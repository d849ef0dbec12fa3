"""Stored tables: Parquet, marked with our format version."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from rlvrlab.core.files import FORMAT, check_format
from rlvrlab.core.images import Image
from rlvrlab.core.records import Label, Origin, Problem

PROBLEM_COLUMNS = dict.fromkeys(
    ["id", "prompt", "messages", "answer", "extra", "demonstration", "history", "images"], pl.String
)
FORMAT_KEY = "rlvrlab.format"
ROWS_AT_ONCE = 20_000  # bounds the copies made while writing


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path, metadata={FORMAT_KEY: str(FORMAT)})


def read_frame(path: Path) -> pl.DataFrame:
    check_format(pl.read_parquet_metadata(path).get(FORMAT_KEY), path)
    return pl.read_parquet(path, glob=False)


def write_rows(rows: Sequence[dict[str, Any]], path: Path) -> None:
    write_frame(pl.DataFrame(rows, infer_schema_length=None), path)


def read_table(path: Path) -> dict[str, dict[str, Any]]:
    """Rows by problem id."""
    return {row.pop("id"): row for row in read_frame(path).iter_rows(named=True)}


def write_problems(problems: Iterable[Problem], path: Path) -> None:
    """Messages and extra columns are stored as JSON, since their shape varies from row to row."""
    rows = (
        (
            problem.id,
            *((problem.prompt, None) if isinstance(problem.prompt, str) else (None, json.dumps(problem.prompt))),
            problem.answer,
            json.dumps(problem.extra),
            problem.demonstration,
            json.dumps(list(map(astuple, problem.history))) if problem.history else None,
            json.dumps(list(map(Image.as_json, problem.images))) if problem.images else None,
        )
        for problem in problems
    )
    frames = [pl.DataFrame(schema=PROBLEM_COLUMNS)]
    while piece := list(islice(rows, ROWS_AT_ONCE)):
        frames.append(pl.DataFrame(list(zip(*piece, strict=True)), schema=PROBLEM_COLUMNS, orient="col"))
    write_frame(pl.concat(frames), path)


def read_problems(path: Path) -> list[Problem]:
    return [_problem(*row) for row in read_frame(path).iter_rows()]


def stream_problems(path: Path) -> Iterator[Problem]:
    """Holds only a few at a time."""
    for piece in open_parquet(path).iter_batches(batch_size=256):
        yield from (_problem(*row.values()) for row in piece.to_pylist())


def open_parquet(path: Path) -> Any:
    from pyarrow.parquet import ParquetFile

    check_format(pl.read_parquet_metadata(path).get(FORMAT_KEY), path)
    return ParquetFile(path, buffer_size=2**20)


def _problem(
    id: str,
    prompt: str,
    messages: str | None,
    answer: str | None,
    extra: str,
    shown: str | None,
    history: str | None,
    stored: str | None = None,
) -> Problem:
    labels = tuple(Label(text, Origin(origin), *rest) for text, origin, *rest in json.loads(history)) if history else ()
    images = tuple(map(Image.from_json, json.loads(stored))) if stored else ()
    return Problem(id, json.loads(messages) if messages else prompt, answer, json.loads(extra), shown, labels, images)
