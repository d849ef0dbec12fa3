"""Stages that run side by side. test_schedule.py has them under a real Prefect."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest
from dvc.repo import Repo
from support import edit_params

from rlvrlab.core.errors import UserError
from rlvrlab.pipeline import plan
from rlvrlab.pipeline.driver import Driver, parse_command_line, share_of_cores
from rlvrlab.pipeline.gpus import VISIBLE, Gpus, Need, need_of, visible_gpus
from rlvrlab.tracking import store


def test_only_a_stage_that_loads_a_model_here_needs_gpus(here, monkeypatch):
    arms = {
        "wide": {"train": {"workers": 2}},
        "picky": {"methods": ["difficulty"]},
        "slow": {"runtime": {"device": "cpu"}},
        "far": {"runtime": {"address": "auto"}},
        "fixed": {"runtime": {"device": "cuda:1"}},
    }
    endpoints = {"big": {"url": "http://127.0.0.1:1/v1", "model": "m", "evaluate": True}}  # planned, and never called
    edit_params(here, runtime={}, arms=arms, warmup={"steps": 1}, endpoints=endpoints)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    planned = plan.jobs()
    needs = {job.name: need_of(job, planned) for job in planned}
    assert needs["train-wide-0"] == Need(2) and needs["train-fixed-0"] == Need(1, first=1, sees_all=True)
    assert needs["check"] == Need(sees_all=True)
    for name in ("warmup-base", "profile-base-train-rollouts", "train-picky-0", "evaluate-slow-0-test"):
        assert needs[name] == Need(1), name
    for name in ("prepare-train", "select-picky", "train-slow-0", "train-far-0", "evaluate-big-test", "report"):
        assert needs[name] == Need(), name
    monkeypatch.setenv("RAY_ADDRESS", "auto")  # which only a stage with several workers heeds
    assert [need_of(job, planned).count for job in planned if job.name == "train-wide-0"] == [0]


@pytest.mark.parametrize(
    ("given", "names"), [("", []), ("-1", []), ("3, 1", ["3", "1"]), ("0,-1,2", ["0"]), ("GPU-a,GPU-a", ["GPU-a"])]
)
def test_the_users_choice_of_gpus_is_kept(monkeypatch, given, names):
    monkeypatch.setenv(VISIBLE, given)
    assert visible_gpus() == names


def test_a_wide_stage_is_not_overtaken_and_a_fixed_one_waits_only_for_its_own_gpu():
    gpus, served = Gpus(["4", "5"]), []

    def borrow(need):
        with gpus.lend(need) as env:
            served.append((need, env[VISIBLE]))

    def queue(need):
        waiting = len(gpus._waiting)
        (thread := threading.Thread(target=borrow, args=[need], daemon=True)).start()
        while thread.is_alive() and len(gpus._waiting) == waiting:
            time.sleep(0.01)
        return thread

    first, second = (Need(1, first=index, sees_all=True) for index in range(2))
    with ExitStack() as running:
        assert running.enter_context(gpus.lend(Need(1))) == {VISIBLE: "4"}
        threads = [queue(need) for need in (first, second, Need(2), Need(1), Need())]
        assert served == [(second, "4,5"), (Need(), "")]
    for thread in threads:
        thread.join(60)
    assert served[2:] == [(first, "4,5"), (Need(2), "4,5"), (Need(1), "4")]


def test_the_default_limit_follows_the_gpus_and_a_stage_that_cannot_fit_is_refused(here, monkeypatch):
    def limit(gpus, overrides):
        monkeypatch.setenv(VISIBLE, gpus)
        with Driver(here, overrides) as driver:
            return driver.parallel

    assert limit("0,1,2", {}) == 1  # this workspace asks for the CPU
    edit_params(here, runtime={}, arms__grpo__train={"workers": 2})
    assert (limit("", {}), limit("0,1,2", {})) == (1, 3)
    with pytest.raises(UserError, match="train-grpo-0 needs 2 GPUs, and the flow sees 1"):
        limit("0", {})
    with pytest.raises(UserError, match="needs 3 GPUs, and the flow sees 2"):
        Gpus(["0", "1"]).require("stage", Need(1, first=2))
    with pytest.raises(UserError, match="parallel is 0"):
        Driver(here, {}, 0)


def test_stages_share_the_flows_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert [share_of_cores(stages).get("OMP_NUM_THREADS") for stages in (1, 3, 9)] == [None, "2", "1"]


def test_the_limit_may_stand_among_the_overrides():
    assert parse_command_line("", ["a.b=1", "--parallel", "2", "c=[3]"]) == ({"a.b": 1, "c": [3]}, 2)


def test_a_stage_never_reads_a_dvc_lock_that_is_half_written(here):
    with ThreadPoolExecutor() as pool, Repo() as repo:
        with repo.lock:
            (here / "dvc.lock").write_text("")
            reading = pool.submit(store.read_lock)
            assert not wait([reading], 0.2).done
            (here / "dvc.lock").write_text("stages: {plan: {}}")
        assert reading.result(60) == {"plan": {}}
