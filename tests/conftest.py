import os
from functools import cache
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before torch loads: tests run two at a time

import support

# Two workers take whole files in turn. With the long ones first, neither is left working alone at the end.
LONGEST = "presets", "schedule", "pipeline", "contract", "workers", "installed", "evaluation", "labels"


def pytest_configure():
    for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "RLVRLAB_OVERRIDES"):
        os.environ.pop(name, None)  # tests never touch a store or server of the user's


def pytest_collection_modifyitems(items):
    rank = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Lab warm-ups are shared among tests, and not with the user's own."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ.setdefault("UV_CACHE_DIR", str(home / "uv"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random model of the given architecture."""
    return cache(lambda kind="llama": support.save_tiny_model(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A tiny workspace, as the working directory."""
    monkeypatch.chdir(support.make_workspace(tmp_path / "my workspace"))
    return tmp_path / "my workspace"
