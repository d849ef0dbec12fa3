"""Checkpoints: one folder each, atomic, holding JSON and safetensors and nothing pickled."""

from pathlib import Path
from typing import Any

from rlvrlab.core.files import atomic_folder, remove_folder
from rlvrlab.engines import state
from rlvrlab.engines.trainer import Trainer

TRAINER = "trainer"
KEPT = 2  # the newest may hold weights that are finite and yet about to diverge


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def steps(self, up_to: int) -> list[int]:
        found = (int(path.name.removeprefix("checkpoint-")) for path in self.folder.glob("checkpoint-*"))
        return sorted(step for step in found if step <= up_to)

    def save(self, step: int, run: dict[str, Any], trainer: Trainer | None = None) -> None:
        """The trainer writes a folder of its own, so that its weights need not pass through this process."""
        with atomic_folder(self.path(step)) as folder:
            state.save(run, folder)
            if trainer:
                trainer.save(folder / TRAINER)
        for old in self.steps(step)[:-KEPT]:
            remove_folder(self.path(old))

    def load(self, step: int, trainer: Trainer | None = None) -> dict[str, Any]:
        run: dict[str, Any] = state.load(self.path(step))
        if trainer:
            trainer.load(self.path(step) / TRAINER)
        return run
