"""What passes between the driver and its workers. Nothing here is ever stored."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any

from ray import cloudpickle

from rlvrlab.core import registry
from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.records import Rollout
from rlvrlab.engines.chat_model import ChatModel

CACHED = type(cache(len))


class _Packer(cloudpickle.CloudPickler):
    def persistent_id(self, value: Any) -> str | None:
        """A function that holds a role's model finds the worker's own in its place."""
        return value.role if isinstance(value, ChatModel) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CACHED) and "<" in value.__wrapped__.__qualname__:  # pickle cannot find it by name
            return cache, (value.__wrapped__,)
        if callable(value) and (path := registry.path_in_own_file(value)):
            return registry.load, (path,)
        return super().reducer_override(value)


def pack(value: Any) -> bytes:
    try:
        _Packer(packed := BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UserError(
            f"a loss term, parametrisation or pause function cannot be sent to the workers: {first_line(error)}. "
            "Keep files, locks and processes out of it, or set train.workers: 1."
        ) from error
    return packed.getvalue()


def unpack(packed: bytes, model_of: Callable[[str], Any] | None = None) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, role: str) -> Any:
            assert model_of
            return model_of(role)

    return Unpacker(BytesIO(packed)).load()


def detached(rollout: Rollout, channels: Iterable[str] | None = None) -> Rollout:
    """Without its ancestors and its live episode, and with all its channels or just these."""
    kept = {name: values for name, values in rollout.channels.items() if channels is None or name in channels}
    return replace(rollout, parent=None, episode=None, channels=kept)


def deal(
    families: Sequence[Hashable], tokens: Sequence[int], count: int, homes: dict[Hashable, int] | None = None
) -> list[list[int]]:
    """Each worker's indices. A family stays together, and the largest goes first, to the worker with least to do.

    `homes` holds the workers of families that were dealt before, and gains the others'.
    """
    homes, sizes, loads = {} if homes is None else homes, dict.fromkeys(families, 0), [0] * count
    for family, own in zip(families, tokens, strict=True):
        sizes[family] += own
    for family in sorted(sizes, key=lambda family: (family not in homes, -sizes[family])):
        loads[homes.setdefault(family, loads.index(min(loads)))] += sizes[family]
    return [[index for index, family in enumerate(families) if homes[family] == worker] for worker in range(count)]
