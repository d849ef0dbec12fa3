"""TRACE: spends rollouts on the problems and the prefixes whose outcomes are most likely to differ."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr

from rlvrlab.core.episodes import advance, begin, finish, paused
from rlvrlab.core.grading import grade
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import Batch, Group, Problem, Rollout, flatten, is_tied
from rlvrlab.core.seams import Explorer, Phase, Transform
from rlvrlab.methods.baselines.dapo import DynamicSampling
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.methods.exploration.trace_tree_allocation import continuation_counts, root_counts
from rlvrlab.methods.exploration.trace_tree_credit import ROOT, TreeAdvantage, leaves_below
from rlvrlab.methods.exploration.trace_tree_predictor import Predictor

LAYERS_READ = 3  # evenly spaced, up to the last, which alone says little more than the next token


class Allocation(Options):
    allocation: Literal["learned", "uniform", "oracle"] = "learned"
    max_roots: int | None = Field(None, ge=2)  # of one problem; twice train.group_size if not set
    continuations: NonNegativeInt = 2  # for each root rollout of a problem
    oracle_samples: PositiveInt = 8


def outcome(rollout: Rollout) -> float:
    """The verdict or, without one, the reward held to between 0 and 1."""
    return min(max(rollout.reward or 0.0, 0.0), 1.0) if rollout.correct is None else float(rollout.correct)


class GrowTrees(Allocation, Explorer, Transform):
    """Explores from the roots. Once those rollouts are rewarded, it forks from their prefixes.

    A history is a paused rollout, with its own copy of the environment's state.
    """

    phase = Phase.RESAMPLE
    roles = frozenset({"reference"})

    _predictor: Predictor = PrivateAttr(default_factory=Predictor)
    # These last one step.
    _histories: dict[Rollout, list[Rollout]] = {}  # of each root rollout: its problem's start, then its prefixes
    _forecasts: dict[Rollout, float] = {}
    _states: dict[Rollout, np.ndarray] = {}

    def explore(self, problems: list[Problem], step: Step) -> Batch:
        draws = step.draws(problems)
        starts = flatten(begin(problems, 1, step, draws))
        self._forecast(starts, step)
        most = self.max_roots or 2 * step.group_size
        counts = root_counts([self._forecasts[start] for start in starts], len(starts) * step.group_size, most)
        step.meter.mean("trace_tree/skipped_share", [not count for count in counts])

        batch: Batch = []
        for start, count, draw in zip(starts, counts, draws, strict=True):
            if count:
                batch += begin([start.problem], count, step, [draw])
                self._histories |= {rollout: [start] for rollout in batch[-1]}
        with step.models["policy"].remembering():
            while waiting := paused(flatten(batch)):
                advance(waiting, step)
                for rollout in paused(waiting):
                    self._histories[rollout].append(rollout.branch(seed_of(rollout.seed, len(rollout))))
        return batch

    def apply(self, batch: Batch, step: Step) -> Batch:
        prefixes = [[prefix for history in self._graded(group).values() for prefix in history[1:]] for group in batch]
        self._forecast(flatten(prefixes), step)
        forks = [
            self._fork(own, self.continuations * len(roots), step) for roots, own in zip(batch, prefixes, strict=True)
        ]
        finish(flatten(forks), step)
        grade(forks, step.rewards, step)
        trees = [roots + own for roots, own in zip(batch, forks, strict=True)]

        self._learn(trees, step)
        self._histories, self._forecasts, self._states = {}, {}, {}
        _measure(trees, step)
        return trees

    def _graded(self, group: Group) -> dict[Rollout, list[Rollout]]:
        """The histories of its scorable roots. A group that another method added has none, and stays flat."""
        return {r: self._histories[r] for r in group if r in self._histories and r.reward is not None}

    def _fork(self, prefixes: Group, budget: int, step: Step) -> Group:
        prefixes = [prefixes[place] for place in step.rng(self).permutation(len(prefixes))]  # so ties favour no turn
        parents = [prefix.parent or prefix for prefix in prefixes]
        counts = continuation_counts(
            [self._forecasts[prefix] for prefix in prefixes], list(map(outcome, parents)), budget
        )
        return [
            replace(prefix.branch(seed_of(prefix.seed, number)), problem=parent.problem)  # with any label given since
            for prefix, parent, count in zip(prefixes, parents, counts, strict=True)
            for number in range(count)
        ]

    def _forecast(self, histories: list[Rollout], step: Step) -> None:
        success: Sequence[float] = [0.5] * len(histories)
        if histories and self.allocation == "oracle":
            success = _simulated(histories, self.oracle_samples, step)
        elif histories and self.allocation == "learned":
            states_RLD = step.models["reference"].last_states(histories)
            # The model charges for responses alone, and here the prompts are much of the work.
            step.models.ledger["reference/scored"] += sum(len(h.context) for h in histories if not len(h))
            layers = np.unique(np.ceil(np.linspace(0, states_RLD.shape[1], LAYERS_READ + 1)[1:]).astype(int) - 1)
            states_RD = states_RLD[:, layers].reshape(len(histories), -1)
            self._states |= zip(histories, states_RD, strict=True)
            success = self._predictor.predict(states_RD).tolist()
        self._forecasts |= zip(histories, success, strict=True)

    def _learn(self, trees: Batch, step: Step) -> None:
        values: dict[Rollout, float] = {}
        for tree in trees:
            below = leaves_below({rollout: outcome(rollout) for rollout in tree if rollout.reward is not None})
            for rollout, (start, *prefixes) in self._graded(tree).items():
                values[start] = fmean(below[ROOT])
                values |= {prefix: fmean(below[rollout, len(prefix)]) for prefix in prefixes}
        step.meter.mean("trace_tree/forecast_error", [(self._forecasts[h] - value) ** 2 for h, value in values.items()])
        if values and self.allocation == "learned":
            self._predictor.learn(np.array([self._states[h] for h in values]), np.array(list(values.values())))

    def objection(self, other: Part) -> str | None:
        if isinstance(other, DynamicSampling) or (isinstance(other, Transform) and other.phase is Phase.RESAMPLE):
            return "both add rollouts once they have seen the rewards, and the other's would get no forks"
        return None

    def unfit_for(self, train: Mapping[str, Any]) -> str | None:
        if train["group_size"] < 2:
            return "trace_tree gives a problem two rollouts or none. Raise train.group_size."
        if self.max_roots and self.max_roots < train["group_size"]:
            return "trace_tree's max_roots is below train.group_size, which is the mean count. Raise it."
        return None

    def idle(self, fired: set[str]) -> str | None:
        if "trace_tree/forks" in fired or not self.continuations:
            return None
        return (
            "no episode had a second turn, so trace_tree only shared rollouts among problems. "
            "Set environment, and check episode/calls to see that the model uses it."
        )

    def state_dict(self) -> dict[str, Any]:
        return {"predictor": asdict(self._predictor)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._predictor = Predictor(**state["predictor"])


def _simulated(histories: list[Rollout], samples: int, step: Step) -> list[float]:
    """The policy's own success rate from each history. Its tokens are in the ledger, and outside the budget."""
    ledger, aside = step.models.ledger, replace(step, meter=Meter())
    before = ledger["policy/generated"]
    trials = [[history.branch(seed_of(history.seed, "oracle", n)) for n in range(samples)] for history in histories]
    finish(flatten(trials), aside)
    ledger["policy/simulated"] += ledger["policy/generated"] - before
    step.meter.add("trace_tree/oracle_tokens", ledger["policy/generated"] - before)
    ledger["policy/generated"] = before
    grade(trials, step.rewards, aside)
    outcomes = [[outcome(trial) for trial in group if trial.reward is not None] for group in trials]
    return [(sum(seen) + 0.5) / (len(seen) + 1) for seen in outcomes]  # a few samples never prove 0 or 1


def _measure(trees: Batch, step: Step) -> None:
    mixed, rollouts = [not is_tied(tree) for tree in trees], flatten(trees)
    forks = [rollout for rollout in rollouts if rollout.parent is not None]
    step.meter.mean("trace_tree/mixed_share", mixed)
    step.meter.add(
        "trace_tree/mixed_per_1000_tokens", 1000 * sum(mixed) / sum(int(r.trainable.sum()) for r in rollouts)
    )
    step.meter.add("trace_tree/forks", len(forks))
    step.meter.mean("trace_tree/flipped_share", [outcome(fork) != outcome(fork.parent or fork) for fork in forks])


class TraceTree(Allocation, Method):
    """TRACE: grows trees of turns where outcomes are likely to differ, and credits each turn by their values."""

    def parts(self) -> list[Part]:
        return [GrowTrees(**self.model_dump()), TreeAdvantage()]

    def fallbacks(self) -> list[Part]:
        return [Clipped(average="token")]  # a mean within each rollout would weigh a late fork's edges the most
