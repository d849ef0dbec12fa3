"""Reads a stored model a tensor at a time, without building it."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.engines.source import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Source, require_safetensors

HEAD = "lm_head.weight"
EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|embeddings)\.weight$")
# Older checkpoints hold these. transformers makes them again on loading.
OLD_BUFFER = re.compile(r"\.(inv_freq|masked_bias|position_ids|causal_mask|attn\.bias|attention\.bias)$")
# Vision-language models run under other names than many of their checkpoints store.
RENAMED = (
    ("model.language_model.", "language_model.model."),
    ("model.language_model.", "model."),
    ("model.vision_tower.", "vision_tower.vision_model."),
    ("vision_tower.", "vision_tower.vision_model."),
    ("vision_tower.vision_model.", "vision_tower."),
    ("lm_head.", "language_model.lm_head."),
)
SAMPLE_ROWS = 64


class Weights:
    """A model's tensors in float32, with any adapter added in as a weight change. Tied weights count once."""

    def __init__(self, source: Source) -> None:
        self.source, self.name = source, (source.adapter or source.weights).name
        self.config: dict[str, Any] = json.loads((source.weights.folder() / "config.json").read_text())
        self.files: dict[str, Path] = {}
        self.shapes: dict[str, list[int]] = {}
        for file in require_safetensors(source):
            shapes = {name: shape for name, shape in _shapes(file).items() if not OLD_BUFFER.search(name)}
            self.files |= dict.fromkeys(shapes, file)
            self.shapes |= shapes

        self.embedding = next(filter(EMBEDDING.search, self.files), None)
        if HEAD in self.files and self.config.get("tie_word_embeddings", True):
            if self.embedding is None:
                self.embedding = HEAD
            elif torch.equal(self.sample(HEAD), self.sample(self.embedding)):
                del self.files[HEAD], self.shapes[HEAD]

        self.factors: dict[str, str] = {}
        if source.adapter:
            self.adapter_file = source.adapter.folder() / ADAPTER_WEIGHTS
            self.adapter: dict[str, Any] = json.loads((source.adapter.folder() / ADAPTER_CONFIG).read_text())
            self._match_factors()

    def find(self, name: str) -> str | None:
        """Some checkpoints store names without the first piece, such as GPT-2's `transformer.`."""
        spellings = [name, name.partition(".")[2], f"model.{name}", f"transformer.{name}"]
        spellings += [name.replace(running, stored, 1) for running, stored in RENAMED if name.startswith(running)]
        return next((spelling for spelling in spellings if spelling in self.files), None)

    def counterpart(self, name: str, other: "Weights") -> str | None:
        """Our name for a tensor of `other`. Tied weights may be stored under either of their names."""
        return self.find(name) or (self.embedding if name == other.embedding else None)

    def sample(self, name: str) -> Tensor:
        """The first rows as stored, without the adapter."""
        with safe_open(self.files[name], "pt") as stored:
            rows: Tensor = stored.get_slice(name)[: min(SAMPLE_ROWS, self.shapes[name][0])]
        return rows.float()

    def tensor(self, name: str) -> Tensor:
        weight = _read(self.files[name], name)
        return weight.add_(self._adapter_change(name)) if name in self.factors else weight

    def change(self, name: str, base: "Weights", start: Tensor) -> Tensor | None:
        """To the base's tensor of that name, which is `start`. None if there is none."""
        if (own := self.counterpart(name, base)) is None:
            return None
        if self.is_adapter_of(base):
            change = self._adapter_change(own) if own in self.factors else None
        else:
            change = self.tensor(own).sub_(start)
        return change if change is not None and _any(change) else None

    def is_adapter_of(self, base: "Weights") -> bool:
        return base.source == Source(self.source.weights)

    def _match_factors(self) -> None:
        shapes = _shapes(self.adapter_file)
        for key in shapes:
            stem = key.removesuffix(".lora_A.weight").removesuffix(".lora_B.weight")
            target = self.find(stem.removeprefix("base_model.model.") + ".weight")
            if target is None:
                raise UserError(
                    f"adapter tensor {key} matches no weight stored in {self.source.weights.name}. "
                    "Leave that layer out of train.lora_targets, or merge the adapter into its base first."
                )
            if shapes[key]["lora_A" in key] not in self.shapes[target]:
                raise UserError(
                    f"{self.name} does not fit {self.source.weights.name}: {key} has shape {shapes[key]}. "
                    "Name its true base in its adapter_config.json."
                )
            self.factors[target] = stem

    def _adapter_change(self, name: str) -> Tensor:
        down, up = (_read(self.adapter_file, f"{self.factors[name]}.lora_{side}.weight") for side in "AB")
        up *= self.adapter["lora_alpha"] / len(down) ** (0.5 if self.adapter.get("use_rslora") else 1)
        transposed = self.adapter.get("fan_in_fan_out") and self.shapes[name] == [down.shape[1], len(up)]
        return down.T @ up.T if transposed else up @ down


def _any(tensor: Tensor) -> bool:
    """Most changes show in their first entries."""
    flat = tensor.view(-1).numpy()
    return bool(flat[:1024].any() or flat.any())


def _shapes(file: Path) -> dict[str, list[int]]:
    try:
        with safe_open(file, "pt") as stored:
            return {name: stored.get_slice(name).get_shape() for name in list(stored.keys())}
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read {file}: {first_line(error)}. Copy or download it again.") from error


def _read(file: Path, name: str) -> Tensor:
    """The file is opened for each tensor, or every page read from it would stay in this process's memory."""
    with safe_open(file, "pt") as stored:
        tensor: Tensor = stored.get_tensor(name)
    return tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
