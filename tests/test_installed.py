"""The package as users install it, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT, command, edit_params

pytestmark = pytest.mark.slow


def install(tmp_path, what):
    """Into an environment of its own, which borrows only the dependencies from this one."""
    uv = shutil.which("uv", path=ROOT / ".uv/bin") or shutil.which("uv") or pytest.skip("needs uv")
    if what == "wheel":
        command(ROOT, uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path / "dist")
    package = next((tmp_path / "dist").glob("*.whl")) if what == "wheel" else f"git+{ROOT.as_uri()}"
    home = tmp_path / what
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    command(tmp_path, uv, "pip", "install", "--quiet", "--no-deps", "--compile-bytecode", "--python", home, package)
    (site,) = home.glob("lib/python*/site-packages")
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"rlvrlab"}
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return site, {
        "PATH": os.pathsep.join([str(home / "bin"), sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": "",
    }


def test_a_wheel_runs_the_lab_and_an_edit_to_one_method_reruns_only_its_arm(tmp_path):
    site, env = install(tmp_path, "wheel")
    assert str(site) in command(tmp_path, "python", "-c", "import rlvrlab; print(rlvrlab.__file__)", **env).stdout
    command(tmp_path, "rlvrlab", "init", "x", "--preset", "lab", "--smoke", **env)
    # Two of its arms are enough, and each stage that loads a model is a process that imports torch.
    edit_params(tmp_path / "x", arms={"grpo": {}, "dapo": {"methods": ["dapo"]}}, headroom__problems=0)
    command(tmp_path / "x", "rlvrlab", "plan", **env)
    assert "gain over base" in command(tmp_path / "x", "dvc", "repro", **env).stdout
    assert len(json.loads((tmp_path / "x/reports/summary.json").read_text())["results"]) == 3
    assert str(tmp_path) not in (tmp_path / "x/dvc.lock").read_text()

    with (site / "rlvrlab/methods/baselines/dapo.py").open("a") as file:
        file.write("# A newer release.\n")
    lines = command(tmp_path / "x", "dvc", "repro", **env).stdout.splitlines()
    assert {line.split("'")[1] for line in lines if line.startswith("Running stage")} == {
        "plan",
        "train-dapo-0",
        "register",
    }


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_an_install_from_git_lays_a_workspace_that_plans(tmp_path):
    _, env = install(tmp_path, "git")
    command(tmp_path, "rlvrlab", "init", "x", "--preset", "lab", "--smoke", **env)
    assert "problems" in command(tmp_path / "x", "dvc", "repro", "prepare-train", **env).stdout
