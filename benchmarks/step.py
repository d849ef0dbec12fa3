"""Times GRPO steps of rlvrlab beside TRL's GRPOTrainer, each in its own process.

    ./run python benchmarks/step.py [--workload NAME] [--json]

Both get the same model, prompts, reward, LoRA, optimiser settings and threads. A step is sampling, grading, the
backward pass and the update. Trials give TRL the largest micro-batch that fits and the faster of its samplers.
Run it on a quiet machine.
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import mean

from processes import DidNotFit, add_options, held_out_accuracy, measure
from workloads import GROUP, MODEL, WORKLOADS

ROOT = Path(__file__).resolve().parent.parent
TRL_VERSION = "1.20.0"
SAMPLERS = "generate", "continuous"


def install_trl() -> Path:
    """Beside the environment, not in it, so that both sides run the same torch and transformers."""

    target = ROOT / ".rlvrlab" / "peers" / f"trl-{TRL_VERSION}"
    if not target.exists():
        uv = shutil.which("uv", path=ROOT / ".uv" / "bin") or shutil.which("uv")
        pip = [uv, "pip"] if uv else [sys.executable, "-m", "pip"]
        subprocess.run([*pip, "install", "--quiet", "--no-deps", "--target", target, f"trl=={TRL_VERSION}"], check=True)
    return target


def largest_micro_batch(job: dict) -> int:
    size = WORKLOADS[job["workload"]].prompts * GROUP
    while size > 1:
        try:
            measure(job | {"does": "try micro-batch", "micro_batch": size})
            break
        except DidNotFit:
            size //= 2
    return size


def trained(job: dict, seeds: int) -> list[dict]:
    return [measure(job | {"does": "train", "seed": seed}) for seed in range(seeds)]


def best_of_trl(job: dict, seeds: int) -> list[dict]:
    """The other sampler then tries the first step's prompts, for as long as this one took. If it wins, it trains."""
    try:
        runs = trained(job, seeds)
    except DidNotFit:  # a whole step holds a little more than its trial
        if job["micro_batch"] == 1:
            raise
        return best_of_trl(job | {"micro_batch": job["micro_batch"] // 2}, seeds)
    (other,) = set(SAMPLERS) - {job["sampler"]}
    trials = {job["sampler"]: runs[0]["sampling_seconds"][0]}
    with suppress(DidNotFit):
        trials[other] = measure(job | {"does": "try sampler", "sampler": other, "limit": trials[job["sampler"]]})[
            "seconds"
        ]
        if trials[other]:
            runs = min(runs, trained(job | {"sampler": other}, seeds), key=lambda each: mean(each[0]["seconds"]))
    return [run | {"sampler_trials": trials} for run in runs]


def seconds_to(target: float, start: float, run: dict) -> float | None:
    """Where the curve of held-out accuracy first crosses `target`, between its points."""
    points = [(0.0, start)] + [(sum(run["seconds"][:step]), accuracy) for step, accuracy in run["curve"]]
    for (before, low), (after, high) in pairwise(points):
        if high >= target > low:
            return before + (after - before) * (target - low) / (high - low)
    return None


def summary(runs: list[dict], target: float | None, start: float) -> dict:
    """One side, over its seeds."""
    result = runs[0] | {key: mean(run[key] for run in runs) for key in ("tied_share", "response_tokens")}
    result |= {"peak_gb": max(run["peak_gb"] for run in runs), "mean_seconds": mean(mean(r["seconds"]) for r in runs)}
    if target is None:
        return result | {"compared_seconds": result["mean_seconds"]}
    each = [seconds_to(target, start, run) for run in runs]
    if None in each:
        sys.exit(f"error: a run never crossed {target}: {[run['curve'] for run in runs]}. Set --accuracy or --steps.")
    return result | {"compared_seconds": mean(each), "seconds_to_accuracy": each, "curves": [r["curve"] for r in runs]}


def show(ours: dict, trl: dict, ratios: dict) -> None:
    peer = f"TRL {trl['version']}, micro-batch {trl['micro_batch']}, sampler {trl['sampler']}"
    for name, side in (("rlvrlab", ours), (peer, trl)):
        print(
            f"{name}: {side['mean_seconds']:.1f} s a step, {side['peak_gb']:.2f} GB at peak, "
            f"{side['tied_share']:.0%} of groups tied, {side['response_tokens']:.1f} tokens a response"
        )
        if "seconds_to_accuracy" in side:
            print("  seconds to the accuracy, by seed:", *(f"{each:.0f}" for each in side["seconds_to_accuracy"]))
    for name, phase in ours["phases"].items():
        rate, best = phase["gflop"] / phase["seconds"], ours["matrix_gflops"]
        print(f"{name}: {rate:.0f} GFLOP/s, {rate / best:.0%} of the machine's {best:.0f}")
    print(f"{ratios['speedup']:.2f}x the speed in {ratios['memory_ratio']:.2f} of the memory, on {ours['device']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--workload", choices=list(WORKLOADS), default="step")
    parser.add_argument("--steps", type=int, help="in place of the workload's own")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs each side makes")
    parser.add_argument("--accuracy", type=float, default=0.35, help="that the accuracy workload is timed to")
    parser.add_argument("--trl-micro-batch", type=int, choices=[1, 2, 4, 8, 16, 32], help="skips that trial")
    parser.add_argument("--trl-sampler", choices=SAMPLERS, default=SAMPLERS[0], help="the one to try first")
    args = parser.parse_args()

    target = args.accuracy if args.workload == "accuracy" else None
    job = {"workload": args.workload, "steps": args.steps, "threads": args.threads, "accuracy": target}
    peer = job | {"side": "trl", "path": str(install_trl()), "micro_batch": GROUP, "sampler": args.trl_sampler}
    peer["micro_batch"] = args.trl_micro_batch or largest_micro_batch(peer)

    start = 0.0 if target is None else held_out_accuracy(job, MODEL)
    ours = summary(trained(job | {"side": "rlvrlab"}, args.seeds), target, start)
    trl = summary(best_of_trl(peer, args.seeds), target, start)
    ratios = {
        "speedup": trl["compared_seconds"] / ours["compared_seconds"],
        "memory_ratio": ours["peak_gb"] / trl["peak_gb"],
    }
    show(ours, trl, ratios)
    if args.json:
        print(json.dumps(ratios | {"workload": args.workload, "untrained": start, "rlvrlab": ours, "trl": trl}))


if __name__ == "__main__":
    main()
