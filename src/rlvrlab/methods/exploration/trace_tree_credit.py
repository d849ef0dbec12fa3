"""A group of rollouts and their forks as a tree of turns, and credit for each of its edges."""

from collections.abc import Mapping
from statistics import mean

import numpy as np

from rlvrlab.core.parts import Part, Step
from rlvrlab.core.records import ADVANTAGE, Batch, Rollout
from rlvrlab.core.seams import Phase, Transform

Node = tuple[Rollout | None, int]  # a history: the rollout that wrote its last turn, and its length in tokens
ROOT: Node = (None, 0)


def path(rollout: Rollout) -> list[Node]:
    """From the root, by the end of each turn, to the rollout's leaf."""
    nodes = [ROOT]
    for end in sorted({exchange.end for exchange in rollout.exchanges} | {len(rollout)}):
        writer = rollout
        while writer.parent is not None and end <= writer.fork:
            writer = writer.parent
        nodes.append((writer, end))
    return nodes


def leaves_below(values: Mapping[Rollout, float]) -> dict[Node, list[float]]:
    """For each node of one tree, the values of its leaves."""
    below: dict[Node, list[float]] = {}
    for rollout, value in values.items():
        for node in path(rollout):
            below.setdefault(node, []).append(value)
    return below


class TreeAdvantage(Transform):
    """A turn gets [V(child) - V(parent)] + [V(child) - V(root)], where V is the mean reward of a node's leaves."""

    slot = "advantage"
    phase = Phase.BASELINE
    writes = frozenset({ADVANTAGE})

    def apply(self, batch: Batch, step: Step) -> Batch:
        for tree in batch:
            rewards = {rollout: rollout.reward for rollout in tree if rollout.reward is not None}
            values = {node: mean(leaves) for node, leaves in leaves_below(rewards).items()}  # exact, so ties give 0
            for rollout in rewards:
                nodes = path(rollout)
                value_N = np.array([values[node] for node in nodes])
                edges = 2 * value_N[1:] - value_N[:-1] - value_N[0]
                rollout.channels[ADVANTAGE] = edges.repeat(np.diff([end for _, end in nodes])).astype(np.float32)
        return batch

    def objection(self, other: Part) -> str | None:
        if other.slot == self.slot:
            return "a group's baseline would take forks, which share their past, for independent samples"
        return None
