import numpy as np
from pydantic import PositiveInt

from rlvrlab.core.parts import Context, Method, Part, Step, Table
from rlvrlab.core.records import Batch, Problem, accuracy, ended, stand_for, verdicts
from rlvrlab.core.seams import Grader, Precompute, Signal, Transform
from rlvrlab.methods.selection.rollouts import Rollouts, graded_profile


class ReferenceTable(Precompute):
    """The starting model's accuracy and mean response length on each problem."""

    name = "reference"
    slot = "reference table"
    samples: PositiveInt

    def signals(self) -> list[Signal]:
        return [Rollouts(samples=self.samples)]

    def compute(self, problems: list[Problem], grade: Grader, context: Context) -> Table:
        table = {}
        for group in graded_profile(problems, self.samples, grade, context):
            problem = group[0].problem
            # Without a label, the best guess at it is the majority, as in training.
            rate = context.votes(group).share if problem.is_unlabelled and context.voter else accuracy(group)
            table[problem.id] = {"accuracy": rate, "tokens": float(np.mean([rollout.written for rollout in group]))}
        return table


class GainOverReference(Transform):
    def apply(self, batch: Batch, step: Step) -> Batch:
        for group in ended(step.sampled):
            before = step.tables[ReferenceTable.name][group[0].problem.id]
            step.meter.mean(
                "over_reference/tokens", [rollout.written - before["tokens"] for rollout in group], stand_for(group)
            )
            if before["accuracy"] is not None:
                scorable = [rollout for rollout in group if rollout.reward is not None]
                gains = [right - before["accuracy"] for right in verdicts(scorable)]
                step.meter.mean("over_reference/accuracy", gains, stand_for(scorable))
        return batch


class ReferenceStats(Method):
    """Logs each step's accuracy and length less the starting model's on the same problems. Changes no update."""

    samples: PositiveInt = 8

    def parts(self) -> list[Part]:
        return [GainOverReference()]

    def fallbacks(self) -> list[Part]:
        return [ReferenceTable(samples=self.samples)]
