"""A real Prefect server and worker, on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml
from support import command, edit_params, environment, make_workspace, repro_in_process

pytestmark = pytest.mark.slow
GPUS = ["GPU-a", "GPU-b", "GPU-c"]  # no machine has these, so stages fall back to its CPU


@contextmanager
def running(words, folder, log, env):
    with log.open("w") as output:
        process = subprocess.Popen(
            words, cwd=folder, env=environment(**env), stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # a worker can survive SIGTERM
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def until(find, seconds=400):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if found := find():
                return found
        time.sleep(1)
    pytest.fail("timed out")


def test_a_schedule_fires_and_the_second_run_is_cached(tmp_path):
    folder = make_workspace(tmp_path / "workspace")
    settings = yaml.safe_load((folder / "prefect.yaml").read_text())
    deployment = settings["deployments"][0]
    assert deployment["schedules"][0]["cron"]
    deployment |= {"schedules": [{"interval": 20}], "parameters": {"overrides": {"seeds": [3], "train.steps": 2}}}
    (folder / "prefect.yaml").write_text(yaml.safe_dump(settings))
    repro_in_process(folder)
    untouched = {name: (folder / name).read_text() for name in ("params.yaml", "dvc.yaml")}

    port = free_port()
    api = f"http://127.0.0.1:{port}/api"
    env = {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "PWD": str(folder),
    }

    def ended():
        runs = httpx.post(f"{api}/flow_runs/filter", json={"sort": "EXPECTED_START_TIME_ASC"}).json()
        assert not [run["state"]["message"] for run in runs if run["state_type"] in ("FAILED", "CRASHED")]
        return [run for run in runs if run["state_type"] == "COMPLETED"]

    def tasks(run):
        found = httpx.post(f"{api}/task_runs/filter", json={"flow_runs": {"id": {"any_": [run["id"]]}}}).json()
        states = {task["name"]: task["state_name"] for task in found if task["state_type"] == "COMPLETED"}
        return "register" in states and states

    server = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with running(server, tmp_path, tmp_path / "server.log", env):
        until(lambda: httpx.get(f"{api}/health").is_success)
        command(folder, "prefect", "work-pool", "create", "rlvrlab", "--type", "process", **env)
        command(folder, "prefect", "--no-prompt", "deploy", "--all", **env)
        assert {each["name"] for each in httpx.post(f"{api}/deployments/filter").json()} == {"nightly", "sweep"}
        # The worker starts elsewhere, so only the deployment can bring a run to the workspace.
        with running(
            ["prefect", "worker", "start", "--pool", "rlvrlab"],
            tmp_path,
            tmp_path / "worker.log",
            env | {"PWD": str(tmp_path)},
        ):
            until(ended)
            first, second = until(lambda: len(runs := ended()) > 1 and runs)[:2]
            command(folder, "prefect", "--no-prompt", "deployment", "schedule", "pause", "--all", **env)
            first_tasks, second_tasks = until(lambda: tasks(first)), until(lambda: tasks(second))
            busy = {"flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}}
            until(lambda: not httpx.post(f"{api}/flow_runs/filter", json=busy).json())

    assert first["auto_scheduled"] and second["auto_scheduled"]
    # The flow shares the cache of DVC on its own: only the stages that the overrides changed are left to run.
    ran = {name for name, state in first_tasks.items() if state != "Cached"}
    assert ran == {"plan", "train-grpo-3", "evaluate-grpo-3-test", "report", "register"}
    assert {name for name, state in second_tasks.items() if state != "Cached"} == {"plan", "register"}
    assert second_tasks.keys() == first_tasks.keys()
    assert {name: (folder / name).read_text() for name in untouched} == untouched
    assert repro_in_process(folder) == set()
    edit_params(folder, seeds=[3], train__steps=2)
    assert repro_in_process(folder) == set()


# Runs before each task. The pipeline's own receipts name no devices, and are gone once MLflow has them.
WITNESS = """
import atexit, json, os, sys, time
from pathlib import Path

stage = os.environ["DVC_STAGE"]
receipt = {"stage": stage, "started": time.time(), "threads": os.environ["OMP_NUM_THREADS"]}
receipt["gpus"] = os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
atexit.register(lambda: Path(f"seen/{os.getpid()}.json").write_text(json.dumps(receipt | {"ended": time.time()})))
Path("seen", stage).write_text(str(os.getpid()))

if stage == "train-grpo-2":
    sys.exit("error: this seed is unlucky.")
