"""`rlvrlab data export`: an arm's selection, for another trainer."""

from pathlib import Path

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.registry import build
from rlvrlab.data import export
from rlvrlab.data.tables import read_problems
from rlvrlab.pipeline import plan


def export_selection(arm: str, path: Path, layout: str) -> None:
    if layout not in export.LAYOUTS:
        raise UserError(f"unknown format '{layout}'. {suggest(layout, export.LAYOUTS)}")
    if layout == "verl" and path.suffix != ".parquet":
        raise UserError(f"verl reads Parquet. End {path} in .parquet.")
    if path.suffix not in ("", ".parquet"):
        raise UserError(f"cannot write {path}. Name a .parquet file, or a folder with no ending.")
    jobs = {job.out.name: job for job in plan.jobs() if job.kind == "select"}
    if arm not in jobs:
        fix = suggest(arm, jobs) if jobs else "Give an arm a selector, such as difficulty."
        raise UserError(f"there is no selection named '{arm}'. {fix}")
    if not (file := jobs[arm].out / "problems.parquet").exists():
        raise UserError(f"{arm} has selected nothing yet. Run dvc repro {jobs[arm].name}.")
    problems, environment = read_problems(file), build(jobs[arm].options["environment"])
    export.write_problems(problems, [environment.opening(problem) for problem in problems], layout, path)
    print(f"Wrote {len(problems)} problems to {path}. {sum(p.answer is None for p in problems)} have no answer.")
