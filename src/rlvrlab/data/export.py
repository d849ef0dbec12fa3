"""Writes problems for other trainers."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import atomic_folder
from rlvrlab.core.images import IMAGE, Image
from rlvrlab.core.records import Message, Problem

Row = dict[str, Any]
ROWS_WITH_IMAGES_AT_ONCE = 64


def verl_row(problem: Problem, messages: list[Message]) -> Row:
    given = problem.extra.get("extra_info")
    if not isinstance(given, dict):  # the data was not verl's, so a reward will look for its columns here
        given = {name: value for name, value in problem.extra.items() if name != "data_source"}
    return {
        "data_source": problem.extra.get("data_source") or "rlvrlab",
        "prompt": messages,
        "reward_model": {"style": "rule", "ground_truth": problem.answer},
        "extra_info": given | {"id": problem.id} | _label(problem),
    }


def trl_row(problem: Problem, messages: list[Message]) -> Row:
    return problem.extra | {"prompt": messages, "answer": problem.answer} | _label(problem)


def _label(problem: Problem) -> Row:
    return {"label_origin": problem.label.origin.value, "label_confidence": float(problem.label.confidence)}


LAYOUTS: dict[str, Callable[[Problem, list[Message]], Row]] = {"verl": verl_row, "trl": trl_row}


def write_problems(problems: Sequence[Problem], prompts: Sequence[list[Message]], layout: str, path: Path) -> None:
    """`prompts` are the problems' opening messages."""
    images = [problem.images for problem in problems] if any(problem.images for problem in problems) else []
    rows = []
    for problem, prompt in zip(problems, prompts, strict=True):
        messages = [{key: value for key, value in message.items() if key != "images"} for message in prompt]
        if images and layout == "trl":  # in every row, since a column has one type
            messages = [message | {"content": _blocks(message["content"], problem)} for message in messages]
        rows.append(LAYOUTS[layout](problem, messages))
    write(rows, path, images)


def _blocks(content: str, problem: Problem) -> list[Row]:
    blocks: list[Row] = []
    for number, text in enumerate(content.split(IMAGE) if problem.images else [content]):
        blocks += [{"type": "image"}] * (number > 0) + [{"type": "text", "text": text}] * bool(text)
    return blocks


def write(rows: Sequence[Row], path: Path, images: Sequence[Sequence[Image]] = ()) -> None:
    """Parquet if `path` says so, else a folder for `datasets.load_from_disk`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.exists():
        raise UserError(f"{path} already exists, and export overwrites nothing. Name a new one.")
    table = pa.table(
        {name: _column([row.get(name) for row in rows]) for name in dict.fromkeys(k for row in rows for k in row)}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pieces = _with_images(table, images) if images else iter([table])
    first = next(pieces)
    if path.suffix == ".parquet":
        partial = path.with_name(f".{path.name}.partial")
        _write_pieces(pq.ParquetWriter(partial, first.schema), chain([first], pieces))
        partial.replace(path)
        return
    from datasets import Dataset, disable_progress_bars

    disable_progress_bars()
    with atomic_folder(path) as folder, TemporaryDirectory(dir=path.parent) as scratch:
        _write_pieces(pa.ipc.new_stream(file := f"{scratch}/rows.arrow", first.schema), chain([first], pieces))
        Dataset.from_file(file).save_to_disk(folder)


def _write_pieces(writer: Any, pieces: Iterator[Any]) -> None:
    with writer:
        for piece in pieces:
            writer.write_table(piece)


def _with_images(table: Any, images: Sequence[Sequence[Image]]) -> Iterator[Any]:
    """A few rows at a time, with each file's own bytes in a column that `datasets` opens as images."""
    import datasets
    import pyarrow as pa

    table = table.select([name for name in table.column_names if name != "images"])
    features = datasets.Features.from_arrow_schema(table.schema) | {"images": datasets.List(datasets.Image())}
    schema = datasets.Features(features).arrow_schema
    for start in range(0, len(images), ROWS_WITH_IMAGES_AT_ONCE):
        some = images[start : start + ROWS_WITH_IMAGES_AT_ONCE]
        column = pa.array([[{"bytes": image.content()} for image in row] for row in some], schema.field("images").type)
        yield table.slice(start, len(some)).append_column("images", column).replace_schema_metadata(schema.metadata)


def _column(values: list[Any]) -> Any:
    """Values that share no Arrow type become JSON text."""
    import pyarrow as pa

    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        if all(isinstance(value, dict) for value in values):
            names = list(dict.fromkeys(name for value in values for name in value))
            return pa.StructArray.from_arrays([_column([value.get(name) for value in values]) for name in names], names)
        return pa.array([value if value is None or isinstance(value, str) else json.dumps(value) for value in values])
