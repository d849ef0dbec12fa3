"""What surrounds vLLM and needs none: the correction, the choice of engine, and its process when things go wrong."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    LORA,
    POOL,
    bare_step,
    edit_params,
    gradient,
    load_plain,
    make_run,
    run_stages,
    sample,
    serve,
    trainer_for,
)
from test_embeddings import check_gradients, check_lowest, check_soft_sampling
from test_in_step import SAMPLING, a_third, by, check_a_third, requests_with
from test_losses import off_policy_batch, terms_of

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import measure
from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Runtime
from rlvrlab.core.records import ADVANTAGE, CORRECTION_CAP, ENTROPY, OLD_LOGPROB, flatten, joined
from rlvrlab.core.seams import Transform
from rlvrlab.core.service import Partner
from rlvrlab.engines import loading, vllm_server, vllm_setup
from rlvrlab.engines.source import resolve
from rlvrlab.engines.vllm_weights import CannotServe, scratch, stored
from rlvrlab.methods.baselines.kl import score_reference
from rlvrlab.methods.baselines.parametrisations import Lora

# Stands in for the library only where the real one cannot be made to fail, or to report its calls, on a CPU.
STAND_IN = """
import os, sys, types

platform = types.SimpleNamespace(is_cpu=lambda: False)
sys.modules["vllm.platforms"] = types.SimpleNamespace(current_platform=platform)

def record(*words):
    print(*words, file=open(os.environ["CALLS"], "a"), flush=True)

class LLM:
    def __init__(self, **settings):
        if os.environ.get("FAULT") == "dies":
            os._exit(1)
        if os.environ.get("FAULT"):
            raise ValueError("unknown architecture")
        record("start", round(settings["gpu_memory_utilization"], 2), os.environ["CUDA_VISIBLE_DEVICES"])
        self.model_config = types.SimpleNamespace(max_model_len=64, model=settings["model"])

    def __getattr__(self, name):
        return lambda *_, **options: record(name, *options.get("tags", ())) or True
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Reads the calls that were made since it was last asked."""
    (tmp_path / "vllm.py").write_text(STAND_IN)
    for name, value in {vllm_setup.PYTHON: sys.executable, "PYTHONPATH": tmp_path, "CALLS": tmp_path / "calls"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(vllm_server, "_SERVERS", [])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))  # for the logs of failures
    with (tmp_path / "calls").open("w+") as file:
        yield lambda: file.read().splitlines()
    for server in vllm_server.running():
        server.end()


def as_if_by_vllm(batch, cap=2.0):
    rng = np.random.default_rng(1)
    for rollout in flatten(batch):
        rollout.logprobs = rollout.logprobs + rng.normal(0, 1, len(rollout)).astype(np.float32)
        rollout.channels[CORRECTION_CAP] = np.full(len(rollout), cap, np.float32)
        del rollout.channels[ENTROPY]
    return batch


@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "dapo", "gspo", "cispo", "kl", "pair"])
def test_the_correction_weighs_each_tokens_policy_gradient_and_no_other_term(tiny, method):
    """A positive weight on a token's loss is that weight on its advantage."""
    trainer, meter = trainer_for(tiny(), micro_batch_tokens=20), Meter()
    corrected, weighed, ratios = as_if_by_vllm(off_policy_batch(trainer)), off_policy_batch(trainer), []
    plain = gradient(trainer, weighed, terms_of(method))
    for rollout, other in zip(flatten(corrected), flatten(weighed), strict=True):
        rollout.channels[CORRECTION_CAP][0] = 0  # as if torch had sampled it
        ratio = np.exp(rollout.channels[OLD_LOGPROB] - rollout.logprobs)
        other.channels[ADVANTAGE][1:] *= np.minimum(ratio, 2)[1:]
        if rollout.channels[ADVANTAGE].any():
            ratios += list(ratio[1:][rollout.trainable[1:]])
    found = gradient(trainer, corrected, terms_of(method), meter)
    torch.testing.assert_close(found, gradient(trainer, weighed, terms_of(method)), atol=2e-5, rtol=1e-3)
    assert (found - plain).norm() > 0.05 * plain.norm()
    if method == "kl":  # its micro-batches hold tied groups too, which are then counted
        return
    assert meter.values()["correction/weight"] == pytest.approx(np.minimum(ratios, 2).mean(), rel=1e-4)
    assert 0 < meter.values()["correction/truncated_share"] == pytest.approx(np.mean(np.array(ratios) > 2))


