"""Numbers beside accuracy: one for each problem, so that they get intervals as accuracy does."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from rlvrlab.core.meter import Meter
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch
from rlvrlab.core.seams import Measure

COLUMNS = {"id": pl.String, "name": pl.String, "value": pl.Float64}
Measured = list[tuple[str, str, float]]


def take(measures: Sequence[Measure], batch: Batch, context: Context) -> Measured:
    return [
        (group[0].problem.id, name, float(value))
        for measure in measures
        for group, row in zip(batch, measure.measure(batch, context), strict=True)
        for name, value in row.items()
    ]


def means(measured: Measured) -> dict[str, float]:
    meter = Meter()
    for _, name, value in measured:
        meter.mean(name, value)
    return meter.values()


def summarise(frames: Mapping[str, list[pl.DataFrame]], yardstick: str | None) -> list[dict[str, Any]]:
    """Each model's means, and its paired difference from `yardstick`'s. `frames` has one frame a seed."""
    from rlvrlab.evaluation.statistics import compare, mean_interval  # SciPy, which evaluating does not need

    rows = []
    for name in dict.fromkeys(name for seeds in frames.values() for frame in seeds for name in frame["name"]):
        values = {
            model: [dict(frame.filter(name=name).select("id", "value").iter_rows()) for frame in seeds]
            for model, seeds in frames.items()
        }
        for model, seeds in values.items():
            if not (own := _arrays(seeds)):
                continue
            row: dict[str, Any] = {"name": name, "model": model, "problems": len(own[0][0]), "against": None}
            row |= dict(zip(("mean", "low", "high"), mean_interval(own[0]), strict=True))
            if yardstick in values and model != yardstick and (pair := _arrays(seeds, values[yardstick])):
                found = compare(*pair)
                row["against"] = {"model": yardstick, "diff": found.diff, "low": found.low, "high": found.high}
            rows.append(row)
    return rows


def _arrays(*models: list[dict[str, float]]) -> list[list[list[float]]]:
    """Seeds x problems, on the problems that have a value in every seed of these models."""
    ids = sorted(set.intersection(*(set(each) for seeds in models for each in seeds)))
    return [[[each[id] for id in ids] for each in seeds] for seeds in models] if ids else []
