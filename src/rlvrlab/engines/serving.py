"""Chooses the model service for a stage."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from rlvrlab.core.options import Prompting, Runtime

if TYPE_CHECKING:
    from rlvrlab.engines.service import Service


def uses_workers(runtime: Runtime) -> bool:
    return runtime.workers > 1 or runtime.address is not None


def serve(folders: Mapping[str, Path], prompting: Prompting, runtime: Runtime) -> Service:
    if not uses_workers(runtime):
        from rlvrlab.engines.service import Service

        return Service(folders, prompting, runtime)
    from rlvrlab.engines.cluster.service import RayService

    return cast("Service", RayService(folders, prompting, runtime))  # it has all of that but `gradients`
