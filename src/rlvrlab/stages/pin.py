"""Fetches a starting model, and pins its version. Of an endpoint, writes down what decides its replies."""

from rlvrlab.core.files import write_json
from rlvrlab.engines import source
from rlvrlab.engines.embedding import BUILT_IN
from rlvrlab.engines.endpoint.options import POINTER
from rlvrlab.pipeline.job import Job


def pin(job: Job) -> None:
    if built_in := job.options.get("built_in"):
        return write_json(job.out / BUILT_IN, {"name": built_in})
    if endpoint := job.options.get("endpoint"):
        write_json(job.out / POINTER, endpoint)
        print(f"{job.name}: {endpoint['model']}, at {endpoint['url']}")
        return
    pinned = source.pin(job.options["model"], job.out)
    print(f"{job.name}: {job.options['model']}, at {pinned.weights.revision or 'its present content'}")
