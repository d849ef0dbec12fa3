"""The Circuit Reasoning Score."""

import sys
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Grader, Selector, Signal
from rlvrlab.core.service import Head
from rlvrlab.methods.selection.controls import RandomSubset
from rlvrlab.methods.selection.head_discovery import Discovery, HeadContrasts
from rlvrlab.methods.selection.ranking import Share, log_correlation, slice_of

ROUNDING = 1e-5  # a head whose norm varies by less than this share of itself is constant


class HeadNorms(Discovery, Signal):
    """How strongly each prompt drives the heads with the highest contrasts."""

    name = "head_norms"
    generates = False
    _kept: list[Head] = []

    def signals(self) -> list[Signal]:
        return [HeadContrasts(**self.model_dump())]

    def calibrate(self, pool: Iterable[Problem], context: Context) -> None:
        rows = _by_contrast(context)[: self.kept(context.models["policy"].heads)]
        self._kept = [(row["layer"], row["head"]) for row in rows]

    def measure(self, problems: list[Problem], context: Context) -> list[dict[str, Any]]:
        policy = context.models["policy"]
        prompts = [context.prompt(problem) for problem in problems]
        return [
            {"norms": [float(norms_LH[head]) for head in self._kept], "length": len(prompt)}
            for prompt, norms_LH in zip(prompts, policy.heads.norms(prompts), strict=True)
        ]


def _by_contrast(context: Context) -> list[dict[str, Any]]:
    return sorted(context.tables[HeadContrasts.name].values(), key=lambda row: -row["contrast"])


def circuit_scores(norms_PH: np.ndarray) -> np.ndarray:
    """Each problem's mean over heads of its z-score in the pool."""
    mean_H, spread_H = norms_PH.mean(0), norms_PH.std(0)
    return np.asarray(((norms_PH - mean_H) / np.where(spread_H > ROUNDING * mean_H, spread_H, np.inf)).mean(1))


class Crs(Discovery, Selector):
    """CRS: keeps a share of the pool by how strongly its prompts drive the model's own reasoning heads."""

    direction: Literal["lowest", "middle", "highest", "random"] = "lowest"
    share: Share = 0.1
    seed: NonNegativeInt = 0  # of the random direction

    def signals(self) -> list[Signal]:
        norms = HeadNorms(**self.model_dump(include=set(Discovery.model_fields)))
        return [] if self.direction == "random" else [norms, *norms.signals()]

    def select(self, problems: list[Problem], grade: Grader, context: Context) -> list[Problem]:
        if self.direction == "random":
            return RandomSubset(share=self.share, seed=self.seed).select(problems, grade, context)
        table, meter = context.tables[HeadNorms.name], context.meter
        norms_PH = np.array([np.array(table[problem.id]["norms"]) for problem in problems])
        lengths = np.array([table[problem.id]["length"] for problem in problems])
        scores = circuit_scores(norms_PH)
        kept = slice_of(problems, scores, self.direction, self.share)

        contrasts = [row["contrast"] for row in _by_contrast(context)[: norms_PH.shape[1]]]
        if idle := sum(contrast <= 0 for contrast in contrasts):
            print(
                f"warning: {idle} of the {len(contrasts)} heads that crs keeps matter no more to reasoning than to "
                "the controls. Give examples that this model can follow, raise shortlist, or lower heads.",
                file=sys.stderr,
            )
        meter.add("crs/heads", len(contrasts))
        meter.mean("crs/contrast", contrasts)
        meter.mean("crs/kept_score", scores[kept])
        meter.mean("crs/pool_length", lengths)
        meter.mean("crs/kept_length", lengths[kept])
        log_correlation(meter, "crs/length_correlation", scores, lengths)
        return [problems[index] for index in kept]
