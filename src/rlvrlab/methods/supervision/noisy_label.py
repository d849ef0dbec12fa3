"""Replacing labels that training shows to be wrong, and making such labels to try it on."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.hashing import seed_of
from rlvrlab.core.parts import Context, Step
from rlvrlab.core.records import HARMLESS_COLUMNS, Batch, Label, Origin, Problem
from rlvrlab.core.seams import Grader, Selector, Signal, Supervisor
from rlvrlab.methods.selection.rollouts import Rollouts, stored_group


class NoisyLabel(Supervisor):
    """Replaces a label with the majority answer when, over a round, that answer gains on it."""

    counts_votes = True
    epochs: int = Field(4, ge=2)  # in a round
    min_share: float = Field(0.35, ge=0, le=1)
    min_slope: float = 0.05
    margin: float = 0.05

    _round: dict[str, list[dict[str, float]]] = {}  # by problem: each answer's share, each time that it was drawn
    _labels: dict[str, list[tuple[str, float, int]]] = {}  # by problem: its new labels, oldest first
    _rounds_ended: int = 0

    def supervise(self, batch: Batch, step: Step) -> Batch:
        for group in batch:
            problem = group[0].problem
            if problem.answer is None or problem.label.is_from_training:  # the latter is this step's own vote
                continue
            for answer, share, number in self._labels.get(problem.id, ()):
                problem = problem.with_label(Label(answer, Origin.RELABELLED, share, number))
            for rollout in group:
                rollout.problem = problem
            self._round.setdefault(problem.id, []).append(step.votes(group).shares)
            if len(self._round[problem.id]) == self.epochs:
                self._end_round(problem, self._round.pop(problem.id), step)
        return batch

    def _end_round(self, problem: Problem, history: list[dict[str, float]], step: Step) -> None:
        def slope(answer: str) -> float:
            shares = [sum(s for other, s in each.items() if step.same_answer(answer, other)) for each in history]
            return round(float(np.polyfit(range(len(shares)), shares, 1)[0]), 9)

        self._rounds_ended += 1
        majority, share = next(iter(history[-1].items()), ("", 0.0))
        is_other = bool(majority) and not step.same_answer(majority, str(problem.answer))
        needed = max(self.min_slope, slope(str(problem.answer)) + self.margin)
        adopted = is_other and share >= self.min_share and slope(majority) >= needed
        step.meter.mean("noisy_label/relabelled", adopted)
        if adopted:
            self._labels.setdefault(problem.id, []).append((majority, share, step.number))

    def idle(self, fired: set[str]) -> str | None:
        if self._rounds_ended:
            return None
        return f"noisy_label saw no labelled problem {self.epochs} times. Train longer, or lower its epochs."

    def state_dict(self) -> dict[str, Any]:
        return {"round": self._round, "labels": self._labels, "rounds_ended": self._rounds_ended}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._round, self._labels, self._rounds_ended = state["round"], state["labels"], state["rounds_ended"]


class CorruptLabels(Selector):
    """For experiments: swaps a share of the labels for the wrong answer that the starting model gives most often."""

    counts_votes = reads_labels = True
    share: float = Field(0.3, gt=0, le=1)
    samples: PositiveInt = 8

    def signals(self) -> list[Signal]:
        return [Rollouts(samples=self.samples)]

    def select(self, problems: list[Problem], grade: Grader, context: Context) -> list[Problem]:
        wrong = {}
        for problem in (labelled := [problem for problem in problems if problem.answer is not None]):
            given = context.votes(stored_group(problem, self.samples, context)).shares
            if others := [answer for answer in given if not context.same_answer(answer, str(problem.answer))]:
                wrong[problem.id] = others[0]
        chosen = set(sorted(wrong, key=lambda id: seed_of("corrupt", id))[: round(self.share * len(labelled))])
        context.meter.add("corrupted", len(chosen))
        return [self._corrupted(p, wrong[p.id], context) if p.id in chosen else p for p in problems]

    def _corrupted(self, problem: Problem, answer: str, context: Context) -> Problem:
        hidden = problem.withheld(HARMLESS_COLUMNS | context.environment.columns)
        return replace(hidden, answer=answer, history=(Label(answer, problem.label.origin),))
