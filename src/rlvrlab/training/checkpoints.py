"""Checkpoints: one folder each, atomic, holding JSON and safetensors and nothing pickled."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from rlvrlab.core.files import atomic_folder, read_json, remove_folder, write_json
from rlvrlab.training.state import decode, encode

KEPT = 2  # the newest may hold weights that are finite and yet about to diverge


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def steps(self, up_to: int) -> list[int]:
        found = (int(path.name.removeprefix("checkpoint-")) for path in self.folder.glob("checkpoint-*"))
        return sorted(step for step in found if step <= up_to)

    def save(self, step: int, state: dict[str, Any]) -> None:
        plain, tensors = encode(state)
        with atomic_folder(self.path(step)) as folder:
            write_json(folder / "state.json", {"state": plain})
            save_file(tensors, folder / "tensors.safetensors")
        for old in self.steps(step)[:-KEPT]:
            remove_folder(self.path(old))

    def load(self, step: int) -> dict[str, Any]:
        tensors = load_file(self.path(step) / "tensors.safetensors")
        state: dict[str, Any] = decode(read_json(self.path(step) / "state.json")["state"], tensors)
        return state
