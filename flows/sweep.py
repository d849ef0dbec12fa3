"""Runs the pipeline at each point of a parameter grid. Points share DVC's cache, and one may fail alone.

./run python -m flows.sweep 'train.lr=[1e-4, 3e-4]' 'train.group_size=[4, 8]'
"""

import sys
from typing import Any

from rlvrlab.core.errors import UserError, exit_on_user_error, first_line
from rlvrlab.pipeline.driver import grid_points, parse_command_line
from rlvrlab.tracking.sweeps import SweepLog, name_of

# isort: split
# After rlvrlab, which turns Prefect's telemetry off.
from prefect import flow

from flows.pipeline import WORKSPACE, pipeline


@flow(name="rlvrlab-sweep", log_prints=True)
def sweep(
    grid: dict[str, list[Any]], overrides: dict[str, Any] | None = None, parallel: int | None = None
) -> dict[str, str]:
    """`grid` lists values under dotted keys of params.yaml, and `overrides` and `parallel` hold at every point."""
    points, log = grid_points(grid), SweepLog(WORKSPACE, grid)
    failures = {}
    for point in points:
        try:
            with log.point(point):
                pipeline((overrides or {}) | point, parallel)
        except Exception as error:
            failures[name_of(point)] = first_line(error)
    log.close(len(points) - len(failures), len(failures))
    for name, cause in failures.items():
        print(f"failed: {name}: {cause}")
    if len(failures) == len(points):
        raise UserError("every point of the sweep failed. Fix the errors above.")
    print(f"{len(points) - len(failures)} of {len(points)} points finished. Compare them with: rlvrlab ui")
    return failures


if __name__ == "__main__":
    with exit_on_user_error():
        given, parallel = parse_command_line(__doc__, sys.argv[1:])
        grid_points(given)  # a bad grid gets its one line before Prefect starts
        sweep(given, parallel=parallel)
