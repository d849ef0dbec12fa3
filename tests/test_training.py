"""Whole runs: learning, resuming, faults."""

import json

import numpy as np
import pytest
import torch
from support import POOL, StartsLow, load_plain, make_run, plain_logprobs, sample, serve, weights

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import ADVANTAGE, flatten
from rlvrlab.core.seams import Transform
from rlvrlab.engines import state
from rlvrlab.methods.baselines.on_policy import ShuffledEpochs
from rlvrlab.training.checkpoints import Checkpoints
from rlvrlab.training.options import TrainOptions

BASELINES = ["grpo", "dr_grpo", "rloo", "dapo", "gspo", "cispo"]


class Remembering(Transform):
    """Scales advantages by its own state and its own random stream."""

    _seen: dict = {}

    def apply(self, batch, step):
        self._seen[step.number, "draw"] = step.rng(self).random(2)
        for rollout in flatten(batch):
            rollout.channels[ADVANTAGE] += sum(draw.sum() for draw in self._seen.values())
        return batch

    def state_dict(self):
        return {"seen": self._seen}

    def load_state_dict(self, state):
        self._seen = state["seen"]


class Poison(Transform):
    def apply(self, batch, step):
        batch[0][0].channels[ADVANTAGE][0] = np.nan if step.number == 3 else 1
        return batch


class Killed(BaseException):
    pass


def killed_after(last):
    def log(step, metrics):
        if step == last:
            raise Killed

    return log


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_each_baseline_learns(tiny, tmp_path, method, lora_rank):
    settings = {"steps": 20, "group_size": 8, "max_new_tokens": 2, "checkpoint_every": 20, "kl_every": 0}
    run = make_run(
        tiny(), [method], lora_rank=lora_rank, lr=0.02 if lora_rank else 0.003, validation_samples=50, **settings
    )
    run.train(tmp_path)
    assert run.history[0]["validation/accuracy"] < 0.5 and run.history[-1]["validation/accuracy"] > 0.8


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("last", [1, 2, 3])  # an epoch ends after step 2
@pytest.mark.parametrize("methods", [["grpo", f"{__name__}:Remembering"], ["dapo", "kl"]])
def test_a_resumed_run_equals_an_unbroken_one(tiny, tmp_path, lora_rank, last, methods):
    def fresh():
        return make_run(tiny(), methods, lora_rank=lora_rank, minibatches=2, epochs=2, schedule="cosine")

    whole, resumed = fresh(), fresh()
    whole.train(tmp_path / "whole")
    with pytest.raises(Killed):
        fresh().train(tmp_path / "broken", log=killed_after(last))
    steps = []
    resumed.train(tmp_path / "broken", log=lambda step, metrics: steps.append(step) if "seconds" in metrics else None)
    assert steps == list(range(last + 1, 5))
    assert torch.equal(weights(resumed), weights(whole))
    assert (resumed.history, resumed.samples) == (whole.history, whole.samples)


def test_a_run_continued_with_more_steps_equals_one_planned_so(tiny, tmp_path):
    make_run(tiny(), steps=2).train(tmp_path / "a")
    continued, whole = make_run(tiny(), steps=5), make_run(tiny(), steps=5)
    continued.train(tmp_path / "a")
    whole.train(tmp_path / "b")
    assert torch.equal(weights(continued), weights(whole)) and continued.history == whole.history


def test_a_kill_while_saving_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    store = Checkpoints(tmp_path)
    store.save(1, {"x": torch.ones(2)})

    def half_written(tensors, path):
        path.write_bytes(b"half")
        assert store.steps(9) == [1]
        raise Killed

    monkeypatch.setattr(state, "save_file", half_written)
    with pytest.raises(Killed):
        store.save(2, {"x": torch.zeros(2)})
    assert store.steps(9) == [1] and store.load(1)["x"].tolist() == [1, 1]


def test_checkpoints_hold_json_and_safetensors_and_refuse_objects(tiny, tmp_path):
    make_run(tiny()).train(tmp_path)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"state.json", "tensors.safetensors"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-3", "checkpoint-4"]
    with pytest.raises(UserError, match="state_dict holds a StartsLow"):
        Checkpoints(tmp_path).save(5, {"part": StartsLow()})


def test_a_nan_stops_the_run_with_the_last_good_checkpoint_intact(tiny, tmp_path):
    run, good = make_run(tiny(), [f"{__name__}:Poison"]), make_run(tiny(), [f"{__name__}:Poison"], steps=2)
    with pytest.raises(UserError, match=r"after step 2: .*NaN.*checkpoint-2"):
        run.train(tmp_path / "bad")
    good.train(tmp_path / "good")
    saved = state.load(tmp_path / "bad/checkpoint-2/trainer")["weights"]
    assert torch.equal(torch.cat([tensor.flatten() for tensor in saved.values()]), weights(good))


def test_a_huge_learning_rate_ends_in_one_clear_error(tiny, tmp_path):
    with pytest.raises(UserError, match=r"NaN or infinite.*Lower train.lr"):
        make_run(tiny(), lr=1e30, lora_rank=0).train(tmp_path)


