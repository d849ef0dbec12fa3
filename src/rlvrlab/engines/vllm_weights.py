"""A model's weights as files that vLLM can read: as they are stored, or as training has left them."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir, mkdtemp
from typing import Any
from weakref import finalize

import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import save_file

from rlvrlab.core.seams import Parametrisation
from rlvrlab.engines.source import ADAPTER_CONFIG, ADAPTER_WEIGHTS, UNSUPPORTED_ADAPTER_FEATURES, Source
from rlvrlab.engines.torch_model import TorchModel

LORA_RANKS = 8, 16, 32, 64, 128, 256, 320, 512  # what vLLM makes room for. A lower rank fits the next
ENCODER_WORDS = "vision", "visual", "connector", "projector"  # in the names of layers that see images
SHARD_BYTES = 2**30
SCRATCH = "rlvrlab-vllm-"


class CannotServe(Exception):
    """vLLM cannot do this, and the torch engine can. The message says why."""


@dataclass(frozen=True)
class Files:
    """Equal only while the folder's files are unchanged."""

    folder: Path
    written: int

    @classmethod
    def of(cls, folder: Path) -> "Files":
        return cls(folder.absolute(), max(file.stat().st_mtime_ns for file in folder.iterdir() if file.is_file()))


@dataclass(frozen=True)
class Snapshot:
    base: Files  # a whole model, which an engine can start from
    whole: Files  # the weights that replace the base's, or the base
    adapter: Files | None = None
    lora_rank: int = 0

    @classmethod
    def of(cls, base: Path, change: Path | None) -> "Snapshot":
        """`change` holds an adapter, or whole weights."""
        start = Files.of(base)
        if change and (change / ADAPTER_CONFIG).exists():
            return cls(start, start, Files.of(change), _lora_rank(change))
        return cls(start, Files.of(change) if change else start)


def stored(source: Source) -> Snapshot:
    return Snapshot.of(source.weights.folder(), source.adapter.folder() if source.adapter else None)


def _lora_rank(folder: Path) -> int:
    config = json.loads((folder / ADAPTER_CONFIG).read_text())
    if config.get("peft_type") != "LORA" or any(map(config.get, (*UNSUPPORTED_ADAPTER_FEATURES, "rank_pattern"))):
        raise CannotServe("its adapter is not a plain LoRA of one rank")
    if config["r"] > LORA_RANKS[-1]:
        raise CannotServe(f"vLLM takes no adapter of a rank above {LORA_RANKS[-1]}")
    with safe_open(folder / ADAPTER_WEIGHTS, "np") as factors:
        if any(word in name for name in list(factors.keys()) for word in ENCODER_WORDS):
            raise CannotServe("vLLM would ignore the part of its adapter that is on the vision encoder")
    return next(rank for rank in LORA_RANKS if rank >= config["r"])


@cache
def scratch() -> TemporaryDirectory[str]:
    """This process's own. It first removes those of processes that were killed, as Ray's workers always are."""
    for mark in Path(gettempdir()).glob(f"{SCRATCH}*/in-use"):
        with suppress(OSError), FileLock(mark.with_name("lock"), timeout=0):
            shutil.rmtree(mark.parent)
    folder = TemporaryDirectory(prefix=SCRATCH, ignore_cleanup_errors=True)
    lock = FileLock(Path(folder.name) / "lock", thread_local=False)
    lock.acquire()
    finalize(folder, lock.release)
    (Path(folder.name) / "in-use").touch()  # only once it is locked
    return folder


class Trained:
    """Writes the policy's weights when they are asked for and have changed, and deletes the last ones."""

    def __init__(self, policy: TorchModel, model: Any, parametrisation: Parametrisation, is_plain: bool) -> None:
        """`is_plain` says that the model's parameters are still those of its architecture."""
        self.policy, self.model, self.parametrisation, self.is_plain = policy, model, parametrisation, is_plain
        self._version: int | None = None

    @cached_property
    def _home(self) -> Path:
        home = Path(mkdtemp(dir=scratch().name))
        finalize(self, shutil.rmtree, home, ignore_errors=True)
        return home

    def snapshot(self) -> Snapshot:
        folder = self._home / str(self.policy.version)
        if self._version != self.policy.version:
            shutil.rmtree(self._home, ignore_errors=True)
            folder.mkdir(parents=True)
            if self.is_plain:
                _write_parameters(self.model, self.policy.dtype, folder)
            else:
                self.parametrisation.export(self.model, folder)
            self._version = self.policy.version
        if not any(folder.glob("*.safetensors")):  # as `save_pretrained` may do on a group's later workers
            raise CannotServe("its parametrisation exported no safetensors")
        return Snapshot.of(self.policy.chat.source.weights.folder(), folder)


def _write_parameters(model: Any, dtype: torch.dtype, folder: Path) -> None:
    """Under the names of the checkpoint, with tied weights once.

    Not by `save_pretrained`: that writes float32, only on a group's first worker, and makes FSDP shard them again.
    """
    from transformers.core_model_loading import revert_weight_conversion

    parameters = {name: tensor.detach() for name, tensor in model.named_parameters()}
    buffers = {
        name: tensor
        for prefix, module in model.named_modules()
        for name, tensor in module.named_buffers(prefix, recurse=False)
        if name.rpartition(".")[2] not in module._non_persistent_buffers_set
    }
    shards: list[dict[str, torch.Tensor]] = []
    size = SHARD_BYTES
    for name, tensor in revert_weight_conversion(model, parameters | buffers).items():
        if size >= SHARD_BYTES:
            shards, size = [*shards, {}], 0
        shards[-1][name], size = tensor, size + tensor.nbytes
    for number, shard in enumerate(shards):
        on_host = {
            # Vectors stay as they are: some, such as a router's bias, need float32.
            name: tensor.to("cpu", dtype if tensor.ndim > 1 and tensor.is_floating_point() else None).contiguous()
            for name, tensor in shard.items()
        }
        save_file(on_host, folder / f"model-{number:05d}.safetensors", metadata={"format": "pt"})
