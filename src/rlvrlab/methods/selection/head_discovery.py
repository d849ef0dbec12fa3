"""Finds the heads that a model needs more for reasoning than for other text."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Options
from rlvrlab.core.parts import Context, Table
from rlvrlab.core.records import Problem
from rlvrlab.core.seams import Survey
from rlvrlab.core.service import Example, Head, Heads
from rlvrlab.methods.selection import probes
from rlvrlab.methods.selection.probes import Probe

GENERATED_PROBES = 16


class Discovery(Options):
    heads: float = Field(46 / 784, gt=0)  # a share below 1, else a number. Qwen2.5-7B has 784
    probes: PositiveInt | None = None  # how many pairs; unless given, all of the user's own
    examples: str | Annotated[list[Probe], Field(min_length=1)] | None = None  # a file, or the probes themselves
    shortlist: float | Literal["all"] = 3.0  # heads ablated for each one kept

    @field_validator("heads")
    @classmethod
    def _share_or_count(cls, heads: float) -> float:
        if heads > 1 and heads != int(heads):
            raise ValueError("must be a share of the model's heads below 1, or a whole number of them.")
        return heads

    @field_validator("shortlist", mode="before")
    @classmethod
    def _factor_or_all(cls, given: Any) -> Any:
        if given != "all" and not (isinstance(given, int | float) and given >= 1):
            raise ValueError("must be how many heads to ablate for each one kept, from 1, or all.")
        return given

    @field_validator("examples", mode="before")
    @classmethod
    def _name_the_faulty_probe(cls, given: Any) -> Any:
        """Left to the union, any fault in a list would be reported as "not a string"."""
        if given is None or (given and isinstance(given, str)):
            return given
        if not given or not isinstance(given, list):
            raise ValueError("must be a file's path, or a list of probes.")
        return [Probe.model_validate(probe) for probe in given]

    def kept(self, heads: Heads) -> int:
        total = heads.shape[0] * heads.shape[1]
        if self.heads > total:
            raise UserError(f"crs is set to keep {self.heads:.0f} heads, and the model has {total}. Lower heads.")
        return max(1, round(self.heads * total if self.heads < 1 else self.heads))


class HeadContrasts(Discovery, Survey):
    """A row for each head that was ablated."""

    name = "head_contrasts"

    def files(self) -> list[str]:
        return [self.examples] if isinstance(self.examples, str) else []

    def survey(self, context: Context) -> Table:
        heads = context.models["policy"].heads
        kept = self.kept(heads)
        reasoning, controls = self.matched_examples(context)
        candidates = [(layer, head) for layer, head in np.ndindex(heads.shape)]
        if self.shortlist != "all" and (size := round(self.shortlist * kept)) < len(candidates):
            estimates_LH = heads.attribution(reasoning) - heads.attribution(controls)
            candidates = sorted(candidates, key=lambda head: -estimates_LH[head])[:size]
        return Ablations(heads, candidates, reasoning, controls)

    def matched_examples(self, context: Context) -> tuple[list[Example], list[Example]]:
        """Reasoning examples and their controls, with each pair's responses cut to one length."""
        policy, reasoning, controls = context.models["policy"], [], []
        for probe in self._probes():
            worked, plain = (policy.encode_text(t) for t in (probe.response, probe.control_response or probe.response))
            if not (length := min(len(worked), len(plain))):
                raise UserError(f"the probe {probe.prompt!r:.40} has a response of no tokens. Write one, or remove it.")
            reasoning.append((context.prompt(Problem("probe", probe.prompt)), worked[:length]))
            controls.append((context.prompt(Problem("probe", probe.control_prompt)), plain[:length]))
        return reasoning, controls

    def _probes(self) -> list[Probe]:
        if self.examples is None:
            return list(islice(probes.generated(), self.probes or GENERATED_PROBES))
        return (probes.read(Path(self.examples)) if isinstance(self.examples, str) else self.examples)[: self.probes]


class Ablations(Table):
    """Ablates a head only when its row is read, so that the stage can save each row as it comes."""

    def __init__(self, heads: Heads, candidates: list[Head], reasoning: list[Example], controls: list[Example]) -> None:
        self._heads, self._reasoning, self._controls = heads, reasoning, controls
        self._candidates = {f"{layer}.{head}": (layer, head) for layer, head in candidates}
        self._intact = self._gap(())

    def __getitem__(self, id: str) -> dict[str, Any]:
        layer, head = self._candidates[id]
        return {"layer": layer, "head": head, "contrast": self._gap([(layer, head)]) - self._intact}

    def __iter__(self) -> Iterator[str]:
        return iter(self._candidates)

    def __len__(self) -> int:
        return len(self._candidates)

    def _gap(self, without: Sequence[Head]) -> float:
        return self._heads.loss(self._reasoning, without) - self._heads.loss(self._controls, without)
