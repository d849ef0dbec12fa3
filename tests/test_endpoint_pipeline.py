"""Endpoints in params.yaml, in the stages, and on a real server."""

import socket
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import pytest
from mock_server import KEY, completion, failure, serving
from support import PROBLEM, command, edit_params, environment, make_workspace, run_stages, save_tiny_model, serve

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import read_json
from rlvrlab.core.options import Sampling
from rlvrlab.core.service import Ledger, Request
from rlvrlab.data.tables import read_frame
from rlvrlab.engines.endpoint.model import EndpointModel
from rlvrlab.engines.endpoint.options import Endpoint
from rlvrlab.pipeline import plan
from rlvrlab.stages.preflight import preflight

BIG = {"url": "http://127.0.0.1:1/v1", "model": "m"}  # only planned, and never called
WRITES = [{"co_rewarding": {"written_by": "writer"}}]
JUDGED = """
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import Grade, flatten
from rlvrlab.core.seams import Reward
from rlvrlab.core.service import Request

class Judged(Reward):
    roles = frozenset({"judge"})

    def grade(self, batch, context):
        judge, rollouts = context.models["judge"], flatten(batch)
        asked = [Request(r.problem, judge.encode([{"role": "user", "content": ":" + r.text}]), 0) for r in rollouts]
        verdicts = judge.generate(asked, Sampling(max_new_tokens=3, temperature=0))
        return [Grade(float(each.reply == "yes")) for each in verdicts]
"""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)

    def answer(body):
        asked = body["messages"][-1]["content"]
        if asked.startswith(":"):
            return completion("yes" if asked[1:2] in tuple("01234") else "no", tokens=1)
        if "hint" in asked:
            return completion(f"add up {KEY}")
        if body["max_tokens"] == 1:
            return completion("", "length", 1)
        return completion(str((int(asked[0]) + int(asked[2])) % 3), tokens=2)

    with serving() as server:
        server.answer = answer
        yield server


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"endpoints__big": BIG | {"api_key": KEY}}, "takes no key"),
        ({"endpoints__big": BIG | {"body": {"auth": {"token": KEY}}}}, "takes no key"),
        ({"endpoints__big": BIG | {"key_env": KEY}}, "key_env: give the name"),
        ({"endpoints__big": BIG | {"url": f"http://me:{KEY}@127.0.0.1/v1"}}, "url: a user, a password"),
        ({"endpoints__big": BIG | {"url": f"http://127.0.0.1/v1?key={KEY}"}}, "url: a user, a password"),
        ({"endpoints__big": BIG | {"url": f"http://127.0.0.1/{KEY}", "key_env": "TEST_KEY"}}, "value of TEST_KEY"),
        ({"endpoints__big": BIG | {"url": KEY}}, "url: expected an address"),
        ({"endpoints__big": BIG | {"concurrency": KEY}}, "concurrency: must be a valid integer"),
        ({"endpoints__big": BIG | {KEY: None}}, "unknown key"),
        ({"runtime__vllm": {"hf_token": KEY}}, "Export HF_TOKEN"),
        ({"roles__writer": "bigg", "arms__grpo__methods": WRITES}, "Did you mean 'big'"),
        ({"endpoints__big": BIG | {"retrys": 1}}, "Did you mean 'retries'"),
        ({"endpoints__big": BIG | {"body": {"max_tokens": 9}}}, "sets its own max_tokens"),
        ({"endpoints__big": {"model": "m"}}, "url: this key is required"),
        ({"endpoints__big": KEY}, "expected keys and values"),
        ({"endpoints": BIG | {"api_key": KEY}}, "give each a name"),
        ({"endpoints__grpo": BIG}, "names both an endpoint and an arm"),
        ({"roles__writer": BIG | {"api_key": KEY}}, "goes under endpoints"),
        ({"model": f"http://me:{KEY}@127.0.0.1/v1"}, "goes under endpoints"),
        ({"model": "big"}, "no weights to train"),
        ({"arms__grpo__init": "big"}, "no weights to train"),
        ({"merges__both": {"arms": ["grpo", "big"]}}, "no weights to train"),
        ({"roles__reference": "big"}, "roles.reference: this role reads the policy's tokens"),
        ({"roles__t": "big", "arms__grpo__methods": [{"ptd_po": {"teacher": "t"}}]}, "roles.t: this role reads"),
        ({"roles__j": "big", "arms__grpo__methods": [{"tandem_rl": {"junior": "j"}}]}, "roles.j: this role reads"),
        ({"roles__j": "big", "evaluate__measures": [{"drift": {"junior": "j"}}]}, "roles.j: this role reads"),
    ],
)
def test_a_bad_entry_is_refused_by_the_plan_without_repeating_a_key(workspace, monkeypatch, changes, message):
    monkeypatch.setenv("TEST_KEY", KEY)
    edit_params(workspace, **{"endpoints": {"big": BIG}} | changes)
    with pytest.raises(UserError, match=message) as caught:
        plan.jobs()
    assert KEY[:12] not in str(caught.value)


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):

    folder = make_workspace(tmp_path_factory.mktemp("endpoints") / "workspace")
    return folder, (folder / "params.yaml").read_text()


