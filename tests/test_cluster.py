"""What is settled about workers before any starts. tests/test_workers.py starts them."""

import socket

import pytest
import ray
from support import edit_params, run_stages, serve

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Runtime
from rlvrlab.engines.cluster.connection import address_of
from rlvrlab.engines.cluster.restarts import RESTARTS, WorkerLost, restarting
from rlvrlab.engines.cluster.wire import deal
from rlvrlab.engines.service import Service
from rlvrlab.pipeline import plan
from rlvrlab.stages.preflight import preflight
from rlvrlab.stages.scratch import run_key


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def test_families_stay_together_and_tokens_even_out():
    assert deal("abcabd", [5, 2, 4, 4, 2, 1], 2) == [[0, 3], [1, 2, 4, 5]]
    assert deal("aa", [1, 1], 3) == [[0, 1], [], []]
    homes = {"a": 0, "b": 0}
    assert deal("cab", [9, 1, 1], 2, homes) == [[1, 2], [0]] and homes["c"] == 1


def test_restarts_are_bounded_and_other_errors_get_none():
    tries = []

    def fail(error):
        tries.append(error)
        raise error

    with pytest.raises(WorkerLost, match=r"a worker was lost \(gone\)"):
        restarting("train", lambda: fail(WorkerLost("gone")))
    with pytest.raises(UserError, match="bad"):
        restarting("train", lambda: fail(UserError("bad")))
    assert len(tries) == 1 + RESTARTS + 1


def test_the_option_comes_before_rays_variable_which_one_worker_ignores(tiny, monkeypatch):
    assert address_of(Runtime()) is None
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert [address_of(Runtime(address=given)) for given in (None, "head:1", "local")] == ["auto", "head:1", None]
    assert type(serve(tiny())) is Service


@pytest.mark.parametrize(
    "runtime, error",
    [
        ({"workers": 5000}, r"train.workers is 5000, each takes a CPU, and this stage has \d+"),
        ({"workers": 5000, "device": "cuda"}, "each takes a GPU"),
        ({"workers": 2, "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_workers_that_cannot_fit_are_refused_without_starting_ray(tiny, runtime, error):
    service = serve(tiny(), **runtime)
    with pytest.raises(UserError, match=error):
        service["policy"]
    assert not ray.is_initialized()


def test_an_address_where_nothing_listens_is_refused(tiny):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="cannot join the Ray cluster at 127"):
            serve(tiny(), address=f"127.0.0.1:{silent.getsockname()[1]}")["policy"]


def test_check_counts_this_machines_devices_and_leaves_a_clusters_to_it(here):
    edit_params(here, train__workers=5000, runtime__device="cuda")
    with pytest.raises(UserError, match="each takes a GPU"):
        run_stages("prepare", "pin", "check")
    edit_params(here, runtime__address="auto")
    run_stages("check")
    assert not ray.is_initialized()


def test_arms_that_differ_in_workers_or_engine_share_a_warm_up(here):
    edit_params(here, model="lab", arms={"one": {"methods": ["grpo"]}, "four": {"methods": ["grpo"]}})
    runtime = {"address": "auto", "vllm": {"max_num_seqs": 8}, "correction_cap": 3}
    edit_params(here, arms__four={"train": {"workers": 4}, "engine": "vllm", "runtime": runtime})
    assert [job.options["runtime"]["workers"] for job in plan.jobs() if job.kind == "warmup"] == [1]


def test_arms_that_differ_in_workers_share_a_profile_and_a_run_resumes_at_any_number(here):
    def job_of(kind):
        (job,) = (job for job in plan.jobs() if job.kind == kind and "other" not in job.name)
        job.inputs = {}  # which do not exist yet
        return job

    arm = {"methods": ["difficulty"]}
    edit_params(here, arms={"arm": arm, "other": arm | {"train": {"workers": 4}}})
    before = [run_key(job_of(kind)) for kind in ("profile", "train")]
    edit_params(here, train__workers=2, runtime__address="auto", runtime__vllm={"gpu_memory_utilization": 0.5})
    assert job_of("profile").options["runtime"]["workers"] == 2
    assert [run_key(job_of(kind)) for kind in ("profile", "train")] == before


def test_a_run_resumes_though_its_profile_was_renamed_and_not_if_that_cost_more(here):
    edit_params(here, arms={"arm": {"methods": ["difficulty"]}})
    (job,) = (job for job in plan.jobs() if job.kind == "train")
    keys = []
    for name, content in (("one", "1"), ("other", "1"), ("other", "2")):
        (here / name).write_text(content)
        job.inputs = {f"cost/{name}": name}
        keys.append(run_key(job))
    assert keys[0] == keys[1] != keys[2]


def test_an_arms_own_model_is_evaluated_with_its_own_engine(here, tiny):
    arms = {"own": {"model": str(tiny("mamba")), "engine": "torch"}, "same": {"engine": "torch"}}
    edit_params(here, engine="vllm", arms=arms)
    engines = {job.name: job.options["runtime"]["engine"] for job in plan.jobs() if job.kind == "evaluate"}
    assert (engines["evaluate-own-0-test"], engines["evaluate-same-0-test"]) == ("torch", "vllm")
    assert sorted(engines.values()) == ["torch", "torch", "vllm", "vllm"]  # each beside its untrained model


def test_the_check_command_looks_at_the_runtime_too(here):
    edit_params(here, train__workers=5000)
    with pytest.raises(UserError, match="each takes a CPU"):
        preflight()