def test_the_ratio_is_to_the_trainers_own_logprobs_in_every_update(tiny):
    trainer = trainer_for(tiny())
    batch = off_policy_batch(trainer)
    own = [rollout.logprobs for rollout in batch[0]]
    for rollout in flatten(as_if_by_vllm(batch)):
        del rollout.channels[OLD_LOGPROB]
    trainer.fix_old_logprobs(batch, terms_of("grpo"), bare_step().sampling)
    np.testing.assert_allclose(joined(batch[0], OLD_LOGPROB), np.concatenate(own), atol=1e-4)


def test_a_change_of_context_is_not_corrected_twice(tiny):
    trainer = trainer_for(tiny())
    guided = as_if_by_vllm(off_policy_batch(trainer))
    for rollout in flatten(guided):
        rollout.sampling_context = (*rollout.context, 9)
    expected = gradient(trainer, off_policy_batch(trainer), terms_of("grpo"))
    torch.testing.assert_close(gradient(trainer, guided, terms_of("grpo")), expected)


def test_the_samplers_gap_is_no_kl_and_its_surprise_is_the_entropy(tiny):
    step = bare_step(models=serve(tiny()))
    score_reference(flatten(as_if_by_vllm(sample(step.models["policy"]))), step)
    assert step.meter.values()["kl"] < 1e-8

    batch, exact, estimate = sample(step.models["policy"], size=150), Meter(), Meter()
    measure(batch, exact)
    for rollout in flatten(batch):
        rollout.channels[CORRECTION_CAP] = rollout.channels.pop(ENTROPY) * 0 + 2
    measure(batch, estimate)
    assert (
        exact.values()["entropy"] != estimate.values()["entropy"] == pytest.approx(exact.values()["entropy"], rel=0.05)
    )


def test_reading_entropy_that_was_not_declared_names_the_fix(tiny):
    (group, _) = as_if_by_vllm(sample(serve(tiny())["policy"]))
    for read in (lambda: group[0].channels[ENTROPY], lambda: joined(group, ENTROPY)):
        with pytest.raises(UserError, match="Declare reads"):
            read()


@pytest.mark.parametrize(
    ("version", "device", "engine", "expected"),
    [
        (None, "cuda", "auto", False),
        ("0.35.0", "cuda", "auto", True),
        ("0.35.0", "cuda", "torch", False),
        ("0.35.0", "cpu", "auto", False),
        ("0.35.0+cpu", "cpu", "auto", False),
        ("0.35.0+cpu", "cpu", "vllm", True),
        (None, "cuda", "vllm", "not installed"),
        ("0.35.0", "cpu", "vllm", "needs a GPU"),
    ],
)
def test_the_choice_of_engine(monkeypatch, version, device, engine, expected):
    monkeypatch.delenv(vllm_setup.PYTHON, raising=False)
    monkeypatch.setattr(vllm_setup, "find_spec", lambda _: version)
    monkeypatch.setattr(vllm_setup, "version", lambda _: version)
    monkeypatch.setattr(vllm_setup, "choose_device", lambda _: torch.device(device))
    if isinstance(expected, bool):
        assert vllm_setup.uses_vllm(Runtime(engine=engine)) is expected
    else:
        with pytest.raises(UserError, match=expected):
            vllm_setup.uses_vllm(Runtime(engine=engine))


def test_bad_settings_are_refused_before_anything_loads(tiny, monkeypatch):
    with pytest.raises(UserError, match="'generation_config' follows"):
        serve(tiny(), engine="vllm", vllm={"generation_config": "auto"})
    monkeypatch.setenv(vllm_setup.PYTHON, "no-such-python")
    with pytest.raises(UserError, match="no-such-python, which is not a program"):
        serve(tiny(), engine="vllm")


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "reason"), [("raises", "unknown architecture"), ("dies", "its process died")])
def test_a_model_that_vllm_cannot_run_is_an_error_or_under_auto_falls_back(
    tiny, calls, monkeypatch, capsys, fault, reason
):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(UserError, match=f"vLLM cannot run .*{reason}.*its log is"):
        sample(serve(tiny(), engine="vllm")["policy"])

    monkeypatch.setattr("rlvrlab.engines.service.uses_vllm", lambda _: True)  # as on a GPU
    for small, said in ((loading.SMALL_MODEL, "too small"), (0, reason)):
        monkeypatch.setattr(loading, "SMALL_MODEL", small)
        model = serve(tiny())["policy"]
        assert all(ENTROPY in rollout.channels for _ in range(2) for rollout in flatten(sample(model)))
        assert capsys.readouterr().err.count(said) == 1 and not vllm_server.running()


