"""How far a model's accuracy on the `vision` preset's test set comes from the image, and what a hint adds.

python benchmarks/blind.py MODEL_FOLDER...
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rlvrlab.core.environment import Environment
from rlvrlab.core.options import Prompting, Runtime, Sampling
from rlvrlab.core.service import Request
from rlvrlab.data import sources
from rlvrlab.data.lab import ANSWER, HINT
from rlvrlab.data.options import DataSource
from rlvrlab.engines.service import Service

SAMPLES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    folders = parser.parse_args().models
    problems = sources.read(DataSource(generator="shapes", split="test", limit=400))
    answers: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for problem in problems:
        answers[problem.text][problem.answer] += 1
    blind = sum(max(counts.values()) for counts in answers.values()) / len(problems)
    print(f"each question's commonest answer in this very set: {blind:.3f}")

    variants = {
        "own image": problems,
        "another problem's image": [replace(p, images=problems[place - 1].images) for place, p in enumerate(problems)],
        "own image and hint": [problem.followed_by(HINT + problem.extra["hint"]) for problem in problems],
    }
    for folder in folders:
        model = Service({"policy": folder}, Prompting(), Runtime())["policy"]
        for name, own in variants.items():
            asked = [(problem, model.encode(Environment().opening(problem))) for problem in own] * SAMPLES
            requests = [Request(problem, context, seed) for seed, (problem, context) in enumerate(asked)]
            rollouts = model.generate(requests, Sampling(max_new_tokens=16))
            print(f"{folder}, {name}: {fmean(r.text.endswith(f'{ANSWER}{r.problem.answer}') for r in rollouts):.3f}")


if __name__ == "__main__":
    main()