awaited = {
    "train-grpo-0": "train-grpo-1",
    "train-grpo-1": "train-grpo-0",
    "evaluate-grpo-0-test": "train-grpo-2",
    "train-grpo-3": "nothing",
}.get(stage, stage)
while not Path("seen", awaited).exists() and time.time() < receipt["started"] + 300:
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A sweep of two stages at a time over three made-up GPUs, then a cancelled flow, both under `rlvrlab ui`."""
    home = tmp_path_factory.mktemp("sweep")
    folder = make_workspace(home / "workspace", runtime={}, seeds=[0, 1])
    (folder / "tasks/__init__.py").write_text(WITNESS)
    (folder / "seen").mkdir()
    seen = SimpleNamespace(folder=folder)
    ports = [str(free_port()), str(free_port())]
    api = f"http://127.0.0.1:{ports[1]}/api"
    env = {"PREFECT_API_URL": api, "PREFECT_HOME": str(home / "prefect")}
    env |= {"CUDA_VISIBLE_DEVICES": ",".join(GPUS), "OMP_NUM_THREADS": "2"}
    with subprocess.Popen(
        ["rlvrlab", "ui", "--mlflow-port", ports[0], "--prefect-port", ports[1]],
        cwd=folder,
        env=environment(),
        stdout=subprocess.PIPE,
        text=True,
    ) as ui:
        try:
            assert any("Ctrl-C" in line for line in ui.stdout)
            seen.addresses = {
                c.laddr.ip
                for child in psutil.Process(ui.pid).children(True)
                for c in child.net_connections()
                if c.status == "LISTEN"
            }
            grid = "seeds=[[2, 0, 1], none, [0, 1]]"
            seen.output = command(folder, "python", "-m", "flows.sweep", grid, "--parallel", "2", **env).stdout
            seen.receipts = [json.loads(file.read_text()) for file in folder.glob("seen/*.json")]
            seen.status = json.loads(command(folder, "dvc", "status", "--json").stdout)
            seen.rerun = repro_in_process(folder)
            seen.flow_runs = httpx.post(f"{api}/flow_runs/filter").json()
            search = {"experiment_ids": ["1"], "order_by": ["start_time"]}
            seen.runs = httpx.post(f"http://127.0.0.1:{ports[0]}/api/2.0/mlflow/runs/search", json=search).json()[
                "runs"
            ]

            with running(["python", "-m", "flows.pipeline", "seeds=[3]"], folder, home / "flow.log", env) as flow:
                until((folder / "seen/train-grpo-3").exists)
                stages = psutil.Process(flow.pid).children(True)
                flow.terminate()  # as a worker cancels it
                flow.wait(100)
                seen.cancelled, seen.outlived_the_flow = len(stages), survivors(stages)
            servers = psutil.Process(ui.pid).children(True)
        finally:
            ui.terminate()
    seen.outlived_the_ui = survivors(servers)
    return seen


def survivors(processes):
    return [each for each in psutil.wait_procs(processes, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]


def test_a_sweep_survives_failing_points_and_the_ui_serves_its_runs(swept):
    assert swept.addresses == {"127.0.0.1"} and not swept.outlived_the_ui
    assert "1 of 3 points finished" in swept.output and len(swept.flow_runs) == 4
    points = [run for run in swept.runs if run["info"]["run_name"].startswith("seeds=")]
    assert [point["info"]["status"] for point in points] == ["FAILED", "FAILED", "FINISHED"]
    tags = [{tag["key"]: tag["value"] for tag in point["data"]["tags"]} for point in points]
    assert len({each["mlflow.parentRunId"] for each in tags}) == 1 and "params.yaml: seeds" in tags[1]["error"]
    assert "test/grpo" in {metric["key"] for metric in points[2]["data"]["metrics"]}


def test_stages_overlap_up_to_the_limit_each_on_its_own_gpus(swept):
    moments = [
        {each["stage"]: each["gpus"] for each in swept.receipts if each["started"] <= one["started"] < each["ended"]}
        for one in swept.receipts
    ]
    assert max(map(len, moments)) == 2 and {"train-grpo-0", "train-grpo-1"} in map(set, moments)
    for moment in moments:
        in_use = [gpu for gpus in moment.values() for gpu in gpus]
        assert len(set(in_use)) == len(in_use) and set(in_use) <= set(GPUS)
    for each in swept.receipts:
        assert len(each["gpus"]) == {"train": 1, "evaluate": 1, "check": 3}.get(each["stage"].partition("-")[0], 0)
        assert each["threads"] == "1"
    assert "'train-grpo-1' - > python -m tasks.train train-grpo-1" in swept.output


def test_a_failed_stage_stops_only_its_descendants(swept):
    assert "failed: seeds=[2, 0, 1]: train-grpo-2: this seed is unlucky\n" in swept.output
    in_order = [each["stage"] for each in sorted(swept.receipts, key=lambda each: each["started"])]
    assert in_order[-3:] == ["plan", "report", "register"]  # all that was left for the last point
    assert not {"evaluate-grpo-2-test", "report"} & set(in_order[:-3])


def test_stages_side_by_side_are_each_recorded_once_by_dvc_and_mlflow(swept):
    assert swept.status.keys() == {"plan", "register"} and swept.rerun == set()
    names = [run["info"]["run_name"] for run in swept.runs]
    for stage in {each["stage"] for each in swept.receipts} - {"train-grpo-2"}:
        assert names.count(stage) == 1, stage


def test_cancelling_a_flow_ends_its_stages(swept):
    assert swept.cancelled >= 2 and not swept.outlived_the_flow  # DVC, and the stage under it
    assert "train-grpo-3" not in (swept.folder / "dvc.yaml").read_text()
