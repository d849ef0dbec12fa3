"""Runs a workspace's stages through DVC's command line, for a scheduler that may ask from many threads."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Self

import psutil
from ruamel.yaml import YAML, YAMLError

from rlvrlab.core.errors import UserError
from rlvrlab.pipeline.gpus import Gpus, Need, visible_gpus
from rlvrlab.pipeline.params import OVERRIDES

THREADS = "OMP_NUM_THREADS"
GRACE_SECONDS = 10  # a Prefect worker kills a cancelled flow after 30


class Driver:
    """Overrides reach `plan` through the environment, so params.yaml is never rewritten."""

    def __init__(self, workspace: Path, overrides: dict[str, Any], parallel: int | None = None) -> None:
        if parallel is not None and parallel < 1:
            raise UserError(f"parallel is {parallel}. Give the most stages to run at once: 1 or more.")
        self.workspace, self.overrides, self.parallel = workspace, overrides, parallel
        self.stages: dict[str, list[str]] = {}  # each stage's parents, in an order that can be run
        self._gpus = Gpus(visible_gpus())
        self._running: set[psutil.Process] = set()
        self._starting = threading.Lock()
        self._stopped = False

    def __enter__(self) -> Self:
        planned = json.loads(self._run(["rlvrlab", "plan", "--json"], self.overrides, echo=False)[-1])
        self.stages = {name: stage["parents"] for name, stage in planned.items()}
        self._needs = {name: Need(**stage["gpus"]) for name, stage in planned.items()}
        try:
            for name, need in self._needs.items():
                self._gpus.require(name, need)
        except UserError:
            self._restore_dvc_file()
            raise
        uses_gpus = self._gpus.names and any(need.count for need in self._needs.values())
        self.parallel = self.parallel or (len(self._gpus.names) if uses_gpus else 1)
        self._turns = threading.Semaphore(self.parallel)
        self._cores = share_of_cores(self.parallel)
        return self

    def __exit__(self, *error: object) -> None:
        """Ends the stages that still run, as they do when a flow is cancelled."""
        with self._starting:
            self._stopped, running = True, list(self._running)
        end_processes(running)
        self._restore_dvc_file()

    def reproduce(self, stage: str) -> bool:
        """Waits for its GPUs and its turn. Returns whether the stage ran, rather than coming from DVC's cache."""
        # DVC holds its lock while it hashes, caches and updates dvc.lock, and lets go of it while the stage runs.
        command = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
        with self._gpus.lend(self._needs[stage]) as devices, self._turns:
            try:
                return f"Running stage '{stage}':" in self._run(command, self.overrides, devices | self._cores)
            except UserError as error:
                raise UserError(f"{stage}: {str(error).removeprefix(f'{stage}: ')}") from None

    def _restore_dvc_file(self) -> None:
        if self.overrides:  # its failure is no error: params.yaml may be whole only with its overrides
            subprocess.run(
                [sys.executable, "-m", "rlvrlab", "plan"],
                cwd=self.workspace,
                env=os.environ | {OVERRIDES: "{}"},
                capture_output=True,
            )

    def _run(
        self, command: list[str], overrides: dict[str, Any], env: dict[str, str] | None = None, echo: bool = True
    ) -> list[str]:
        with self._starting:
            if self._stopped:
                raise UserError("cancelled.")
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=self.workspace,
                env=tool_environment() | {OVERRIDES: json.dumps(overrides)} | (env or {}),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            self._running.add(handle := psutil.Process(process.pid))
        lines = []
        with process:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                lines.append(line)
                if echo:
                    print(line)
        with self._starting:
            self._running.remove(handle)
        if self._stopped:
            raise UserError("cancelled.")
        if process.returncode:
            ours = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
            raise UserError((ours or lines or [f"{command[0]} ended with status {process.returncode}"])[-1])
        return lines


def share_of_cores(stages: int) -> dict[str, str]:
    """The environment in which so many stages have the flow's threads between them."""
    given = os.environ.get(THREADS, "")
    threads = int(given) if given.isdigit() else len(os.sched_getaffinity(0))
    return {THREADS: str(max(1, threads // stages))} if stages > 1 else {}


def end_processes(processes: list[psutil.Process]) -> None:
    """With their descendants: DVC passes no signal on. An interrupt first lets a stage close its MLflow run."""
    for ending in (signal.SIGINT, signal.SIGKILL):
        family = set(processes)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                family.update(process.children(recursive=True))
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        processes = psutil.wait_procs(family, GRACE_SECONDS if ending == signal.SIGINT else 1)[1]


def tool_environment() -> dict[str, str]:
    """One in which the `python` of dvc.yaml's commands is this one."""
    return os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}


def grid_points(grid: dict[str, Any]) -> list[dict[str, Any]]:
    """Every combination of the values listed under each dotted key."""
    if not grid or not all(isinstance(values, list) and values for values in grid.values()):
        raise UserError("a grid needs a list of values under each key. Write it like 'train.lr=[1e-4, 3e-4]'.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def parse_command_line(description: str | None, arguments: Sequence[str]) -> tuple[dict[str, Any], int | None]:
    """A flow's `train.lr=1e-4` and the like, whose values are YAML, and its --parallel."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", metavar="KEY=VALUE", help="a dotted key of params.yaml")
    parser.add_argument("--parallel", type=int, metavar="N", help="most stages at once. Default: one a GPU, or 1")
    given = parser.parse_intermixed_args(arguments)
    try:
        pairs = [pair.split("=", 1) for pair in given.pairs]
        return {key: YAML(typ="safe", pure=True).load(value) for key, value in pairs}, given.parallel
    except (ValueError, YAMLError):
        raise UserError("cannot read the overrides. Write each as KEY=VALUE, like train.steps=30.") from None
