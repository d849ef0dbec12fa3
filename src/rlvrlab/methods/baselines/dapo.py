from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from rlvrlab.core.parts import Context, Method, Part, Step
from rlvrlab.core.records import Batch, Grade, flatten, is_tied
from rlvrlab.core.seams import Phase, Reward, Transform
from rlvrlab.methods.baselines.losses import ClipLow, Clipped

Buffer = Annotated[float, Field(gt=0, le=1)]


class DynamicSampling(Transform):
    """Drops groups whose outcomes all tie, and samples new problems in their place."""

    slot = "filter of tied groups"
    phase = Phase.FILTER
    max_refills: NonNegativeInt = 3

    def apply(self, batch: Batch, step: Step) -> Batch:
        kept = [group for group in batch if not is_tied(group)]
        refills = 0
        while len(kept) < len(batch) and refills < self.max_refills:
            kept += [group for group in step.collect(step, len(batch) - len(kept)) if not is_tied(group)]
            refills += 1
        step.meter.add("dynamic_sampling/refills", refills)
        step.meter.add("dynamic_sampling/kept_groups", len(kept))
        return kept


class Overlong(Reward):
    """A penalty that falls from 0 to -1 over the last `buffer` share of the token limit."""

    slot = "penalty near the limit"
    shapes = True
    buffer: Buffer = 0.2

    def grade(self, batch: Batch, context: Context) -> list[Grade]:
        limit = context.sampling.max_new_tokens
        room = [(limit - rollout.written) / (self.buffer * limit) for rollout in flatten(batch)]
        return [Grade(min(max(left, 0.0), 1.0) - 1.0) for left in room]


class Dapo(Method):
    """DAPO: GRPO with dynamic sampling, a higher upper clip, a token mean and a penalty near the limit."""

    clip_low: ClipLow = 0.2
    clip_high: NonNegativeFloat = 0.28
    max_refills: NonNegativeInt = 3
    overlong_buffer: Buffer = 0.2
    overlong_weight: NonNegativeFloat = 1.0

    def parts(self) -> list[Part]:
        return [
            Overlong(buffer=self.overlong_buffer, weight=self.overlong_weight),
            DynamicSampling(max_refills=self.max_refills),
            Clipped(clip_low=self.clip_low, clip_high=self.clip_high, average="token"),
        ]
