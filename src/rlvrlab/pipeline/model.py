"""A model, as the graph knows it."""

from dataclasses import dataclass
from typing import Any

from rlvrlab.core.options import Sampling


@dataclass(frozen=True)
class Model:
    """A model that some stage writes."""

    name: str
    folders: tuple[str, ...]  # its own, then those that it may read weights from
    tokenizer: str  # a folder with its tokenizer, which exists before `check` runs
    asking: dict[str, Any]  # the prompt and environment that it trained with, and is evaluated with
    seed: int | None = None  # None before any RL
    base: "Model | None" = None  # what it was before any RL
    runs: tuple[str, ...] = ()  # the training runs that went into it
    sets: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()  # the problems that it trained on
    sampling: Sampling | None = None  # as it trained
    costs: tuple[str, ...] = ()  # files with what was spent on it outside any run
    parent: "Model | None" = None  # what it started from, or was merged onto

    @property
    def ancestors(self) -> list["Model"]:
        """Nearest first."""
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def label(self) -> str:
        return self.name if self.seed is None else f"{self.name}-{self.seed}"

    def as_input(self, key: str) -> dict[str, str]:
        return {key: self.folders[0]} | {f"weights/{folder}": folder for folder in self.folders[1:]}
