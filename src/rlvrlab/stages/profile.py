"""Measures one signal with the starting model, a piece of the pool at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rlvrlab.core.files import atomic_folder, read_json, remove_folder, write_json
from rlvrlab.core.hashing import digest, digest_path
from rlvrlab.core.meter import Meter
from rlvrlab.core.parts import Context
from rlvrlab.core.progress import progress
from rlvrlab.core.records import Problem
from rlvrlab.core.registry import build
from rlvrlab.core.seams import Signal, Survey
from rlvrlab.data import large_tables
from rlvrlab.data.large_tables import Row
from rlvrlab.data.tables import open_parquet, stream_problems, write_rows
from rlvrlab.engines.cluster.restarts import restarting
from rlvrlab.pipeline.job import Job
from rlvrlab.stages.common import JobModels, context_of
from rlvrlab.stages.scratch import scratch_folder


@dataclass
class Work:
    items: Iterable[Any]
    total: int
    piece_size: int
    rows: Callable[[list[Any]], list[Row]]


def profile(job: Job) -> None:
    restarting(job.name, lambda: _profile(job))


def _profile(job: Job) -> None:
    signal, models = build(job.options["signal"]), JobModels(job)
    context = context_of(job, models)
    context.reads = signal.reads
    with scratch_folder(job) as scratch:
        work = _survey(signal, context) if isinstance(signal, Survey) else _pool(signal, models, context)
        pieces = scratch / "pieces" / digest([digest_path(Path(file)) for file in job.files])
        _measure(work, signal, models, context, pieces)
        large_tables.join(sorted(pieces.glob("[0-9]*/rows.parquet")), job.out / "table.parquet")
        count: dict[str, float] = {"rows" if isinstance(signal, Survey) else "problems": work.total}
        job.write_stats(count | context.meter.values() | models.charge())
        remove_folder(pieces.parent)


def _survey(signal: Survey, context: Context) -> Work:
    """A row at a time, since a survey's table may work each one out only when it is read."""
    table = signal.survey(context)
    return Work(table, len(table), 1, lambda ids: [{"id": id} | table[id] for id in ids])


def _pool(signal: Signal, models: JobModels, context: Context) -> Work:
    path = models.job.input("problems")

    def pool() -> Iterator[Problem]:
        # Arms share this table, so it must not depend on labels that some of them may not see.
        return (problem.withheld(signal.columns | context.environment.columns) for problem in stream_problems(path))

    def rows(piece: list[Problem]) -> list[Row]:
        return [{"id": problem.id} | row for problem, row in zip(piece, signal.measure(piece, context), strict=True)]

    signal.calibrate(pool(), context)
    return Work(pool(), open_parquet(path).metadata.num_rows, models.piece_size(getattr(signal, "samples", 1)), rows)


def _measure(work: Work, signal: Signal, models: JobModels, context: Context, folder: Path) -> None:
    """Each piece is a folder, named by how many rows are done with it, so that a killed run goes on."""
    name, stream, done = models.job.name, context.rng(signal).bit_generator, 0
    if last := max(folder.glob("[0-9]*"), default=None):
        state, done = read_json(last / "state.json"), int(last.name)
        context.meter, stream.state = Meter(**state["meter"]), state["stream"]
        models.ledger.clear()
        models.ledger.update(state["ledger"])
        print(f"{name}: resuming after {done} of {work.total}", file=sys.stderr)

    waiting = islice(work.items, done, None)
    with progress(name, work.total, done) as advance:
        while piece := list(islice(waiting, work.piece_size)):
            rows, done = work.rows(piece), done + len(piece)
            with atomic_folder(folder / f"{done:010d}") as out:
                write_rows(rows, out / "rows.parquet")
                state = {"meter": vars(context.meter), "ledger": models.ledger, "stream": stream.state}
                write_json(out / "state.json", state)
            advance(len(piece), "")
