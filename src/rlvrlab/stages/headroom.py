"""Says, before training, what RL could gain and whether groups will tie."""

import sys
from dataclasses import replace
from operator import eq

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.hashing import seed_of
from rlvrlab.data.tables import read_problems
from rlvrlab.evaluation.headroom import in_words, measure, warning
from rlvrlab.evaluation.options import HeadroomOptions
from rlvrlab.evaluation.outcomes import outcomes
from rlvrlab.pipeline.job import Job
from rlvrlab.stages.common import JobModels, context_of


def headroom(job: Job) -> None:
    options, models = HeadroomOptions.model_validate(job.options["headroom"]), JobModels(job)
    pool = read_problems(job.input("problems"))
    problems = sorted(pool, key=lambda problem: seed_of("headroom", problem.id))[: options.problems]
    sampling = context_of(job, models)
    greedy = replace(sampling, sampling=sampling.sampling.model_copy(update={"temperature": 0.0}))
    grade, frames = models.grader(sampling), []
    for context, samples in ((sampling, options.samples), (greedy, 1)):
        batch = [
            group for piece in models.pieces(problems, samples) for group in sample_groups(piece, samples, context)
        ]
        grade(batch)
        frames.append(outcomes(batch, eq))

    stats = measure(frames[0], frames[1], job.options["group_size"])
    job.write_stats(stats)
    (job.out / "done").write_text("done\n")
    print(in_words(stats))
    if problem := warning(stats):
        print(f"warning: {problem}", file=sys.stderr)
