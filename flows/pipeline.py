"""The pipeline as a Prefect flow, with a task for each DVC stage.

./run python -m flows.pipeline train.steps=30 'seeds=[0, 1]' --parallel 2
"""

import sys
from pathlib import Path
from typing import Any

from rlvrlab.core.errors import exit_on_user_error
from rlvrlab.pipeline.driver import Driver, parse_command_line

# isort: split
# After rlvrlab, which turns Prefect's telemetry off.
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

WORKSPACE = Path(__file__).resolve().parent.parent


@task(task_run_name="{stage}", cache_policy=NO_CACHE)  # DVC is the only cache
def reproduce(driver: Driver, stage: str) -> Any:
    return Completed(name="Completed" if driver.reproduce(stage) else "Cached")


# The default runner has a thread for every task. One with `max_workers` would spend them on tasks that only wait
# for their parents, while stages that could run stood in its queue. So the driver counts the running ones.
@flow(name="rlvrlab-pipeline", log_prints=True)
def pipeline(overrides: dict[str, Any] | None = None, parallel: int | None = None) -> None:
    """`overrides` maps dotted keys of params.yaml to values, for this run only.

    `parallel` is the most stages to run at once: by default one for each GPU, or 1.
    """
    with Driver(WORKSPACE, overrides or {}, parallel) as driver:
        tasks: dict[str, Any] = {}
        for stage, parents in driver.stages.items():
            wait_for = [tasks[name] for name in parents]
            tasks[stage] = reproduce.submit(driver, stage, wait_for=wait_for, return_state=False)
        for each in tasks.values():  # a failure stops only its descendants
            each.wait()
        for each in tasks.values():  # parents come first, so what is raised is a failure's own error
            each.result()


if __name__ == "__main__":
    with exit_on_user_error():
        given, parallel = parse_command_line(__doc__, sys.argv[1:])
        with Driver(WORKSPACE, given, parallel):  # a bad parameter gets its one line before Prefect starts
            pass
        pipeline(given, parallel)
