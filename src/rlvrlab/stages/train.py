"""Trains one arm with one seed."""

from pathlib import Path

from rlvrlab.core.files import atomic_folder, read_json
from rlvrlab.core.recipe import Recipe
from rlvrlab.core.registry import build
from rlvrlab.data.tables import read_problems
from rlvrlab.engines.cluster.restarts import restarting
from rlvrlab.pipeline.job import Job
from rlvrlab.stages.common import JobModels, rewards_of, tables_of
from rlvrlab.stages.scratch import scratch_folder
from rlvrlab.tracking.live import live_run
from rlvrlab.training.options import TrainOptions
from rlvrlab.training.run import Log, Run


def train(job: Job) -> None:
    with scratch_folder(job) as scratch, live_run(job) as log:
        restarting(job.name, lambda: _train(job, scratch, log))


def _train(job: Job, scratch: Path, log: Log) -> None:
    run = Run(
        Recipe([build(spec) for spec in job.options["parts"]]),
        TrainOptions.model_validate(job.options["train"]),
        JobModels(job).service,
        job.options["seed"],
        pool=read_problems(job.input("problems")),
        validation=read_problems(job.input("validation")),
        task_rewards=rewards_of(job),
        tables=tables_of(job),
    )
    for cost in map(read_json, job.inputs_under("cost").values()):  # what was spent on its behalf
        run.service.ledger.update(cost["ledger"])
        run.labels.update(cost["labels"])
    run.train(scratch, job.name, log)
    with atomic_folder(job.out) as out:
        run.export(scratch, out)
