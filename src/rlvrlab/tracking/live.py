"""A training run's metrics, as they come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlvrlab.pipeline.job import Job
from rlvrlab.tracking import store
from rlvrlab.tracking.lineage import OPENED_FOR, RESULT, Lineage


@contextmanager
def live_run(job: Job) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yields `log(step, metrics)`. A resumed stage goes on in the run that was cut short."""
    with store.exclusive():  # stages side by side have ancestors in common, and may be the first to open the store
        lineage = Lineage(store.read_lock())
        lineage.record_ancestors(job)
    key = lineage.inputs_key(job)
    earlier = lineage.find_run(OPENED_FOR, key)
    logged: set[tuple[int, str]] = set()
    if earlier and RESULT not in earlier.data.tags:
        run = earlier.info.run_id
        lineage.client.update_run(run, "RUNNING")
        for name in earlier.data.metrics:
            logged |= {(metric.step, name) for metric in lineage.client.get_metric_history(run, name)}
    else:
        run = lineage.open_run(job, {OPENED_FOR: key, "rlvrlab.from_cache": "false"})

    def log(step: int, metrics: dict[str, float]) -> None:
        lineage.log_metrics(run, {step: {name: value for name, value in metrics.items() if (step, name) not in logged}})
        logged.update((step, name) for name in metrics)

    status = "FAILED"
    try:
        yield log
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        lineage.client.set_terminated(run, status)
