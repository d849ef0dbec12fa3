"""Which GPUs a stage needs, and lending them to stages that run side by side."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from rlvrlab.core.errors import UserError
from rlvrlab.pipeline.job import Job

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Need:
    count: int = 0
    first: int | None = None  # the N of cuda:N
    sees_all: bool = False  # so that cuda:N means to the stage what it means to the user


def need_of(job: Job, planned: list[Job]) -> Need:
    if job.kind == "check":  # asks whether each arm's device exists, and computes on none
        return Need(sees_all=True)
    models = [job.input("model"), *job.inputs_under("role").values()] if "model" in job.inputs else []
    endpoints = {other.out for other in planned if "endpoint" in other.options}
    loads_model = job.kind == "warmup" or not endpoints.issuperset(models)
    if not (loads_model and (runtime := job.options.get("runtime"))):
        return Need()
    if job.kind == "warmup":
        runtime = runtime | {"workers": job.options["train"]["workers"]}
    elif job.kind == "calibrate":  # it is handed every gradient, so it stays in one process
        runtime = runtime | {"workers": 1, "address": None}
    address = runtime["address"] or (runtime["workers"] > 1 and os.environ.get("RAY_ADDRESS"))
    if (address and address != "local") or runtime["device"] == "cpu":  # "local" is Ray's word for no cluster
        return Need()
    index = runtime["device"].partition(":")[2]
    return Need(runtime["workers"], int(index) if index else None, sees_all=bool(index))


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if VISIBLE in os.environ:
        names = map(str.strip, os.environ[VISIBLE].split(","))
        # CUDA too stops reading at the first name that is no GPU's, such as -1.
        return list(dict.fromkeys(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names)))
    try:
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    except OSError:
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


class Gpus:
    """First come, first served, so that a stage which needs many is not starved by those which need one."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._free = set(names)
        self._waiting: dict[object, Need] = {}
        self._changed = threading.Condition()

    def require(self, stage: str, need: Need) -> None:
        if self.names and len(self._suitable(need)) < need.count:
            raise UserError(
                f"{stage} needs {(need.first or 0) + need.count} GPUs, and the flow sees {len(self.names)}. "
                f"Change train.workers or runtime.device, or name more in {VISIBLE}."
            )

    @contextmanager
    def lend(self, need: Need) -> Iterator[dict[str, str]]:
        """Waits for the GPUs, and yields the environment variables that confine a stage to them."""
        if not self.names:
            yield {}
            return
        ticket = object()
        with self._changed:
            self._waiting[ticket] = need
            self._changed.wait_for(lambda: len(self._offer(ticket)) == need.count)
            lent = self._offer(ticket)
            del self._waiting[ticket]
            self._free -= set(lent)
        try:
            yield {VISIBLE: ",".join(self.names if need.sees_all else lent)}
        finally:
            with self._changed:
                self._free |= set(lent)
                self._changed.notify_all()

    def _offer(self, ticket: object) -> list[str]:
        """The free GPUs that suit a waiting stage, after those that came earlier have had their pick."""
        free, offers = set(self._free), {}
        for each, need in self._waiting.items():
            offers[each] = [name for name in self._suitable(need) if name in free][: need.count]
            free -= set(offers[each])
        return offers[ticket]

    def _suitable(self, need: Need) -> list[str]:
        return self.names if need.first is None else self.names[need.first : need.first + need.count]
