from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Grade, flatten
from rlvrlab.core.seams import Reward


class LengthPenalty(Reward):
    """Takes `weight` times the share of the token limit that a response uses, alike on every problem."""

    shapes = True
    weight: float = 0.5

    @property
    def label(self) -> str:
        return "length_penalty"

    def grade(self, batch: Batch, context: Context) -> list[Grade]:
        return [Grade(-rollout.written / context.sampling.max_new_tokens) for rollout in flatten(batch)]
