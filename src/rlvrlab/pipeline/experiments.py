"""Reruns a preset, stores its result, and writes the results page from all that are stored."""

import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from textwrap import fill
from typing import Any

from ruamel.yaml import YAML

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import read_json, write_json, write_text
from rlvrlab.evaluation import merges
from rlvrlab.evaluation.audit.text import render_audit
from rlvrlab.evaluation.verdict import gains, interval, sentences
from rlvrlab.pipeline import presets, workspace
from rlvrlab.pipeline.driver import tool_environment
from rlvrlab.pipeline.job import AUDIT, STATE, SUMMARY

RESULTS = Path("experiments/results")
PAGE = Path("docs/results.md")
HEADER = """\
# Results

Generated from `experiments/results/`. `rlvrlab experiment NAME` reruns a preset, and rewrites its file and this page.
These are small experiments on synthetic tasks. They show what a method does here, and reproduce no paper.
"""
KEPT = (
    "model",
    "eval",
    "measure",
    "baseline",
    "pass_at_1",
    "low",
    "high",
    "by_seed",
    "seeds",
    "problems",
    "tokens",
    "unscorable",
    "cost",
    "by_difficulty",
)
COMMON_COUNTERS = "clip_share", "tied_share", "entropy"
NOT_MECHANISMS = "length/", "score/"

Row = dict[str, Any]


def run(name: str) -> None:
    """In a workspace of its own, which is kept, so that a rerun computes only what changed."""
    folder, params = STATE / "experiments" / name, presets.text(name)
    if not folder.exists():
        workspace.create(folder, name)
    write_text(folder / "params.yaml", params)
    shutil.copytree(presets.templates() / "tasks", folder / "tasks", dirs_exist_ok=True)
    for command in (["rlvrlab", "plan", "--quiet"], ["dvc", "repro"]):
        if subprocess.run([sys.executable, "-m", *command], cwd=folder, env=tool_environment()).returncode:
            raise UserError(f"preset {name} failed, and its stored result is unchanged. Fix the error above.")
    store(name, folder)


def store(name: str, folder: Path) -> None:
    params = (folder / "params.yaml").read_text(encoding="utf-8")
    about = " ".join(line.lstrip("# ") for line in params.partition("\n\n")[0].splitlines() if line.startswith("#"))
    result: Row = {"preset": name, "about": about, "hardware": _hardware(), "params": YAML(typ="safe").load(params)}
    result["versions"] = {package: version(package) for package in ("rlvrlab", "torch", "transformers")}
    if (folder / SUMMARY).exists():
        summary = read_json(folder / SUMMARY)
        result["results"] = [{key: row[key] for key in KEPT} for row in summary["results"]]
        result |= {key: summary[key] for key in ("samples", "comparisons", "measures", "counters", "selection")}
        result["merges"] = {
            name: merge | {"geometry": merges.overall(merge["geometry"])} for name, merge in summary["merges"].items()
        }
    if (folder / AUDIT).exists():
        result["audit"] = read_json(folder / AUDIT)
    write_json(RESULTS / f"{name}.json", result)
    write_text(PAGE, page())


def page() -> str:
    return "\n".join([HEADER, *(_section(read_json(path)) for path in sorted(RESULTS.glob("*.json")))])


