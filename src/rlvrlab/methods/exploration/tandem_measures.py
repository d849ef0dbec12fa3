"""How a model does alone, how it does with a junior, and how far it has moved from one."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field, PositiveInt

from rlvrlab.core.episodes import begin
from rlvrlab.core.grading import grade
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Group, flatten, verdicts
from rlvrlab.core.seams import Measure
from rlvrlab.core.service import Scores, Want
from rlvrlab.methods.exploration.tandem_writing import WithJunior, handoffs, write_together

TOP_IDS = "top_ids"


def _success(name: str, group: Group) -> dict[str, float]:
    """pass@1 and pass@k, for k the number of samples. Without verdicts, the mean reward."""
    if given := verdicts(group):
        return {f"{name}/pass_at_1": sum(given) / len(given), f"{name}/pass_at_{len(group)}": any(given)}
    rewards = [rollout.reward for rollout in group if rollout.reward is not None]
    return {f"{name}/reward": sum(rewards) / len(rewards)} if rewards else {}


def _token_mean(group: Group, values: list[np.ndarray]) -> float:
    return float(np.concatenate([each[r.trainable] for r, each in zip(group, values, strict=True)]).mean())


class Solo(Measure):
    """pass@k of the model alone."""

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        return [_success("solo", group) for group in batch]


@dataclass
class Alternate:
    """The senior starts. A separator ends an author's turn once it has written more than whitespace."""

    separator: str
    is_seniors_turn: bool = True
    passage: str = ""

    def read(self, text: str) -> None:
        self.passage = (self.passage + text).lstrip()
        if self.separator in self.passage:
            self.is_seniors_turn, self.passage = not self.is_seniors_turn, ""


class Handoff(WithJunior, Measure):
    """pass@k when the model and the junior take turns, on the random numbers of the solo responses."""

    separator: str = Field("\n\n", min_length=1)

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        joint = begin([group[0].problem for group in batch], len(batch[0]), context)
        write_together({rollout: Alternate(self.separator) for rollout in flatten(joint)}, self.junior, context)
        grade(joint, context.rewards, context)
        return [_success("handoff", g) | {"handoff/handoffs": sum(map(handoffs, g)) / len(g)} for g in joint]


class Drift(WithJunior, Measure):
    """KL(model || junior) a token, along the model's own responses."""

    top_k: PositiveInt = 32

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        temperature, rollouts = context.sampling.temperature or 1.0, flatten(batch)
        ours = context.models["policy"].score(rollouts, None, Want(top_k=self.top_k), temperature)
        marked = [replace(r, channels={TOP_IDS: each[TOP_IDS]}) for r, each in zip(rollouts, ours, strict=True)]
        theirs = context.models[self.junior].score(marked, None, Want(at=frozenset({TOP_IDS})), temperature)
        kl = dict(zip(rollouts, map(_kl, (r.tokens for r in rollouts), ours, theirs), strict=True))
        return [{"drift": _token_mean(group, [kl[rollout] for rollout in group])} for group in batch]


def _kl(tokens_T: np.ndarray, ours: Scores, theirs: Scores) -> np.ndarray:
    """Exact over the likeliest tokens. The sampled token, when it is none of them, estimates the rest without bias."""
    top_T = (np.exp(ours["top_logprobs"]) * (ours["top_logprobs"] - theirs[f"at/{TOP_IDS}"])).sum(1)
    is_rest_T = (ours[TOP_IDS] != tokens_T[:, None]).all(1)
    return np.asarray(top_T + is_rest_T * (ours["logprobs"] - theirs["logprobs"]))


class Legibility(WithJunior, Measure):
    """The junior's cross-entropy a token, on the model's own responses. Lower is more legible."""

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        rollouts = flatten(batch)
        scored = context.models[self.junior].score(rollouts, temperature=context.sampling.temperature or 1.0)
        surprise = {rollout: -scores["logprobs"] for rollout, scores in zip(rollouts, scored, strict=True)}
        return [{"legibility": _token_mean(group, [surprise[rollout] for rollout in group])} for group in batch]
