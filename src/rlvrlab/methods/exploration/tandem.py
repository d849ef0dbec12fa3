"""Tandem RL: the policy and a frozen junior write each response together, and the policy learns from its own part."""

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.episodes import begin
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.parts import Step
from rlvrlab.core.records import Batch, Problem, flatten
from rlvrlab.core.seams import Explorer
from rlvrlab.methods.exploration.tandem_writing import WithJunior, by_senior, handoffs, write_together


class DrawEachWord:
    """Draws the author at the start, after a token that starts with whitespace, and after `longest` without one."""

    def __init__(self, senior_share: float, longest: int, rng: np.random.Generator) -> None:
        self.senior_share, self.longest, self.rng = senior_share, longest, rng
        self._draw()

    def _draw(self) -> None:
        self.is_seniors_turn, self.since_draw = self.rng.random() < self.senior_share, 0

    def read(self, text: str) -> None:
        self.since_draw += 1
        if text[:1].isspace() or self.since_draw == self.longest:
            self._draw()


class Tandem(WithJunior, Explorer):
    """Tandem RL: takes random turns with a frozen junior, word by word, so that its reasoning stays easy to follow."""

    senior_share: float = Field(0.5, ge=0, le=1)
    max_word_tokens: PositiveInt = 32

    def explore(self, problems: list[Problem], step: Step) -> Batch:
        batch = begin(problems, step.group_size, step, step.draws(problems))
        # Each rollout's authors have a stream of their own, so they disturb neither its tokens' nor another rollout's.
        streams = {rollout: np.random.default_rng(seed_of(rollout.seed, "authors")) for rollout in flatten(batch)}
        rotas = {r: DrawEachWord(self.senior_share, self.max_word_tokens, rng) for r, rng in streams.items()}
        write_together(rotas, self.junior, step)
        step.meter.mean("tandem/senior_share", np.concatenate([by_senior(rollout) for rollout in rotas]))
        step.meter.mean("tandem/handoffs", [handoffs(rollout) for rollout in rotas])
        return batch

    def idle(self, fired: set[str]) -> str | None:
        return None if self.senior_share else "tandem_rl's junior wrote every token. Raise senior_share."
