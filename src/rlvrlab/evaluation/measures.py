"""Numbers beside accuracy: one for each problem, so that they get intervals as accuracy does."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlvrlab.evaluation.statistics import compare, mean_interval


def summarise(frames: Mapping[str, list[pl.DataFrame]], yardstick: str | None) -> list[dict[str, Any]]:
    """Each model's means, and its paired difference from `yardstick`'s. `frames` has one frame a seed."""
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
            row |= dict(zip(("mean", "low", "high"), mean_interval(own[0], may_be_shares=False), strict=True))
            if yardstick in values and model != yardstick and (pair := _arrays(seeds, values[yardstick])):
                found = compare(*pair)
                # With no spread, compare's interval is that of a share, which a measure need not be.
                low, high = (found.low, found.high) if found.error else (found.diff, found.diff)
                row["against"] = {"model": yardstick, "diff": found.diff, "low": low, "high": high}
            rows.append(row)
    return rows


def _arrays(*models: list[dict[str, float]]) -> list[list[list[float]]]:
    """Seeds x problems, on the problems that have a value in every seed of these models."""
    ids = sorted(set.intersection(*(set(each) for seeds in models for each in seeds)))
    return [[[each[id] for id in ids] for each in seeds] for seeds in models] if ids else []
