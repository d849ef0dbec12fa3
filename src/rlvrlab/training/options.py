"""The options under `train`."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rlvrlab.core.options import Options, Sampling

NO_STEP_LIMIT = 10**6
Beta = Annotated[float, Field(ge=0, lt=1)]


class TrainOptions(Options):
    steps: PositiveInt = 100
    max_generated_tokens: PositiveInt | None = None  # counts all that the arm is charged for, its profile too
    prompts_per_step: PositiveInt = 8
    group_size: PositiveInt = 8
    max_new_tokens: PositiveInt = 256
    temperature: PositiveFloat = 1.0

    lr: NonNegativeFloat = 1e-5
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0
    minibatches: PositiveInt = 1
    epochs: PositiveInt = 1
    workers: PositiveInt = 1

    lora_rank: NonNegativeInt | None = 16  # 0 or null trains every weight
    lora_alpha: PositiveFloat | None = None  # twice the rank
    lora_targets: list[str] | None = None
    vision_encoder: bool = False  # whether it trains too, with its connector

    validate_every: NonNegativeInt = 25
    validation_samples: PositiveInt = 2
    kl_every: NonNegativeInt = 5
    checkpoint_every: PositiveInt = 5
    keep_steps: list[PositiveInt] = []

    @model_validator(mode="before")
    @classmethod
    def _refuse_truncated_sampling(cls, given: Any) -> Any:
        if isinstance(given, dict) and {"top_p", "top_k"} & given.keys():
            raise ValueError(
                "top_p and top_k would sample from another distribution than the one that is trained. "
                "Remove them here; evaluate takes both."
            )
        return given

    @model_validator(mode="before")
    @classmethod
    def _a_budget_alone_sets_no_step_limit(cls, given: Any) -> Any:
        budgeted = isinstance(given, dict) and given.get("max_generated_tokens")
        return {"steps": NO_STEP_LIMIT} | given if budgeted else given

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.minibatches > self.prompts_per_step:
            raise ValueError("minibatches exceeds prompts_per_step, and a group is never split. Lower minibatches.")
        if max(self.keep_steps, default=0) > self.steps:
            raise ValueError(f"keep_steps names a step past steps ({self.steps}). Remove it or raise steps.")
        return self

    def sampling(self) -> Sampling:
        return Sampling(max_new_tokens=self.max_new_tokens, temperature=self.temperature)

    def progress(self, done: int, generated: int) -> float:
        return max(done / self.steps, generated / (self.max_generated_tokens or math.inf))

    def lr_at(self, step: int, generated: int = 0) -> float:
        """For steps from 1. Decay would reach zero one step after the last, or at the token budget."""
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        done = (step - 1 - self.warmup_steps) / (self.steps - self.warmup_steps)
        done = max(done, generated / (self.max_generated_tokens or math.inf))
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.lr * factors[self.schedule]
