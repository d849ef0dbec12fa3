"""One step of training. It names no method: all that varies comes from the recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlvrlab.core.grading import grade, measure
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.parts import Step
from rlvrlab.core.recipe import Recipe
from rlvrlab.core.records import Batch, Problem
from rlvrlab.core.seams import Curriculum, Explorer, LossTerm, Phase, Revisit, StoredResponses, Supervisor, Transform
from rlvrlab.engines.trainer import Trainer
from rlvrlab.training.options import TrainOptions


@dataclass
class Loop:
    recipe: Recipe
    pool: Sequence[Problem]
    trainer: Trainer
    options: TrainOptions

    def run(self, step: Step, lr: float) -> None:
        batch = self.gather(step, step.prompts)
        for transform in self.recipe.all(Transform):
            if transform.phase is not Phase.RESAMPLE:
                batch = transform.apply(batch, step)

        updates, terms = self.split(batch, step), self.recipe.all(LossTerm)
        for later in updates[1:]:
            self.trainer.fix_old_logprobs(later, terms, step.sampling)
        for number, update in enumerate(updates * self.options.epochs):
            for term in terms:
                term.prepare(update, step)
            self.trainer.train_step(
                update, terms, step.sampling, step.meter, lr, self.options.max_grad_norm, not number
            )

    def gather(self, step: Step, count: int) -> Batch:
        """A step's first batch, or a refill, which is resampled with random streams of its own."""
        own = replace(step, stream=(*step.stream, len(step.sampled))) if step.sampled else step
        batch = self.collect(step, count)
        for transform in self.recipe.all(Transform):
            if transform.phase is Phase.RESAMPLE:
                batch = transform.apply(batch, own)
        return batch

    def collect(self, step: Step, count: int) -> Batch:
        curriculum, explorer = self.recipe.one(Curriculum), self.recipe.one(Explorer)
        supervisors, pool = self.recipe.all(Supervisor), self.pool
        for supervisor in supervisors:
            pool = supervisor.eligible(pool, step)
        revisits, claimed = self.recipe.all(Revisit), list[Problem]()
        for revisit in () if step.sampled else revisits:
            claimed += revisit.claim(pool, count - len(claimed), step)
        batch = explorer.explore(curriculum.choose(pool, count - len(claimed), step) + claimed, step)
        for supervisor in supervisors:
            batch = supervisor.supervise(batch, step)
        if not isinstance(explorer, StoredResponses):
            grade(batch, step.rewards, step)
        for supervisor in supervisors:
            supervisor.observe(batch, step)
        curriculum.observe(batch, step)
        for revisit in revisits:
            revisit.observe(batch, step)
        measure(batch, step.meter)
        step.sampled += batch
        return batch

    def split(self, batch: Batch, step: Step) -> list[Batch]:
        """One batch for each optimiser step of an epoch. Groups stay whole."""
        if not batch:  # filtered away: momentum and weight decay would move the weights on no evidence
            return []
        order = np.random.default_rng(seed_of(*step.stream, "minibatches")).permutation(len(batch))
        pieces = np.array_split(order, min(self.options.minibatches, len(batch)))
        return [[batch[index] for index in sorted(indices)] for indices in pieces]