@pytest.mark.parametrize(
    ("method", "reason"), [({"pair": {"prefix": 2}}, "pauses"), ("tandem_rl", "pauses"), ("emrl", "entropy")], ids=str
)
def test_a_method_that_needs_more_trains_as_under_torch_and_says_so_once(tiny, calls, capsys, tmp_path, method, reason):
    pool = [problem.withheld() for problem in POOL] if method == "emrl" else POOL
    histories = []
    for engine in ("vllm", "torch"):
        run = make_run(tiny(), [method], runtime={"engine": engine}, pool=pool, steps=2, validate_every=0)
        run.train(tmp_path / engine)
        histories.append(run.history)
    assert histories[0] == histories[1] and not calls()
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "the policy samples with the torch" in line]
    assert reason in note


def test_partners_and_soft_inputs_go_to_the_torch_twin(tiny, calls):
    model, plain = serve(tiny(), roles={"other": tiny("gpt2")}, engine="vllm")["policy"], load_plain(tiny())
    rollouts = model.generate(requests_with(Partner("other", a_third)), SAMPLING)
    check_a_third(rollouts, by(plain), by(load_plain(tiny("gpt2"))))
    for check in (check_soft_sampling, check_gradients, check_lowest):
        check(model, plain)
    assert model is not model.torch and not calls()


def test_any_part_gets_entropy_by_declaring_it(tiny, calls):
    step = bare_step(models=serve(tiny(), engine="vllm"), reads=frozenset({ENTROPY}))
    assert all(rollout.channels[ENTROPY].all() for rollout in flatten(sample_groups(POOL[:1], 2, step)))


class ReadsEntropy(Transform):
    reads = frozenset({ENTROPY})

    def apply(self, batch, step):
        step.meter.mean("own_entropy", joined(flatten(batch), ENTROPY))
        return batch


def test_a_users_transform_gets_entropy_in_training(tiny, calls):
    metrics = make_run(tiny(), ["test_vllm:ReadsEntropy"], runtime={"engine": "vllm"}).advance()
    assert metrics["own_entropy"] == pytest.approx(metrics["entropy"]) and not calls()


def test_a_missing_vllm_is_found_before_any_stage_computes(here, monkeypatch):
    monkeypatch.setenv(vllm_setup.PYTHON, "no-such-python")
    edit_params(here, engine="vllm")
    with pytest.raises(UserError, match="engine is vllm, and"):
        run_stages("pin", "prepare", "check")


def test_an_adapters_rank_is_rounded_up_or_refused(tiny, tmp_path):
    for rank, expected in ((3, 8), (33, 64), (513, None)):
        trainer_for(tiny(), Lora(rank=rank, alpha=1, targets=["q_proj"])).export(tmp_path / str(rank))
        if expected:
            assert stored(resolve(tmp_path / str(rank))).lora_rank == expected
        else:
            with pytest.raises(CannotServe, match="above 512"):
                stored(resolve(tmp_path / str(rank)))


@pytest.mark.slow
def test_engines_and_torch_take_turns_at_a_gpu(tiny, calls, monkeypatch, tmp_path):
    free = [80]
    monkeypatch.setattr(vllm_server, "_free_and_total", lambda _: (free[0], 100))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    plan, base = vllm_server.Plan("llama", None, "bfloat16", 1, {}, share=0.5), stored(resolve(tiny()))
    policy, teacher = serve(tiny())["policy"], serve(tiny())["policy"]
    first = vllm_server.ready(plan, base, policy)
    assert vllm_server.ready(plan, base, policy) is first and calls() == ["start 0.4 6"]

    sample(policy)
    assert calls() == ["sleep"]
    updated = replace(base, whole=stored(resolve(tiny("qwen2"))).whole)
    vllm_server.ready(plan, updated, policy)
    assert calls() == ["wake_up weights", "collective_rpc", "reset_prefix_cache", "wake_up kv_cache"]

    other = vllm_server.ready(replace(plan, config="qwen"), base, teacher)
    assert calls() == ["sleep", "start 0.4 6"]
    free[0] = 30  # an optimiser has taken the rest
    vllm_server.ready(plan, base, policy)
    assert calls() == ["sleep", "start 0.15 6"] and first.process.poll() == 0

    del teacher
    trainer_for(tiny(), LORA).export(tmp_path / "adapter")
    last = vllm_server.ready(plan, stored(resolve(tmp_path / "adapter")), policy)
    assert vllm_server.running() == [last] and other.process.poll() == 0


def test_weights_that_a_killed_process_left_are_removed_and_a_live_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (dead := tmp_path / "rlvrlab-vllm-dead").mkdir()
    (dead / "in-use").touch()
    with (live := scratch.__wrapped__()), scratch.__wrapped__():
        assert not dead.exists() and Path(live.name).exists()


def test_vllms_process_is_in_no_group_of_ours(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    own = vllm_setup.environment(None)
    assert not own.keys() & {"RANK", "WORLD_SIZE", "MASTER_ADDR", "PYTORCH_CUDA_ALLOC_CONF"}
    assert own["VLLM_NO_USAGE_STATS"] == "1"