def _section(result: Row) -> str:
    blocks = [f"## `{result['preset']}`", fill(f"{result['about']} Run on {result['hardware']}.", 120)]
    for name in dict.fromkeys(row["eval"] for row in result.get("results", ())):
        rows = [row for row in result["results"] if row["eval"] == name]
        blocks += [f"On `{name}`, {rows[0]['problems']} problems x {result['samples']} samples, with 95% intervals:"]
        blocks += [_results(rows, result, name), "\n".join(f"- {sentence}" for sentence in sentences(result, name))]
        if measured := [row for row in result.get("measures", ()) if row["eval"] == name]:
            blocks.append(_measures(measured))
        if any(key.startswith("when2think/") for each in result["counters"].values() for key in each):
            blocks.append(_by_difficulty(rows))
    if merged := result.get("merges"):
        numbers = {name: merge["geometry"] | merge["counters"] for name, merge in merged.items()}
        keys = [key for each in numbers.values() for key in each]
        blocks += [_skill_kept(merged), _numbers("updates merged", list(dict.fromkeys(keys)), numbers)]
    if selection := result.get("selection"):
        keys = [key for each in selection.values() for key in each if key != "labels" and not key.startswith("tokens/")]
        blocks.append(_numbers("selection", list(dict.fromkeys(keys)), selection))
    if counters := result.get("counters"):
        own = {key for each in counters.values() for key in each if "/" in key and not key.startswith(NOT_MECHANISMS)}
        blocks.append(_numbers("mean a step", [*COMMON_COUNTERS, *sorted(own)], counters))
    if "audit" in result:
        blocks.append(f"```\n{render_audit(result['audit'])}\n```")
    return "\n\n".join(blocks) + "\n"


def _results(rows: list[Row], result: Row, name: str) -> str:
    over_base = gains(result, name)
    first = next(iter(over_base), None)
    aes = {row["a"]: row.get("aes") for row in result["comparisons"] if (row["eval"], row["b"]) == (name, first)}
    costs = {"steps": "steps", "generated": "tokens generated", "trained": "trained", "labels": "labels"}
    table = [["model", "seeds", rows[0]["measure"], "gain over base", "tokens a response", *costs.values()]]
    for row in rows:
        gain = over_base.get(row["model"])
        cells = [str(row["seeds"]), f"{row['pass_at_1']:.3f} {interval(row, '.3f')}"]
        cells += [f"{gain['diff']:+.3f} {interval(gain, '+.3f')}" if gain else "", f"{row['tokens']:.1f}"]
        table.append([row["model"], *cells, *(f"{row['cost'][key]:,.0f}" for key in costs)])
    if any(aes.values()):
        scores = ("" if (score := aes.get(row["model"])) is None else f"{score:+.2f}" for row in rows)
        table = [[*cells, last] for cells, last in zip(table, [f"AES over {first}", *scores], strict=True)]
    return _markdown(table)


def _measures(rows: list[Row]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        differs = (against := row["against"]) and against["low"] is not None and against["low"] * against["high"] > 0
        cell = f"{row['mean']:.3g} {interval(row, '.3g')}" + " †" * bool(differs)
        cells.setdefault(f"`{row['name']}`", {})[row["model"]] = cell
    models = list(dict.fromkeys(row["model"] for row in rows))
    table = [["measure", *models], *([name, *(each.get(m, "") for m in models)] for name, each in cells.items())]
    first = next((row["against"]["model"] for row in rows if row["against"]), "the first arm")
    return f"{_markdown(table)}\n\n† The interval of its paired difference from {first} excludes zero, uncorrected."


def _skill_kept(merged: dict[str, Row]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for name, merge in merged.items():
        for row in merge["skill"]:
            cells.setdefault(f"{row['expert']} on {row['eval']}", {})[name] = merges.kept_in_words(row)
    rows = [[title, *(by_merge.get(name, "") for name in merged)] for title, by_merge in cells.items()]
    return _markdown([["skill kept", *merged], *rows])


def _numbers(title: str, keys: list[str], by_arm: dict[str, Row]) -> str:
    rows = [[f"`{key}`", *(_short(each[key]) if key in each else "" for each in by_arm.values())] for key in keys]
    return _markdown([[title, *by_arm], *rows])


def _short(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _by_difficulty(rows: list[Row]) -> str:
    def cell(level: Row) -> str:
        return f"{level['pass_at_1']:.2f}, {level['tokens']:.1f}, {level['no_think'] or 0:.0%}"

    header = ["accuracy, tokens, NoThink", *(level["level"] for level in rows[0]["by_difficulty"])]
    return _markdown([header, *([row["model"], *map(cell, row["by_difficulty"])] for row in rows)])


def _markdown(table: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [table[0], ["---"] * len(table[0]), *table[1:]])


def _hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if line.startswith("model name")]
    return f"{os.cpu_count()} CPU cores ({names[0].partition(':')[2].strip() if names else platform.machine()})"
