"""Sampling half of the responses with a thinking block that closes at once, and half without."""

import sys
from functools import cache

import numpy as np

from rlvrlab.core.episodes import advance, begin, finish
from rlvrlab.core.errors import UserError
from rlvrlab.core.parts import Step
from rlvrlab.core.records import ADVANTAGE, STEERED, Author, Batch, Problem, TokenIds, flatten
from rlvrlab.core.seams import Explorer, Transform
from rlvrlab.core.service import Model, Steering
from rlvrlab.methods.baselines.advantages import scale_advantages

MODE_WEIGHT = "mode_weight"
NO_THINK_SHARE = 0.5
TEMPLATE_TAIL = 6  # tokens: where a chat template would open or close the block


def no_think_tokens(model: Model, context: TokenIds) -> tuple[TokenIds, int] | None:
    """The tokens of an empty thinking block after `context`, and the place of the one that decides the mode.

    None if the tokenizer has no thinking tags.
    """
    opening, closing, blank = map(model.encode_text, ("<think>", "</think>", "\n\n"))
    if len(opening) != 1 or len(closing) != 1:
        return None
    tail = context[-TEMPLATE_TAIL:]
    if closing[0] in tail:
        raise UserError(
            "when2think lets the model choose whether to think, but the chat template already closes the thinking "
            "block. Set prompt.chat_options: {enable_thinking: true}, or when2think's hybrid: false."
        )
    if opening[0] in tail:  # as R1's template does
        return closing, 0
    return opening + (blank if len(blank) == 1 else ()) + closing, 1  # Qwen3 leaves a blank line


class ForcedModes(Explorer):
    """NoThink forces the empty block. Think forces its opening, then any token but the one that NoThink has next."""

    writes = frozenset({MODE_WEIGHT})
    required: bool

    def explore(self, problems: list[Problem], step: Step) -> Batch:
        policy, batch = step.models["policy"], begin(problems, step.group_size, step, step.draws(problems))
        steerings, places = {}, {}
        for group in batch:
            empty, place = no_think_tokens(policy, group[0].context) or self._without_modes()
            for rollout in group:
                skips = not empty or step.rng(self).random() < NO_THINK_SHARE
                steerings[rollout] = Steering(empty) if skips else Steering(empty[:place], empty[place])
                places[rollout] = place
        advance(flatten(batch), step, steerings.__getitem__)
        finish(flatten(batch), step)

        for rollout, steering in steerings.items():
            if STEERED in rollout.channels and (place := places[rollout]) < len(rollout):
                chance = float(np.exp(rollout.channels[STEERED][place]))  # of this mode, had it been left free
                rollout.channels[MODE_WEIGHT] = np.ones(len(rollout), np.float32)
                rollout.channels[MODE_WEIGHT][place] = chance / (
                    NO_THINK_SHARE if steering.avoid is None else 1 - NO_THINK_SHARE
                )
                rollout.authors[: len(steering.forced)] = Author.ENVIRONMENT
                rollout.authors[place] = Author.POLICY
                step.meter.mean("when2think/no_think_chance", chance if steering.avoid is None else 1 - chance)
        return batch

    def _without_modes(self) -> tuple[TokenIds, int]:
        if self.required:
            raise UserError("when2think's hybrid needs a tokenizer with <think> and </think>. Set hybrid: false.")
        _say_that_there_is_one_mode()
        return (), 0


@cache
def _say_that_there_is_one_mode() -> None:
    print("note: this model has no thinking tags, so when2think only controls length.", file=sys.stderr)


class WeighModeToken(Transform):
    """A positive weight on the advantage is a weight on the clipped loss, outside the clip."""

    reads = frozenset({ADVANTAGE, MODE_WEIGHT})

    def apply(self, batch: Batch, step: Step) -> Batch:
        return scale_advantages(batch, MODE_WEIGHT)
