"""Joins a Ray cluster or starts a private one, and says whether the workers can fit on it."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import torch
from ray._private import ray_constants
from ray._private.node import Node

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.options import Runtime

LOOPBACK = "localhost", "127.0.0.1", "::1"
CONNECT_SECONDS = 10
Resources = dict[str, int]  # by Ray's names: CPU and GPU


def address_of(runtime: Runtime) -> str | None:
    """None for a private Ray, which Ray's own variable spells "local"."""
    address = runtime.address or os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def check(runtime: Runtime) -> None:
    """Refuses what it can without starting or joining anything."""
    if ":" in runtime.device:
        raise UserError(
            f"runtime.device is {runtime.device}, and Ray gives each worker its GPU. "
            "Set it to cuda, and choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if not (address_of(runtime) or ray.is_initialized()):
        _local_share(runtime)


def connect(runtime: Runtime) -> Resources:
    """Returns what each worker takes."""
    check(runtime)
    if (address := address_of(runtime)) and not ray.is_initialized():
        _join(address)
    if ray.is_initialized():
        return _each_workers_share(runtime, ray.cluster_resources(), "the Ray cluster")
    share = _local_share(runtime)
    try:
        start_private(runtime.workers, runtime.workers * share.get("GPU", 0), threads=_cores() // runtime.workers)
    except OSError as error:  # its sockets' paths may have only about 100 characters
        raise UserError(f"Ray did not start: {first_line(error)}. Set RAY_TMPDIR to a short, writable path.") from error
    return share


def start_private(cpus: int, gpus: int, threads: int = 1) -> str:
    """Starts a Ray that ends with this process and talks to no other machine. Returns its address."""
    with (
        _on_loopback(),
        patch.dict(os.environ, OMP_NUM_THREADS=os.environ.get("OMP_NUM_THREADS", str(threads))),
        # Even without a dashboard or usage stats, this server asks cloud metadata addresses. No setting stops it.
        patch.object(Node, "start_api_server"),
    ):
        started = ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            resources={"TPU": 0},  # or on finding one, Ray asks a metadata address for its type
            include_dashboard=False,
            logging_level=logging.ERROR,
        )
    return str(started.address_info["gcs_address"])


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray's one-machine mode. Otherwise it listens on all interfaces, and finds its address by a route to 8.8.8.8."""
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _join(address: str) -> None:
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:  # Ray itself would try for minutes
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        with _on_loopback() if place.hostname in LOOPBACK else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        raise UserError(
            f"cannot join the Ray cluster at {address}: {first_line(error)}. Give its head's HOST:PORT in "
            "runtime.address or RAY_ADDRESS, and run on one of its machines. Without either, workers run here."
        ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _local_share(runtime: Runtime) -> Resources:
    """torch counts only the GPUs in CUDA_VISIBLE_DEVICES, and Ray hands out only those."""
    return _each_workers_share(runtime, {"CPU": _cores(), "GPU": torch.cuda.device_count()}, "this stage")


def _each_workers_share(runtime: Runtime, available: dict[str, int], owner: str) -> Resources:
    on_gpus = runtime.device == "cuda" or (runtime.device == "auto" and available.get("GPU"))
    share = {"GPU": 1, "CPU": 1} if on_gpus else {"CPU": 1}
    for kind in share:
        if (count := int(available.get(kind, 0))) < runtime.workers:
            raise UserError(
                f"train.workers is {runtime.workers}, each takes a {kind}, and {owner} has {count}. "
                f"Lower train.workers, or give it more {kind}s."
            )
    return share
