"""Moves the first half of a failed response towards the gold answer, within the hull of the token embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from rlvrlab.core.hashing import seed_of
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Rollout, TokenIds
from rlvrlab.core.service import Model, Objective, Soft


class Revision(Options):
    max_prefix: PositiveInt = 64  # tokens
    cue: str = "\n\nThe final answer is \\boxed{"  # stands between the prefix and the gold answer
    failure_weight: NonNegativeFloat = 0.5
    steps: PositiveInt = 10
    gamma: float = Field(0.1, ge=0, le=1)  # 0 is a control: plain resampling
    direction: Literal["gradient", "random"] = "gradient"  # random is the other

    def objective(self, failed: Rollout, policy: Model) -> Objective | None:
        """The loss of its prefix as it stands. None if the cue and the answer do not fit after that."""
        tokens, cut = tuple(failed.tokens.tolist()), min(len(failed) // 2, self.max_prefix)
        # Encoded together, since the answer's first token may take in the cue's last space.
        cue, answer = policy.encode_text(self.cue), policy.encode_text(f"{self.cue}{failed.problem.answer}")
        cued = max(end for end in range(len(answer)) if answer[:end] == cue[:end])
        if len(failed.context) + cut + len(answer) > (policy.context_length or np.inf):
            return None
        gold = np.where(np.arange(len(answer)) < cued, 0, -1 / (len(answer) - cued))
        rest = np.full(len(tokens) - cut, self.failure_weight / (len(tokens) - cut))
        soft = Soft.of(len(failed.context), tokens[:cut])
        return Objective(failed.problem, failed.context + tokens[:cut], [(answer, gold), (tokens[cut:], rest)], soft)

    def revise(self, objectives: Sequence[Objective], seeds: Sequence[int], context: Context) -> list[Soft]:
        """Frank-Wolfe steps, for all prefixes together."""
        policy, losses = context.models["policy"], []
        streams = [np.random.default_rng(seed_of(seed, "directions")) for seed in seeds]
        for _ in range(self.steps if self.gamma and objectives else 0):
            values, slopes = zip(*policy.input_gradients(objectives, context.sampling.temperature), strict=True)
            if self.direction == "random":
                slopes = tuple(rng.standard_normal(s.shape, np.float32) for rng, s in zip(streams, slopes, strict=True))
            chosen = np.split(policy.lowest_tokens(np.concatenate(slopes)), np.cumsum(list(map(len, slopes)))[:-1])
            pairs = zip(objectives, chosen, strict=True)
            objectives = [replace(each, soft=towards(each.soft, ids_P, self.gamma)) for each, ids_P in pairs]
            losses.append(values)
        if losses[1:]:  # the last step's own loss is never computed
            context.meter.mean("latent_revise/loss_fall", np.subtract(losses[0], losses[-1]))
        return [each.soft for each in objectives]


def towards(soft: Soft, ids_P: np.ndarray, gamma: float) -> Soft:
    weights_PK = np.column_stack([(1 - gamma) * soft.weights_PK, np.full(len(soft), gamma)])
    return Soft(soft.start, np.column_stack([soft.ids_PK, ids_P]), weights_PK)


def heaviest(soft: Soft) -> TokenIds:
    """At each place, the token with the most weight in all. The earliest wins a tie."""
    totals_PK = ((soft.ids_PK[:, :, None] == soft.ids_PK[:, None]) * soft.weights_PK[:, None]).sum(-1)
    return tuple(soft.ids_PK[np.arange(len(soft)), totals_PK.argmax(-1)].tolist())


def leaks(answer: str, original: str, revised: str) -> bool:
    """Whether the revised text spells the answer more often than the original, whatever the spaces and the case."""
    answer, original, revised = ("".join(text.split()).casefold() for text in (answer, original, revised))
    return revised.count(answer) > original.count(answer)
