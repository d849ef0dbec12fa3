"""Where training and profiling work, so that they outlive a killed run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from filelock import FileLock, Timeout

from rlvrlab.core.files import remove_folder
from rlvrlab.core.hashing import digest, digest_path
from rlvrlab.core.registry import build
from rlvrlab.pipeline.job import STATE, Job

FINISHED = "finished"
VLLM_MEMORY = (
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "enforce_eager",
)


def run_key(job: Job) -> str:
    """A hash of all that the work up to any one point depends on."""
    options = deepcopy(job.options)
    # These change results by rounding at most, and are what one changes after running out of memory or machines.
    for key in ("micro_batch_tokens", "sample_batch_tokens", "activation_checkpointing", "workers", "address"):
        del options["runtime"][key]
    for key in VLLM_MEMORY:
        options["runtime"]["vllm"].pop(key, None)
    if train := options.get("train"):
        del train["checkpoint_every"], train["workers"]
        looks_ahead = train["schedule"] != "constant" or any(build(spec).reads_progress for spec in options["parts"])
        if not looks_ahead:  # step n does not depend on how many follow
            del train["steps"]
    inputs = {name: digest_path(Path(path)) for name, path in job.inputs.items()}
    costs = sorted(inputs.pop(name) for name in list(inputs) if name.startswith("cost/"))  # those keys rename them
    return digest(options, job.code, inputs, costs)


@contextmanager
def scratch_folder(job: Job) -> Iterator[Path]:
    """Named by `run_key`, so that no other configuration resumes from it."""
    key = run_key(job)
    runs = STATE / "scratch" / job.name
    (runs / key).mkdir(parents=True, exist_ok=True)

    lock = FileLock(runs / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:  # a stage outlives a killed dvc
        print(f"{job.name} is still running in another process. Waiting for it to end.", file=sys.stderr)
        lock.acquire()
    try:
        (runs / key / FINISHED).unlink(missing_ok=True)
        yield runs / key
        for marker in list(runs.glob(f"*/{FINISHED}")):  # their results are in DVC's cache
            remove_folder(marker.parent)
        (runs / key / FINISHED).touch()
    finally:
        lock.release()
