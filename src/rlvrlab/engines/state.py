"""State as JSON and safetensors, keeping what plain JSON would lose: arrays, tuples, keys and our records."""

import warnings
from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import read_json, write_json
from rlvrlab.core.images import Image
from rlvrlab.core.records import Action, Call, Exchange, Label, Origin, Problem, Rollout, Stop

KINDS = {kind.__name__: kind for kind in (Action, Call, Exchange, Image, Label, Origin, Problem, Rollout, Stop)}
LEFT_OUT = "parent", "episode"  # of a rollout: it can be trained on again, but cannot go on
STRUCTURE, TENSORS = "state.json", "tensors.safetensors"


def save(state: Any, folder: Path) -> None:
    plain, tensors = encode(state)
    write_json(folder / STRUCTURE, {"state": plain})
    save_file({name: tensor.cpu() for name, tensor in tensors.items()}, folder / TENSORS)


def load(folder: Path) -> Any:
    """With whole tensors, however they were saved."""
    if not (folder / TENSORS).exists():
        return load_shards(folder, lambda size, dtype: torch.empty(size, dtype=dtype))
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / TENSORS).items()}
    return decode(read_json(folder / STRUCTURE)["state"], tensors)


def save_shards(state: Any, folder: Path) -> None:
    """All workers call it together, and each writes one file."""
    from torch.distributed import checkpoint

    plain, tensors = encode(state)
    checkpoint.save(tensors, storage_writer=checkpoint.HuggingFaceStorageWriter(str(folder), save_distributed=True))
    if not torch.distributed.get_rank():
        write_json(folder / STRUCTURE, {"state": plain})


def load_shards(folder: Path, empty: Callable[[torch.Size, torch.dtype], torch.Tensor]) -> Any:
    """Reads just the part of each tensor that `empty` makes room for, from one file or from many."""
    from torch.distributed import checkpoint

    plain, reader = read_json(folder / STRUCTURE)["state"], checkpoint.HuggingFaceStorageReader(str(folder))
    stored: dict[str, Any] = reader.read_metadata().state_dict_metadata
    tensors = {name: empty(each.size, each.properties.dtype) for name, each in stored.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")  # no worker needs another to read
        checkpoint.load(tensors, storage_reader=reader, no_dist=True)
    return decode(plain, tensors)


def encode(state: Any) -> tuple[Any, dict[str, torch.Tensor]]:
    encoder = _Encoder()
    plain = encoder.encode(state)
    joined = {kind: torch.from_numpy(np.concatenate(arrays)) for kind, arrays in encoder.arrays.items()}
    return {"value": plain, "problems": encoder.problems}, encoder.tensors | joined


class _Encoder:
    """Arrays of one type lie end to end in one tensor, as a buffer of rollouts has many thousands."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.arrays: dict[str, list[np.ndarray]] = {}
        self.problems: list[Any] = []  # once each, however many rollouts hold them
        self._lengths: dict[str, int] = {}
        self._places: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case torch.Tensor():
                self.tensors[name := str(len(self.tensors))] = value.contiguous()
                return {"tensor": name}
            case np.ndarray():
                kind, start = value.dtype.name, self._lengths.get(value.dtype.name, 0)
                self.arrays.setdefault(kind, []).append(value.ravel())
                self._lengths[kind] = start + value.size
                return {"array": [kind, start, list(value.shape)]}
            case bytes():
                return {"bytes": self.encode(np.frombuffer(value, np.uint8))}
            case dict():
                return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
            case tuple() if value and all(type(item) is int and abs(item) < 2**63 for item in value):
                return {"integers": self.encode(np.array(value, np.int64))}
            case tuple():
                return {"tuple": list(map(self.encode, value))}
            case list():
                return list(map(self.encode, value))
            case Problem():
                if id(value) not in self._places:
                    self._places[id(value)] = len(self.problems)
                    self.problems.append(self._record(value))
                return {"problem": self._places[id(value)]}
            case _ if type(value) in KINDS.values():
                return self._record(value)
            case np.generic():
                return value.item()
            case None | str() | int() | float():
                return value
        raise UserError(
            f"a state_dict holds a {type(value).__name__}. Return lists, dicts, numbers, text, arrays and rollouts."
        )

    def _record(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return {"record": type(value).__name__, "fields": {"value": value.value}}
        kept = [field.name for field in fields(value) if field.name not in LEFT_OUT]
        return {"record": type(value).__name__, "fields": {name: self.encode(getattr(value, name)) for name in kept}}


def decode(plain: Any, tensors: dict[str, torch.Tensor]) -> Any:
    def decoded(value: Any) -> Any:
        match value:
            case list():
                return list(map(decoded, value))
            case {"tuple": items}:
                return tuple(decoded(items))
            case {"integers": array}:
                return tuple(decoded(array).tolist())
            case {"bytes": array}:
                return decoded(array).tobytes()
            case {"dict": pairs}:
                return dict(decoded(pairs))
            case {"tensor": name}:
                return tensors[name]
            case {"array": [kind, start, shape]}:
                return tensors[kind].numpy()[start : start + int(np.prod(shape))].reshape(shape).copy()
            case {"problem": place}:
                return problems[place]
            case {"record": kind, "fields": given}:
                return KINDS[kind](**{name: decoded(item) for name, item in given.items()})
        return value

    problems = decoded(plain["problems"])
    return decoded(plain["value"])
