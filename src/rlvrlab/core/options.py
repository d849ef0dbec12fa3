"""Typed options, and those that several stages share."""

from collections.abc import Callable
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from rlvrlab.core.errors import UserError, suggest


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return given

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_no_number(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        value = validate(given)
        if isinstance(given, bool) and not isinstance(value, bool) and isinstance(value, int | float):
            raise ValueError(f"must be a number, not {str(given).lower()}.")
        return value


AnyOptions = TypeVar("AnyOptions", bound=Options)


def parse(kind: type[AnyOptions], given: Any, where: str = "") -> AnyOptions:
    """Validates `given`. `where` is its dotted place in params.yaml, for the error."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(key) for key in (where, *first["loc"]) if key not in ("", "[key]"))
        if first["type"] == "value_error":
            cause = str(first["ctx"]["error"])
        elif first["type"] == "missing":
            cause = "this key is required. Add it."
        elif first["type"] in ("model_type", "dict_type"):
            cause = f"expected keys and values, like {{key: value}}, not {first['input']!r:.80}."
        else:
            cause = f"{first['msg'].replace('Input should', 'must')}, not {first['input']!r:.80}."
        raise UserError(f"params.yaml: {place}: {cause}" if place else f"params.yaml: {cause}") from None


class Sampling(Options):
    """The distribution that responses are drawn from. Temperature 0 is greedy."""

    max_new_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 1.0
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: PositiveInt | None = None


class Prompting(Options):
    """How a problem becomes tokens."""

    system: str | None = None
    template: str = "{prompt}"
    chat: bool = True
    chat_template: str | None = None
    chat_options: dict[str, Any] = {}
    image_options: dict[str, Any] = {}  # for the model's image processor

    @model_validator(mode="after")
    def _template_has_a_place_for_the_problem(self) -> Self:
        if "{prompt}" not in self.template:
            raise ValueError("template has no {prompt}. Write {prompt} where the problem goes.")
        return self


class RuntimeOptions(Options):
    """Where a model runs. The budgets trade memory for speed, and change results only by rounding."""

    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    micro_batch_tokens: PositiveInt | None = None
    sample_batch_tokens: PositiveInt | None = None
    activation_checkpointing: bool = False
    vllm: dict[str, Any] = {}  # arguments of vllm.LLM
    correction_cap: float = Field(2.0, ge=1)  # on the trainer's probability over vLLM's
    address: str | None = Field(None, min_length=1)  # of a Ray cluster

    @field_validator("vllm")
    @classmethod
    def _holds_no_token(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "hf_token" in given:
            raise ValueError("DVC and MLflow keep copies of this file, so it takes no hf_token. Export HF_TOKEN.")
        return given


Engine = Literal["auto", "torch", "vllm"]


class Runtime(RuntimeOptions):
    """With the two keys that params.yaml has elsewhere."""

    engine: Engine = "auto"
    workers: PositiveInt = 1
