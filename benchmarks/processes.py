"""Runs one side of a workload in a process of its own, so that its peak memory is its own."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil
from workloads import WORKLOADS

DID_NOT_FIT = 42  # an exit status
SPARE_BYTES = 2**30  # a run is stopped before the machine itself runs out
EVALUATE_EVERY = 2  # steps


class DidNotFit(Exception):
    pass


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="end with the results as one line of JSON")
    parser.add_argument("--threads", type=int, default=os.cpu_count())


def measure(job: dict) -> dict:
    shown = (f"{key} {job[key]}" for key in ("micro_batch", "sampler", "seed", "prompts", "new_tokens") if key in job)
    print(f"{job['side']}: {job['does']}, {', '.join(shown)} ...", file=sys.stderr)
    environment = os.environ | {"OMP_NUM_THREADS": str(job["threads"]), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    done = subprocess.run([sys.executable, __file__, json.dumps(job)], env=environment, stdout=subprocess.PIPE)
    if done.returncode == DID_NOT_FIT:
        raise DidNotFit(f"{job['side']} ran out of memory")
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def held_out_accuracy(job: dict, model: object) -> float:
    own = {"side": "rlvrlab", "does": "evaluate", "folder": str(model)}
    return measure({key: job[key] for key in ("workload", "threads")} | own)["accuracy"]


def _watch_memory() -> None:
    while psutil.virtual_memory().available > SPARE_BYTES:
        time.sleep(0.1)
    os._exit(DID_NOT_FIT)


def _until(job: dict, scratch: Path, curve: list[tuple[int, float]]) -> Callable[[Callable[[Path], None]], bool]:
    """Ends a run at the wanted held-out accuracy, which another process measures alike for both sides."""
    steps = 0

    def is_enough(save: Callable[[Path], None]) -> bool:
        nonlocal steps
        steps += 1
        if job.get("accuracy") is None or steps % EVALUATE_EVERY:
            return False
        save(scratch / "adapter")
        curve.append((steps, held_out_accuracy(job, scratch / "adapter")))
        return curve[-1][1] >= job["accuracy"]

    return is_enough


def _work(job: dict, scratch: Path) -> dict:
    changes = {key: job[key] for key in ("steps", "prompts", "new_tokens") if job.get(key)}
    workload, seed, curve = replace(WORKLOADS[job["workload"]], **changes), job.get("seed", 0), []
    rows, is_enough = workload.rows(workload.prompts * workload.steps, seed), _until(job, scratch, curve)
    if job["side"] == "rlvrlab":
        import our_side

        if job["does"] == "evaluate":
            return {"accuracy": our_side.accuracy(workload, job["folder"], scratch)}
        result = our_side.train(workload, rows, scratch, is_enough, seed, job.get("endless", False))
        return result | _usage(job) | {"curve": curve, "matrix_gflops": our_side.matrix_throughput()}

    sys.path.insert(0, job["path"])
    import trl_side

    trainer = trl_side.trainer_for(workload, rows, scratch, job["micro_batch"], job["sampler"], seed)
    if job["does"] == "try micro-batch":
        return trl_side.try_micro_batch(trainer)
    if job["does"] == "try sampler":
        return trl_side.try_sampler(trainer, job.get("limit"))
    setup = {key: job[key] for key in ("micro_batch", "sampler")}
    return trl_side.train(trainer, is_enough) | _usage(job) | setup | {"curve": curve}


def _usage(job: dict) -> dict:
    import torch

    if torch.cuda.is_available():
        return {"peak_gb": torch.cuda.max_memory_allocated() / 1e9, "device": torch.cuda.get_device_name()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak_gb": peak / 1e9, "device": f"{platform.machine()} CPU, {job['threads']} threads"}


if __name__ == "__main__":
    threading.Thread(target=_watch_memory, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        try:
            print(json.dumps(_work(json.loads(sys.argv[1]), Path(folder))), flush=True)
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":
                raise
            sys.exit(DID_NOT_FIT)
    os._exit(0)  # a sampler that was stopped may still hold a thread
