"""Where lineage is read from and written to. Imports no MLflow."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

FOLDER = Path("mlruns")
DATABASE = FOLDER / "mlflow.db"
EXPERIMENT = "rlvrlab"
DVC_GUARD = Path(".dvc/tmp/lock")


def uri(workspace: Path = Path()) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{(workspace / DATABASE).resolve()}"


def is_local() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def exists() -> bool:
    return DATABASE.exists() or not is_local()


def exclusive() -> FileLock:
    """For looking something up and creating it if missing, which stages side by side would each do."""
    FOLDER.mkdir(exist_ok=True)
    return FileLock(FOLDER / "lock")


def read_lock() -> dict[str, Any]:
    """DVC's record of each finished stage, with the hashes of what it read and wrote."""
    path = Path("dvc.lock")
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # all values as text: a hash can look like a number
    with ExitStack() as stack:
        with suppress(FileNotFoundError):  # DVC rewrites the file in place, under this lock, when another stage ends
            fcntl.flock(stack.enter_context(DVC_GUARD.open()), fcntl.LOCK_SH)
        stages: dict[str, Any] = yaml.load(path.read_bytes(), loader)["stages"] if path.exists() else {}
    return stages