@pytest.fixture
def workspace(shared_workspace, monkeypatch):
    """For tests that only plan."""
    folder, params = shared_workspace
    (folder / "params.yaml").write_text(params)
    monkeypatch.chdir(folder)
    return folder


def test_only_what_can_change_a_reply_reaches_a_stage_that_spends(workspace):
    def changed_by(**settings):
        before = {job.name: asdict(job) for job in plan.jobs()}
        edit_params(workspace, **{f"endpoints__big__{key}": value for key, value in settings.items()})
        return {job.name for job in plan.jobs() if asdict(job) != before[job.name]}

    edit_params(workspace, endpoints__big=BIG | {"evaluate": True}, roles__writer="big", arms__grpo__methods=WRITES)
    assert changed_by(concurrency=2, retries=0, timeout=9, key_env="OTHER") == {"check"}
    assert changed_by(model="other") == {"pin-endpoint-big", "check", "report"}
    readers = {job.name for job in plan.jobs() if "models/endpoints/big" in job.inputs.values()}
    assert readers == {"reference-grpo", "evaluate-big-test"}


def test_an_evaluated_endpoint_skips_what_it_could_not_truly_give(workspace):
    big = BIG | {"evaluate": True, "body": {"temperature": None}}
    edit_params(workspace, endpoints__big=big, evaluate={"measures": ["solo", "drift"], "temperature": [1, 2]})
    (job,) = (job for job in plan.jobs() if job.name == "evaluate-big-test")
    assert [measure["use"].rpartition(":")[2] for measure in job.options["measures"]] == ["Solo"]
    assert (job.options["evaluate"]["temperature"], job.options["evaluate"]["greedy"]) == ([1], False)


def test_an_unset_key_stops_both_checks_and_the_command_tries_the_server(here, server, monkeypatch, capsys):
    monkeypatch.delenv("TEST_KEY", raising=False)
    edit_params(here, endpoints__big={"url": server.url, "model": "m", "evaluate": True, "key_env": "TEST_KEY"})
    for check in (preflight, lambda: run_stages("check")):
        with pytest.raises(UserError, match="endpoint big: the environment variable TEST_KEY is not set"):
            check()
    monkeypatch.setenv("TEST_KEY", KEY)
    preflight()
    assert "evaluate-big-test" in capsys.readouterr().out
    server.answer = lambda body: failure(404)
    with pytest.raises(UserError, match="no such address or model"):
        preflight()


def test_an_endpoint_with_a_temperature_of_its_own_is_never_called_greedy(here, server, capsys):
    big = {"url": server.url, "model": "m", "evaluate": True, "body": {"temperature": 0.6}}
    edit_params(here, endpoints__big=big, evaluate={"temperature": [0, 1], "max_new_tokens": 2}, arms={})
    run_stages()
    greedy = {row["model"]: row["greedy"] for row in read_json(Path("reports/summary.json"))["results"]}
    assert greedy["big"] is None and greedy["base"] is not None
    assert "serves m at temperature 0.6" in Path("reports/report.html").read_text()


def test_a_local_model_can_judge_an_endpoint(here, server):
    (here / "judged.py").write_text(JUDGED)
    big = {"url": server.url, "model": "m", "evaluate": True}
    edit_params(here, endpoints__big=big, roles__judge="tiny", rewards=["judged.py:Judged"], arms={})
    run_stages("prepare", "pin", "evaluate")
    assert read_frame(Path("reports/evaluations/big-test/outcomes.parquet"))["reward"].count() == 12 * 5


