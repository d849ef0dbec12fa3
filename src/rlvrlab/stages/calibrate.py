"""Measures what a merger needs to know of one expert, on the expert's own responses."""

from dataclasses import replace

import numpy as np

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.records import flatten
from rlvrlab.core.registry import build
from rlvrlab.data.tables import read_problems
from rlvrlab.engines.source import resolve
from rlvrlab.engines.weights import Weights
from rlvrlab.pipeline.job import Job
from rlvrlab.stages.common import JobModels, context_of


def calibrate(job: Job) -> None:
    here = job.options["runtime"] | {"workers": 1, "address": None}  # a calibration is handed every gradient
    job = replace(job, options=job.options | {"runtime": here})
    calibration, models = build(job.options["calibration"]), JobModels(job)
    expert = models.service.gradients()
    context = replace(context_of(job, models), stream=(job.kind, job.options["seed"]))

    pool = [problem for path in job.inputs_under("problems").values() for problem in read_problems(path)]
    order = np.random.default_rng(seed_of(*context.stream)).permutation(len(pool))
    chosen = [pool[index] for index in np.resize(order, calibration.samples)]  # a small pool goes round again
    rollouts = flatten(sample_groups(chosen, 1, context, range(len(chosen))))
    table = calibration.measure(expert, rollouts, context.sampling.temperature)

    own = Weights(resolve(job.input("model")))
    if own.is_adapter_of(Weights(resolve(job.input("base")))):  # a merge reads only what the expert changed
        table = {name: values for name, values in table.items() if own.find(name) in own.factors}
    expert.save(table, job.out)
    job.write_stats(models.charge())