@pytest.mark.parametrize("parent_rank", [None, 0, 3])
@pytest.mark.parametrize("lora_rank", [0, 2])
def test_kl_starts_at_zero_and_the_export_is_the_trained_model_from_any_start(tiny, tmp_path, parent_rank, lora_rank):
    start = tiny()
    if parent_rank is not None:
        parent, start = make_run(tiny(), lora_rank=parent_rank, lora_alpha=5), tmp_path / "parent"
        parent.train(tmp_path / "scratch")
        parent.export(tmp_path / "scratch", start)
    run = make_run(start, ["kl"], lora_rank=lora_rank)
    kl = [run.advance()["kl"] for _ in range(3)]
    assert kl[0] < 1e-9 < 1e-5 < kl[2]

    rollouts = flatten(sample(run.service["policy"]))
    for reference, started in zip(
        *(m.score(rollouts) for m in (run.service["reference"], serve(start)["policy"])), strict=True
    ):
        np.testing.assert_allclose(reference["logprobs"], started["logprobs"], atol=1e-4)
    run.export(tmp_path, tmp_path / "out")
    np.testing.assert_allclose(
        plain_logprobs(load_plain(tmp_path / "out"), rollouts[0]).detach(), rollouts[0].logprobs, atol=1e-4
    )


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_tiny_steps_add_up_in_bf16_as_in_float32(tiny, lora_rank):
    moved = {}
    for dtype in ("float32", "bfloat16"):
        run = make_run(tiny(), lr=1e-6, lora_rank=lora_rank, runtime={"dtype": dtype}, minibatches=2, group_size=8)
        assert type(run.trainer.policy.paths.for_text).__name__ == "SharedPrefix"
        before = weights(run)
        gaps = [run.advance()["sampler_gap"] for _ in range(4)]
        moved[dtype] = weights(run) - before
        assert max(gaps) < 0.05
    assert 0.8 < moved["bfloat16"].norm() / moved["float32"].norm() < 1.25
    assert torch.cosine_similarity(*moved.values(), dim=0) > 0.5


def test_several_updates_a_batch_move_ratios_into_the_clip(tiny):
    one, several = make_run(tiny(), lora_rank=0), make_run(tiny(), lora_rank=0, minibatches=3, epochs=2)
    assert one.advance()["clip_share"] == 0 < several.advance()["clip_share"]
    assert {int(state["step"]) for state in several.trainer.optimizer.state.values()} == {6}


def test_gradients_are_clipped_and_the_norm_is_logged_before(tiny):
    run = make_run(tiny(), max_grad_norm=1e-3, betas=(0.0, 0.9))
    assert run.advance()["grad_norm"] > 0.01
    moments = torch.cat([state["exp_avg"].flatten() for state in run.trainer.optimizer.state.values()])
    assert moments.norm() == pytest.approx(1e-3, rel=1e-2)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [0.5, 1, 1, 1, 1]), ("linear", [0.5, 1, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 1, 0.75, 0.25])],
)
def test_schedules(schedule, rates):
    options = TrainOptions(steps=5, warmup_steps=2, lr=1, schedule=schedule)
    assert [options.lr_at(step) for step in range(1, 6)] == pytest.approx(rates)


def test_an_epoch_shows_every_problem_once_in_a_new_order(tiny):
    curriculum, step = ShuffledEpochs(), make_run(tiny())._step(1)
    ids = [problem.id for _ in range(3) for problem in curriculum.choose(POOL, 4, step)]
    assert sorted(ids[:6]) == sorted(ids[6:]) == sorted(problem.id for problem in POOL) and ids[:6] != ids[6:]


def test_a_run_logs_validates_and_keeps_the_checkpoints_asked_for(tiny, tmp_path):
    run, short, logged = make_run(tiny(), keep_steps=[2]), make_run(tiny(), steps=2, validate_every=0), {}
    run.train(tmp_path / "scratch", log=lambda step, metrics: logged.setdefault(step, {}).update(metrics))
    run.export(tmp_path / "scratch", tmp_path / "out")
    wanted = {
        "reward",
        "entropy",
        "kl",
        "clip_share",
        "grad_norm",
        "length/response",
        "tied_share",
        "tokens_per_second",
    }
    assert wanted <= logged[2].keys()
    assert [step for step, metrics in logged.items() if "validation/accuracy" in metrics] == [0, 3, 4]
    assert "seconds" not in json.loads((tmp_path / "out/run.json").read_text())["history"][2]

    short.train(tmp_path / "short")  # also shows that validating changes no weight
    short.export(tmp_path / "short", tmp_path / "two")
    kept, expected = (tmp_path / folder / "adapter_model.safetensors" for folder in ("out/checkpoints/step-2", "two"))
    assert kept.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_in_bf16_ratios_are_one_and_the_kl_is_near_zero_until_the_weights_move(tiny, lora_rank):
    run = make_run(
        tiny(), ["gspo", "kl"], lr=0, minibatches=3, epochs=2, lora_rank=lora_rank, runtime={"dtype": "bfloat16"}
    )
    for metrics in (run.advance() for _ in range(3)):
        assert metrics["clip_share"] == 0 and metrics["kl"] < 2e-3