@pytest.mark.slow
def test_an_endpoint_writes_judges_and_is_evaluated_and_its_key_is_nowhere(here, server, capfd):
    from rlvrlab.stages.register import register
    from rlvrlab.tracking.client import Tracker

    (here / "judged.py").write_text(JUDGED)
    edit_params(
        here,
        endpoints__big={"url": server.url, "model": "m", "key_env": "TEST_KEY", "evaluate": True},
        roles={"writer": "big", "judge": "big"},
        arms__grpo={"methods": [{"ptd_po": {"writer": "writer"}}], "rewards": ["exact.py:Exact", "judged.py:Judged"]},
        evaluate={"max_new_tokens": [2, 1], "samples": 2},
    )
    run_stages()
    command(here, "dvc", "commit", "--force")
    register(plan.Job.read("register"))

    summary = read_json(Path("reports/summary.json"))
    results = {row["model"]: row for row in summary["results"]}
    assert (results["big"]["pass_at_1"], results["big"]["tokens"]) == (1, 2)
    short = [row for row in summary["sweep"] if row["model"] == "big" and row["limit"] == 1]
    assert [(row["pass_at_1"], row["truncated"]) for row in short] == [(0, 1)] * 2
    assert {("big", "base"), ("grpo", "big")} < {(row["a"], row["b"]) for row in summary["comparisons"]}
    assert "big, an endpoint that serves m, is better than base and grpo." in Path("reports/report.html").read_text()
    assert summary["best"]["model"] != "big"
    ledger = results["grpo"]["cost"]["ledger"]
    assert ledger["reference/writer/generated"] == 22 * 3 and ledger["judge/generated"] > 0
    assert set(read_frame(Path("data/reference/grpo/hints.parquet"))["text"]) == {"add up [key]"}

    tracker = Tracker()
    assert tracker.find_run("mlflow.runName", "evaluate-big-test").data.metrics["pass_at_1"] == 1
    assert set(tracker.client.get_registered_model("rlvrlab").aliases) == {"base", "grpo-0", "best"}

    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    files = [file for file in here.rglob("*") if file.is_file()]
    assert {"dvc.lock", "mlflow.db"} <= {file.name for file in files}
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []
    assert KEY not in "".join(capfd.readouterr())

    calls, cost = len(server.bodies), Path("data/reference/grpo/cost.json").read_text()
    again = "; ".join(
        f"from rlvrlab.stages.{kind} import {kind}; {kind}(Job.read('{kind}-{label}'))"
        for kind, label in (("reference", "grpo"), ("evaluate", "big-test"))
    )
    script = f"import sys; from rlvrlab.pipeline.job import Job; {again}; assert 'torch' not in sys.modules"
    command(here, sys.executable, "-c", script)
    assert (len(server.bodies), Path("data/reference/grpo/cost.json").read_text()) == (calls, cost)


@pytest.fixture
def real_server(tmp_path):
    folder = save_tiny_model(tmp_path / "tiny", seed=5)  # whose greedy replies end now and then
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = ["transformers", "serve", str(folder), "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    offline = environment(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1")
    with (log := tmp_path / "server.log").open("w") as file:
        process = subprocess.Popen(words, env=offline, stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 300
        while "running on" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1", folder
    finally:
        process.terminate()
        process.wait(60)


@pytest.mark.slow
def test_a_real_server_answers_as_the_same_weights_do_here(real_server, tmp_path):
    url, folder = real_server

    def connect(**settings):
        endpoint = Endpoint(**{"url": url, "model": str(folder), "concurrency": 4} | settings)
        return EndpointModel("writer", "served", endpoint, tmp_path / "replies", Ledger())

    def write(model, prompts, **sampling):
        contexts = [model.encode([{"role": "user", "content": prompt}]) for prompt in prompts]
        rollouts = model.generate([Request(PROBLEM, c, n) for n, c in enumerate(contexts)], Sampling(**sampling))
        return [(rollout.text, rollout.stop, rollout.written) for rollout in rollouts]

    prompts, served, local = [f"{a}+{b}=" for a in range(5) for b in range(4)], connect(), serve(folder)["policy"]
    greedy = write(served, prompts, temperature=0, max_new_tokens=12)
    assert greedy == write(local, prompts, temperature=0, max_new_tokens=12)
    assert len({stop for _, stop, _ in greedy}) == 2
    assert served.ledger["writer/generated"] == local.ledger["policy/generated"]
    sampled = connect(body={"generation_config": '{"do_sample": true}'})
    assert len(set(write(sampled, ["1+2="] * 8, max_new_tokens=6))) > 4
    with pytest.raises(UserError, match="endpoint served"):
        write(connect(url=url.removesuffix("/v1")), ["1"])
