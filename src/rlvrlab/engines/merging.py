"""Streams several models' weights through a merger, a tensor at a time."""

import json
import shutil
from collections.abc import Mapping, Sequence
from math import isfinite, prod
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from rlvrlab.core.errors import UserError
from rlvrlab.core.merging import Versions
from rlvrlab.core.meter import Meter
from rlvrlab.core.progress import progress
from rlvrlab.core.seams import Merger
from rlvrlab.engines.geometry import Geometry
from rlvrlab.engines.kinship import require_descent
from rlvrlab.engines.source import Location, Source
from rlvrlab.engines.weights import Weights

SHARD_BYTES = 2**28
TOKENIZER_FILES = "*token*", "vocab*", "merges.txt", "*.model", "chat_template*"


def merge(
    merger: Merger,
    base: Source,
    sources: Sequence[Source],
    out: Path,
    tables: Mapping[str, Sequence[Path]] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes a whole model in float32: bfloat16 would round most of an RL update away.

    `tables` has each calibration's folder for each expert. Returns the updates' geometry and the merger's counters.
    """
    stream = _Stream(merger, base, sources, tables or {}, seed)
    out.mkdir(parents=True, exist_ok=True)
    weight_map, total = {}, 0
    with progress("merging", len(stream.base.shapes)) as advance:
        for number, names in enumerate(_shards(stream.base.shapes), start=1):
            shard, file = {}, f"model-{number:05d}.safetensors"
            for name in names:
                shard[name], weight_map[name] = stream.merged(name), file
                total += shard[name].nbytes
                advance(1, "")
            save_file(shard, out / file, metadata={"format": "pt"})
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (out / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    _copy_settings(stream.base, sources[0], out)
    return {"geometry": stream.geometry.describe(), "counters": stream.meter.values()}


class _Stream:
    def __init__(
        self, merger: Merger, base: Source, sources: Sequence[Source], tables: Mapping[str, Sequence[Path]], seed: int
    ) -> None:
        self.merger, self.seed = merger, seed
        self.base, self.experts = Weights(base), [Weights(source) for source in sources]
        for expert in self.experts:
            require_descent(expert, self.base)
        self.tables = {
            key: [Weights(Source(Location(str(folder)))) for folder in folders] for key, folders in tables.items()
        }
        self.geometry, self.meter = Geometry(), Meter()

    def merged(self, name: str) -> Tensor:
        start = self.base.tensor(name)
        if not start.is_floating_point():
            return start
        changes = [expert.change(name, self.base, start) for expert in self.experts]
        sums = self.geometry.add(name, start.numpy(), [None if c is None else c.numpy() for c in changes])
        for model, square in zip(
            (self.base, *self.experts), (sums.base_square, *sums.products.diagonal()), strict=True
        ):
            if not isfinite(square):
                raise UserError(f"{model.name} has NaN or infinity in {name}. Merge an earlier checkpoint of it.")
        if all(change is None for change in changes):
            return start

        tables = {
            key: [
                torch.zeros_like(start) if change is None else self._entry(table, name)
                for table, change in zip(each, changes, strict=True)
            ]
            for key, each in self.tables.items()
        }
        filled = [torch.zeros_like(start) if change is None else change for change in changes]
        return self.merger.merge(Versions(name, start, filled, tables, self.seed, self.meter)).float().contiguous()

    def _entry(self, table: Weights, name: str) -> Tensor:
        """A weight that the responses never used has none."""
        own = table.counterpart(name, self.base)
        return table.tensor(own) if own else torch.zeros(self.base.shapes[name])


def _shards(shapes: Mapping[str, list[int]]) -> list[list[str]]:
    """Largest tensors first, so that no finished ones wait in memory while those are worked on."""
    shards: list[list[str]] = []
    room = 0
    for name in sorted(shapes, key=lambda name: -prod(shapes[name])):
        size = torch.float32.itemsize * prod(shapes[name])
        if not shards or size > room:
            shards.append([])
            room = SHARD_BYTES
        shards[-1].append(name)
        room -= size
    return shards


def _in_float32(config: dict[str, Any]) -> dict[str, Any]:
    """The halves of a vision-language model have number types of their own."""
    halves = {key: _in_float32(config[key]) for key in ("text_config", "vision_config") if config.get(key)}
    return {key: value for key, value in config.items() if key != "torch_dtype"} | halves | {"dtype": "float32"}


def _copy_settings(base: Weights, first: Source, out: Path) -> None:
    """The tokenizer and stop tokens are the first expert's, since a base may have no chat template."""
    (out / "config.json").write_text(json.dumps(_in_float32(base.config), indent=2))
    files = [first.weights.folder() / "generation_config.json"]
    files += first.processor_files() or base.source.processor_files()
    for folder in (first.tokenizer_folder(), base.source.tokenizer_folder()):
        if found := [file for pattern in TOKENIZER_FILES for file in folder.glob(pattern)]:
            files += found
            break
    for file in filter(Path.is_file, files):
        shutil.copyfile(file, out / file.name)
