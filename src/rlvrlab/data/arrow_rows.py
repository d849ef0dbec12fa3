"""Reads Parquet files, saved `datasets` folders and hub data sets."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.data.options import DataSource
from rlvrlab.data.rows import MAX_ROW_CHARACTERS, TOO_LARGE, Note, Rows, characters
from rlvrlab.data.text import open_bytes

ROWS_AT_ONCE = 256
ROWS_WITH_BYTES_AT_ONCE = 16  # each may hold megabytes of images


def parquet(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def as_written(column: Any) -> Any:
        """Widened directly, a 32-bit 0.1 would become 0.10000000149."""
        return column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column

    try:
        with open_bytes(path) as file:
            table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)  # or it reads whole row groups
            if len(set(table.schema_arrow.names)) < len(table.schema_arrow.names):
                raise UserError(f"{path}: two columns have the same name. Rename one.")
            batches = (
                {name: as_written(batch[name]).to_pylist() for name in batch.schema.names}
                for batch in table.iter_batches(_rows_at_once(table.schema_arrow))
            )
            yield from _numbered(str(path), batches)
    except (pa.ArrowException, OSError, EOFError, ValueError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {first_line(error)}. Copy or save it again.") from None


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    )


def saved_dataset(folder: Path, split: str | None, note: Note) -> Rows:
    from datasets import load_from_disk

    try:
        loaded = load_from_disk(str(folder))
    except Exception as error:
        raise UserError(f"{folder} cannot be loaded: {first_line(error)}. Save it again with save_to_disk.") from None
    return _dataset_rows(str(folder), loaded, split, note)


def hub(source: DataSource, note: Note) -> Rows:
    from datasets import load_dataset

    try:
        loaded = load_dataset(source.hub, source.config, split=source.split, revision=source.revision)
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")  # its later lines list the configs
        raise UserError(
            f"{source.hub} is not a file or folder here, and the hub did not serve it ({cause}). "
            "Check the name, config, split and network; a gated data set needs HF_TOKEN."
        ) from None
    return _dataset_rows(source.name, loaded, source.split, note)


def choose_split(name: str, splits: Collection[str], wanted: str | None, note: Note) -> str:
    """One split never stands in for another: that could evaluate on the training set."""
    chosen = wanted or (next(iter(splits)) if len(splits) == 1 else "train")
    if chosen not in splits:
        raise UserError(f"{name} has no split '{chosen}'. Set `split` to one of: {', '.join(sorted(splits))}.")
    if len(splits) > 1:
        note(f"{name}: reading the split {chosen}, of {', '.join(sorted(splits))}.")
    return chosen


def _dataset_rows(name: str, loaded: Any, split: str | None, note: Note) -> Rows:
    if isinstance(loaded, dict):
        split = choose_split(name, loaded, split, note)
        name, loaded = f"{name}, split {split}", loaded[split]
    _leave_images_encoded(loaded.info.features)
    try:
        yield from _numbered(name, loaded.with_format(None).iter(_rows_at_once(loaded.data.schema)))
    except (ImportError, OSError, ValueError) as error:
        raise UserError(f"{name} cannot be decoded: {first_line(error)}. Keep only text and images.") from None


def _leave_images_encoded(feature: Any) -> None:
    """So that rows hold each file's own bytes."""
    if type(feature).__name__ == "Image":
        feature.decode = False
    elif hasattr(feature, "feature"):  # a list
        _leave_images_encoded(feature.feature)
    elif isinstance(feature, dict | list):
        for inner in feature.values() if isinstance(feature, dict) else feature:
            _leave_images_encoded(inner)


def _rows_at_once(schema: Any) -> int:
    return ROWS_WITH_BYTES_AT_ONCE if "binary" in str(schema.types) else ROWS_AT_ONCE


def _numbered(name: str, batches: Iterable[dict[str, list[Any]]]) -> Rows:
    rows: Iterator[dict[str, Any]] = (
        dict(zip(batch, values, strict=True)) for batch in batches for values in zip(*batch.values(), strict=True)
    )
    for number, row in enumerate(rows, 1):
        if characters(row) > MAX_ROW_CHARACTERS:
            raise UserError(f"{name}, row {number}: {TOO_LARGE}")
        yield f"{name}, row {number}", row
