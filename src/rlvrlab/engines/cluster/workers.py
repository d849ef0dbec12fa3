"""The driver's hold on its workers: one set a process, which serves one service after another."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import ray
import torch
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.options import Runtime
from rlvrlab.core.service import Ledger
from rlvrlab.engines.cluster.connection import Resources, address_of, connect
from rlvrlab.engines.cluster.restarts import WorkerLost
from rlvrlab.engines.cluster.wire import pack, unpack
from rlvrlab.engines.cluster.worker import Worker, installed_code

QUIET_SECONDS = 10  # of waiting for a busy cluster, before saying so
PLACEMENT_SECONDS = 1800
GRACE_SECONDS = 5  # for the others to end a call that failed on one. They may be waiting for it


class Workers:
    def __init__(self, count: int, share: Resources) -> None:
        self.count = count
        self.tenant: object = None  # whose models they hold
        self._actors: list[Any] = []
        self._group = placement_group([share] * count, strategy="PACK")
        try:
            self._wait_for_room()
            for bundle in range(count):
                place = PlacementGroupSchedulingStrategy(self._group, bundle)
                options = {"num_cpus": share["CPU"], "num_gpus": share.get("GPU", 0), "scheduling_strategy": place}
                self._actors.append(ray.remote(Worker).options(**options).remote())
            self.pids: list[int] = self.all("pid")
        except BaseException as error:
            self.stop()
            if isinstance(error, WorkerLost | RayError):
                cause = error.cause if isinstance(error, WorkerLost | RayTaskError) else error
                raise UserError(
                    f"a worker did not start: {str(cause).strip().splitlines()[-1].rstrip('.')}. "
                    "Start Ray on every node from an environment that has this rlvrlab."
                ) from error
            raise

    @property
    def are_running(self) -> bool:
        return bool(self._actors) and ray.is_initialized()

    def stop(self) -> None:
        if ray.is_initialized():
            remove_placement_group(self._group)  # which ends its actors
        self._actors = []

    def enter_workspace(self) -> None:
        """Relative paths then mean the same on every machine."""
        with NamedTemporaryFile(dir=Path.cwd(), prefix=".rlvrlab-workers-") as witness:
            self.all("enter", Path(witness.name), sys.path, installed_code())

    def all(self, method: str, *arguments: Any, ledger: Ledger | None = None) -> list[Any]:
        return self.each(method, [arguments] * self.count, ledger)

    def each(self, method: str, arguments: Sequence[tuple[Any, ...]], ledger: Ledger | None = None) -> list[Any]:
        """Calls a method of `Worker` on every one, since any call may gather weights. Charges what they spent."""
        if not self.are_running:
            raise WorkerLost("it was stopped after an earlier failure")
        packed = list(map(pack, arguments))  # all before any is sent
        calls = [actor.call.remote(method, own) for actor, own in zip(self._actors, packed, strict=True)]
        waiting = calls
        while waiting:
            (done,), waiting = ray.wait(waiting)
            if _failure(done):
                raise self._explain(calls)
        replies = [unpack(reply) for reply in ray.get(calls)]
        if ledger is not None:
            for _, spent in replies:
                ledger.update(spent)
        return [result for result, _ in replies]

    def _explain(self, calls: list[Any]) -> BaseException:
        """The error that one process would have raised. A death comes first, since it makes the others fail."""
        ended, stuck = ray.wait(calls, num_returns=len(calls), timeout=GRACE_SECONDS)
        failures = list(filter(None, map(_failure, ended)))
        causes = [failure.cause if isinstance(failure, RayTaskError) else failure for failure in failures]
        deaths = [cause for cause in causes if isinstance(cause, RayError | torch.distributed.DistError)]
        if stuck or deaths:
            self.stop()
        if deaths:
            return WorkerLost(first_line(deaths[0]))
        return next((cause for cause in causes if isinstance(cause, UserError | torch.OutOfMemoryError)), failures[0])

    def _wait_for_room(self) -> None:
        if self._group.wait(QUIET_SECONDS):
            return
        print(f"Waiting for Ray to find room for {self.count} workers.", file=sys.stderr)
        if not self._group.wait(PLACEMENT_SECONDS):
            raise UserError(
                f"Ray found no room for {self.count} workers in {PLACEMENT_SECONDS // 60} minutes. "
                "See what holds the cluster with ray status, or lower train.workers."
            )


def _failure(call: Any) -> BaseException | None:
    try:
        ray.get(call)
    except RayError as error:
        return error
    return None


class Pool:
    """Keeps workers from one service to the next, since starting them takes longer than loading a small model."""

    def __init__(self) -> None:
        self.workers: Workers | None = None
        self._wanted: tuple[Any, ...] = ()
        self._has_connected = False  # as opposed to finding that the caller had

    def workers_for(self, runtime: Runtime) -> Workers:
        if (wanted := (address_of(runtime), runtime.workers, runtime.device)) != self._wanted:
            self.close()
        if not (self.workers and self.workers.are_running):
            self._wanted, self._has_connected = wanted, self._has_connected or not ray.is_initialized()
            self.workers = Workers(runtime.workers, connect(runtime))
        return self.workers

    def close(self) -> None:
        if self.workers:
            self.workers.stop()
        if self._has_connected:
            ray.shutdown()
        self.workers, self._has_connected = None, False


POOL = Pool()
