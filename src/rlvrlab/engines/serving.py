"""Chooses the model service for a stage."""

from collections.abc import Mapping
from pathlib import Path

from rlvrlab.core.options import Prompting, Runtime
from rlvrlab.engines.service import Service


def serve(folders: Mapping[str, Path], prompting: Prompting, runtime: Runtime) -> Service:
    return Service(folders, prompting, runtime)
