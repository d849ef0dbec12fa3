"""How problems are chosen and sampled when no method says otherwise."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.parts import Step
from rlvrlab.core.records import Batch, Problem
from rlvrlab.core.seams import Curriculum, Explorer


class ShuffledEpochs(Curriculum):
    """Every problem once an epoch, in a new order each time."""

    _drawn: int = 0

    def choose(self, pool: Sequence[Problem], count: int, step: Step) -> list[Problem]:
        places = [divmod(draw, len(pool)) for draw in range(self._drawn, self._drawn + count)]
        self._drawn += count
        return [pool[_order(step.seed, epoch, len(pool))[place]] for epoch, place in places]

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn = state["drawn"]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed_of("epoch", seed, epoch)).permutation(size)


class IndependentSamples(Explorer):
    def explore(self, problems: list[Problem], step: Step) -> Batch:
        return sample_groups(problems, step.group_size, step, step.draws(problems))
