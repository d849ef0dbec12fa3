"""One step of rlvrlab as usual, with ten times the prompts, and with ten times the response length.

    ./run python benchmarks/scaling.py [--json]

No group ties and no response stops early, so the work is as large as it can be.
"""

import argparse
import json

from processes import add_options, measure

CASES = {
    "usual": {"prompts": 4, "new_tokens": 32, "steps": 2},  # timed warm, or the others would look better
    "10x prompts": {"prompts": 40, "new_tokens": 32},
    "10x length": {"prompts": 4, "new_tokens": 320},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    args = parser.parse_args()
    job = {"side": "rlvrlab", "does": "train", "workload": "step", "steps": 1, "endless": True, "threads": args.threads}
    results = {}
    for name, sizes in CASES.items():
        run = measure(job | sizes)
        gflop = sum(phase["gflop"] for phase in run["phases"].values()) / len(run["seconds"])
        own = results[name] = {"seconds": run["seconds"][-1], "gflop": gflop, "peak_gb": run["peak_gb"]}
        print(
            f"{name}:",
            ", ".join(f"{key} {value:.1f} ({value / results['usual'][key]:.2f}x)" for key, value in own.items()),
        )
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
