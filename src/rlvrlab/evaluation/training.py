"""What training runs cost, and how they went."""

import sys
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from statistics import mean
from typing import Any

import polars as pl

from rlvrlab.core.errors import suggest
from rlvrlab.core.service import generated

Run = dict[str, Any]  # the content of a run.json
NOT_COUNTERS = "step", "lr", "labels", "tokens/", "validation/"
KEYS: dict[str, Any] = {"arm": pl.String, "seed": pl.Int64, "step": pl.Int64, "generated": pl.Int64}
USUAL_CURVES = {
    "accuracy": "accuracy",
    "validation": "validation/accuracy",
    "reward": "reward",
    "entropy": "entropy",
    "tied_share": "tied_share",
}


def cost(runs_by_seed: Sequence[Sequence[Run]]) -> dict[str, Any]:
    """What one seed of a model cost, on average, with all the runs that went into it."""
    seeds, ledger = len(runs_by_seed), Counter[str]()
    for run in (run for runs in runs_by_seed for run in runs):
        ledger.update(run["ledger"])
    totals = {
        kind: sum(n for key, n in ledger.items() if key.endswith(f"/{kind}")) / seeds for kind in ("scored", "trained")
    }
    return {
        "steps": mean(sum(run["history"][-1]["step"] for run in runs if run["history"]) for runs in runs_by_seed),
        "generated": generated(ledger) / seeds,
        **totals,
        "labels": mean(len({id for run in runs for id in run["labels"]}) for runs in runs_by_seed),
        "ledger": {key: count / seeds for key, count in sorted(ledger.items())},
    }


def counters(runs: Sequence[Run]) -> dict[str, float]:
    """Each metric's mean over steps and seeds: how often a mechanism fired."""
    values: dict[str, list[float]] = {}
    for step in (step for run in runs for step in run["history"]):
        for name, value in step.items():
            if not name.startswith(NOT_COUNTERS):
                values.setdefault(name, []).append(value)
    return {name: mean(each) for name, each in sorted(values.items())}


def curves(runs: Sequence[tuple[str, int, Run]], wanted: Sequence[str] = ()) -> pl.DataFrame:
    """A row for each arm, seed and step, with the usual metrics and those that match a pattern in `wanted`."""
    logged = sorted({name for _, _, run in runs for step in run["history"] for name in step} - {"step"})
    columns = dict(USUAL_CURVES)
    for pattern in wanted:
        if runs and not any(fnmatchcase(name, pattern) for name in logged):
            print(f"warning: report.curves: no arm logged '{pattern}'. {suggest(pattern, logged)}", file=sys.stderr)
        columns |= {name: name for name in logged if fnmatchcase(name, pattern) and name not in columns.values()}
    rows = [
        (arm, seed, step["step"], step.get("tokens/generated", 0), *map(step.get, columns.values()))
        for arm, seed, run in runs
        for step in run["history"]
    ]
    return pl.DataFrame(rows, schema=KEYS | dict.fromkeys(columns, pl.Float64), orient="row")
