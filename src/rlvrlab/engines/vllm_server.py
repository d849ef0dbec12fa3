"""vLLM's processes. Models that can share one do, and at most one is awake, so they take turns at the device.

A process of its own keeps vLLM out of any process group that ours is in, and gives all its memory back when it ends.
"""

import gc
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from weakref import WeakSet, finalize

import torch

from rlvrlab.core.errors import first_line
from rlvrlab.engines import vllm_setup, vllm_worker
from rlvrlab.engines.vllm_weights import Files, Snapshot, scratch

# Of the GPU memory that is free when it starts. Beside a trainer, the optimiser's state is yet to come.
SHARE_ALONE, SHARE_BESIDE_TRAINER = 0.85, 0.6
SECONDS_TO_END = 20


class Failed(Exception):
    """vLLM raised an error, or its process died."""


@dataclass(frozen=True)
class Plan:
    """What an engine is started with, beside its weights."""

    config: str  # the model's config.json: other weights can be loaded only into the same architecture
    tokenizer: str | None  # a folder. Only images need one
    dtype: str
    gpu: int | None
    settings: dict[str, Any]  # the user's
    share: float = field(compare=False)


def defaults(share_of_gpu: float | None) -> dict[str, Any]:
    on_a_gpu = {"enable_sleep_mode": True, "gpu_memory_utilization": share_of_gpu} if share_of_gpu else {}
    return {"max_model_len": -1} | on_a_gpu  # -1: the model's context, or what fits


class Server:
    def __init__(self, plan: Plan, weights: Snapshot) -> None:
        self.plan, self.loaded, self.lora_rank = plan, weights.base, weights.lora_rank
        self.users: WeakSet[Any] = WeakSet()
        self.is_awake = True
        self._adapters: dict[Files, int] = {}
        self._bytes = 0.0  # of the GPU, where we chose how many

        settings = defaults(None)
        if plan.gpu is not None:
            free, total = _free_and_total(plan.gpu)
            settings = defaults(plan.share * free / total)
            self._bytes = plan.share * free * ("gpu_memory_utilization" not in plan.settings)
        self._launch()
        arguments = str(self.loaded.folder), plan.tokenizer, plan.dtype, self.lora_rank, settings | plan.settings
        self.longest: int = self.call("start", *arguments)

    def _launch(self) -> None:
        spans_gpus = any(self.plan.settings.get(f"{kind}_parallel_size", 1) > 1 for kind in ("tensor", "pipeline"))
        self._link, theirs = Pipe()
        with theirs, NamedTemporaryFile(prefix="rlvrlab-vllm-", suffix=".log", delete=False) as log:
            self.log = Path(log.name)
            self.process = subprocess.Popen(
                [vllm_setup.python(), "-P", vllm_worker.__file__, str(theirs.fileno()), scratch().name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that it outlives a killed group long enough to clear up
                pass_fds=[theirs.fileno()],
                env=vllm_setup.environment(None if spans_gpus else self.plan.gpu),
            )
        self.end = finalize(self, _end, self.process, self._link, self.log)

    def call(self, name: str, *arguments: Any) -> Any:
        """Any failure ends the process, since its state is then unknown."""
        try:
            self._link.send((name, *arguments))
            failure, result = self._link.recv()
        except (EOFError, OSError):
            failure, result = "its process died", None
        except BaseException:  # interrupted: its answer would be taken for the next call's
            self.process.kill()
            self.end()
            raise
        if failure:
            self.end.detach()
            _end(self.process, self._link)
            raise Failed(f"{first_line(Exception(failure))} (its log is {self.log})")
        return result

    def suits(self, plan: Plan, weights: Snapshot) -> bool:
        """One that takes adapters keeps its base weights."""
        if self.plan != plan or self.lora_rank < weights.lora_rank:
            return False
        return not self.lora_rank or self.loaded == weights.whole

    def can_wake(self) -> bool:
        return self.is_awake or self.plan.gpu is None or self._bytes <= _free_and_total(self.plan.gpu)[0]

    def sleep(self) -> None:
        if self.is_awake:
            self.call("sleep")
            self.is_awake = False

    def wake_with(self, weights: Files) -> None:
        """Its cache comes back last, which leaves room for loading."""
        if not self.is_awake:
            self.call("wake", "weights")
        if self.loaded != weights:
            self.call("reload", str(weights.folder))
            self.loaded = weights
        if not self.is_awake:
            self.call("wake", "kv_cache")
        self.is_awake = True

    def adapter(self, files: Files | None) -> tuple[int, str] | None:
        """Each version has a number of its own, or vLLM would go on with the old one's factors and cache."""
        return (self._adapters.setdefault(files, len(self._adapters) + 1), str(files.folder)) if files else None


_SERVERS: list[Server] = []  # one outlives its last model, so that a run's checkpoints follow each other quickly


def running() -> list[Server]:
    _SERVERS[:] = [server for server in _SERVERS if server.end.alive]
    return _SERVERS


def make_room(but: Server | None = None) -> None:
    """Frees the device. One that fails to sleep has ended, and is started again when it is next needed."""
    for server in list(running()):
        if server is not but:
            with suppress(Failed):
                server.sleep()


def ready(plan: Plan, weights: Snapshot, user: Any) -> Server:
    """An awake server that holds these weights."""
    server = next((server for server in running() if server.suits(plan, weights)), None)
    for other in running():
        other.users.discard(user)
    if server is None and running():
        gc.collect()  # models that are no longer reachable
        for unused in [other for other in running() if not other.users]:
            unused.end()
    make_room(but=server)
    if server and not server.can_wake():  # torch has grown since: start again with a share of what is left
        server.end()
        server = None
    if server is None:
        _SERVERS.append(server := Server(plan, weights))
    server.users.add(user)
    server.wake_with(weights.whole)
    return server


def _free_and_total(gpu: int) -> tuple[int, int]:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(gpu)


def _end(process: subprocess.Popen[bytes], link: Connection, log: Path | None = None) -> None:
    with suppress(OSError):
        link.send(None)
    try:
        process.wait(SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    link.close()
    if log:
        log.unlink(missing_ok=True)
