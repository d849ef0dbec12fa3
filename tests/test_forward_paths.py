"""The tuned paths compute what plain transformers does, and no more."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from support import (
    FALLING_BACK,
    FULL,
    LORA,
    PROBLEM,
    SHARING,
    gradient,
    load_plain,
    plain_logprobs,
    sample,
    save_tiny_model,
    serve,
    trainer_for,
    with_advantages,
)

from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, ENTROPY, Rollout, flatten
from rlvrlab.core.seams import Parametrisation
from rlvrlab.core.service import Want
from rlvrlab.engines import attention, decoding, kv_cache, waves
from rlvrlab.engines.plain_rows import PlainRows
from rlvrlab.engines.shared_prefix import SharedPrefix
from rlvrlab.methods.baselines.losses import Clipped

EVERY_KIND = [*SHARING, *FALLING_BACK]


@pytest.fixture(autouse=True, params=["as for tiny models", "as for real ones"])
def attention_calls(request, monkeypatch):
    """Tiny models would otherwise never take the path that real ones do."""
    if request.param == "as for real ones":
        monkeypatch.setattr(attention, "SMALL_BRANCH", 0)
        monkeypatch.setitem(attention.QUERY_BLOCK, "cpu", 3)
        monkeypatch.setattr(waves, "SHORTEST_SHARED", 0)


def step(trainer, batch):
    trainer.train_step(with_advantages(batch), [Clipped()], Sampling(), Meter(), lr=0.05, max_grad_norm=1.0)


def rows_through(layer):
    counts = []
    layer.register_forward_hook(lambda _, __, output: counts.append(output[..., 0].numel()))
    return counts


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_sampled_and_scored_logprobs_equal_plain_ones(tiny, kind):
    model, plain = serve(tiny(kind))["policy"], load_plain(tiny(kind))
    assert isinstance(model.paths.for_text, SharedPrefix if kind in SHARING else PlainRows)
    rollouts = flatten(sample(model, size=12, temperature=1.3, max_new_tokens=12))
    assert len({len(rollout) for rollout in rollouts}) > 1
    for rollout, scores in zip(rollouts, model.score(rollouts, temperature=1.3), strict=True):
        expected = plain_logprobs(plain, rollout, 1.3).detach()
        np.testing.assert_allclose(rollout.logprobs, expected, atol=2e-4)
        np.testing.assert_allclose(scores["logprobs"], expected, atol=2e-4)


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize("recompute", [False, True])
def test_gradients_equal_plain_ones(tiny, kind, recompute):
    trainer, plain = trainer_for(tiny(kind), activation_checkpointing=recompute), load_plain(tiny(kind))
    trainer.policy.paths.for_text.chunk_rows = 5
    batch = with_advantages(sample(trainer.policy))
    rollouts = flatten(batch)
    loss = -sum(float(r.channels[ADVANTAGE][0]) * plain_logprobs(plain, r).sum() for r in rollouts)
    (loss / sum(map(len, rollouts))).backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])
    assert expected.norm() > 1e-3
    torch.testing.assert_close(gradient(trainer, batch, [Clipped()]), expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_trained_adapter_loads_in_plain_peft(tiny, kind, tmp_path):
    trainer = trainer_for(tiny(kind), LORA)
    before = sample(trainer.policy)
    step(trainer, before)
    trainer.export(tmp_path)
    rollout, plain = sample(trainer.policy)[0][0], PeftModel.from_pretrained(load_plain(tiny(kind)), tmp_path).eval()
    np.testing.assert_allclose(rollout.logprobs, plain_logprobs(plain, rollout).detach(), atol=2e-4)
    assert not np.allclose(rollout.logprobs, plain_logprobs(load_plain(tiny(kind)), rollout).detach(), atol=1e-5)


def save_wide_model(folder, kind="llama"):
    sizes = {"hidden_size": 256, "intermediate_size": 320, "head_dim": 64, "initializer_range": 0.05}
    model = load_plain(save_tiny_model(folder, kind, attention_bias=True, mlp_bias=True, **sizes))
    for tensor in model.parameters():
        if tensor.ndim == 1:  # biases start at 0 and norms at 1, where leaving one out would not show
            tensor.data += 0.1 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "parametrisation"),
    [("llama", FULL), *((kind, LORA) for kind in ("llama", "mistral", "qwen2", "qwen3", "gemma3_text"))],
)
def test_wide_layers_on_the_faster_cpu_kernels_equal_plain_ones(tmp_path, kind, parametrisation):
    folder = save_wide_model(tmp_path / "wide", kind)
    trainer = trainer_for(folder, parametrisation)
    assert any("forward" in vars(module) for module in trainer.model.modules())
    assert len(trainer.policy._fusable) == (0 if kind == "gemma3_text" else 2)
    trainer.train_step(with_advantages(sample(trainer.policy)), [Clipped()], Sampling(), Meter(), 1e-3, 1.0)
    trainer.export(tmp_path / "out")
    if parametrisation is LORA:
        plain = PeftModel.from_pretrained(load_plain(folder), tmp_path / "out", is_trainable=True).eval()
    else:
        plain = load_plain(tmp_path / "out")

    batch = with_advantages(sample(trainer.policy))
    rollouts = flatten(batch)
    for rollout in rollouts:
        np.testing.assert_allclose(rollout.logprobs, plain_logprobs(plain, rollout).detach(), atol=2e-4)
    loss = -sum(float(r.channels[ADVANTAGE][0]) * plain_logprobs(plain, r).sum() for r in rollouts)
    (loss / sum(map(len, rollouts))).backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters() if tensor.requires_grad])
    torch.testing.assert_close(gradient(trainer, batch, [Clipped()]), expected, atol=2e-5, rtol=1e-3)


def test_with_several_threads_a_gradient_repeats_exactly(tmp_path):
    trainer = trainer_for(save_wide_model(tmp_path), LORA)
    batch = with_advantages(sample(trainer.policy, size=64, max_new_tokens=2))  # many tokens follow one prefix
    torch.set_num_threads(4)
    try:
        first, *others = (gradient(trainer, batch, [Clipped()]) for _ in range(6))
    finally:
        torch.set_num_threads(1)
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("kind", ["ia3", "dora", "lora"])
def test_an_adapter_of_the_users_own_trains_and_switches_off_as_peft_has_it(tmp_path, kind):
    settings = {"target_modules": ["v_proj", "down_proj"]}
    config = (
        IA3Config(feedforward_modules=[], **settings)
        if kind == "ia3"
        else LoraConfig(use_dora=kind == "dora", **settings)
    )

    class Own(Parametrisation):
        trains_base_weights = False

        def attach(self, model):
            return get_peft_model(model, config)

        def as_it_started(self, model):
            return model.disable_adapter()

        def export(self, model, folder):
            model.save_pretrained(folder)

    service = serve(folder := save_wide_model(tmp_path / "wide"))
    trainer = service.trainer(Own(), seed=0, lr=1e-2)
    step(trainer, sample(trainer.policy))
    trainer.export(tmp_path / "out")
    trained = PeftModel.from_pretrained(load_plain(folder), tmp_path / "out").eval()
    for role, plain in (("policy", trained), ("reference", load_plain(folder))):
        rollout = sample(service[role])[0][0]
        np.testing.assert_allclose(rollout.logprobs, plain_logprobs(plain, rollout).detach(), atol=5e-4)
    assert not np.allclose(rollout.logprobs, plain_logprobs(trained, rollout).detach(), atol=5e-3)


def test_bfloat16_never_takes_the_path_that_would_round_attention_scores(tiny, monkeypatch):
    taken, attend = [], kv_cache._attended
    monkeypatch.setattr(kv_cache, "_attended", lambda query, *rest: taken.append(query.dtype) or attend(query, *rest))
    for dtype in ("float32", "bfloat16"):
        sample(serve(tiny(), dtype=dtype)["policy"], [(0, *[5, 6] * 20)])
    assert set(taken) == {torch.float32}


@pytest.mark.parametrize("remembers", [False, True])
def test_prompts_are_read_in_pieces(tiny, monkeypatch, remembers):
    monkeypatch.setattr(decoding, "LEAST_PREFILL", 0)
    contexts = [(0, *np.random.default_rng(seed).integers(4, 14, 30 - seed).tolist()) for seed in range(6)]
    model = serve(tiny(), sample_batch_tokens=560)["policy"]
    embedded = rows_through(model.net.get_input_embeddings())
    with model.remembering() if remembers else nullcontext():
        first = flatten(sample(model, contexts, size=2))
        later = flatten(sample(model, [(*r.context, *r.tokens.tolist()) for r in first], size=1))
    assert 31 < max(embedded) <= 70
    for rollout in first + later:
        np.testing.assert_allclose(rollout.logprobs, plain_logprobs(load_plain(tiny()), rollout).detach(), atol=2e-4)


def test_a_layer_that_computes_something_else_than_its_name_says_is_not_fused(tmp_path):
    model = serve(save_wide_model(tmp_path))["policy"]
    for layer in model.net.get_decoder().layers:
        layer.mlp.act_fn = torch.nn.GELU()
    assert not model._fusable


def test_a_wide_model_trains_on_from_an_adapter_and_its_reference_stays(tmp_path):
    first = trainer_for(save_wide_model(tmp_path / "wide"), LORA)
    step(first, sample(first.policy))
    first.export(tmp_path / "first")
    service = serve(tmp_path / "first")
    second = service.trainer(LORA, seed=1, lr=1e-2)
    step(second, sample(second.policy))
    second.export(tmp_path / "second")
    for role, name in (("reference", "first"), ("policy", "second")):
        plain = PeftModel.from_pretrained(load_plain(tmp_path / "wide"), tmp_path / name).eval()
        rollout = sample(service[role])[0][0]
        for logprobs in (rollout.logprobs, service[role].score([rollout])[0]["logprobs"]):
            np.testing.assert_allclose(logprobs, plain_logprobs(plain, rollout).detach(), atol=5e-4)


def test_under_a_frozen_head_gradients_at_any_temperature_equal_those_through_the_logits(tiny):
    trainer = trainer_for(tiny(), LORA)
    trainer.policy.paths.for_text.chunk_rows = 5
    step(trainer, sample(trainer.policy))
    batch, logits = with_advantages(sample(trainer.policy)), rows_through(trainer.model.get_output_embeddings())

    class WantsEntropy(Clipped):
        def want(self):
            return Want(entropy=True)

    by_slope, once = gradient(trainer, batch, [Clipped()], temperature=0.7), sum(logits)
    torch.testing.assert_close(by_slope, gradient(trainer, batch, [WantsEntropy()], temperature=0.7))
    assert by_slope.norm() > 1e-3 and sum(logits) - once > once  # the other way makes logits twice


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_no_mask_grows_with_the_square_of_a_long_row(tiny, kind, monkeypatch):
    monkeypatch.setattr(attention, "SMALL_BRANCH", 0)
    monkeypatch.setitem(attention.QUERY_BLOCK, "cpu", 8)
    sizes, make = [], attention.additive_mask
    monkeypatch.setattr(attention, "additive_mask", lambda far, *rest: sizes.append(far.numel()) or make(far, *rest))
    rows = np.random.default_rng(0).integers(4, 14, (2, 120))
    rollouts = [Rollout.single_turn(PROBLEM, (0, 4), tokens, [0] * 120) for tokens in rows]
    for rollout, scores in zip(rollouts, serve(tiny(kind))["policy"].score(rollouts), strict=True):
        np.testing.assert_allclose(
            scores["logprobs"], plain_logprobs(load_plain(tiny(kind)), rollout).detach(), atol=2e-4
        )
    assert 0 < max(sizes) <= 8 * 121


def test_a_group_holds_one_copy_of_a_long_prompt_and_the_cache_stays_within_its_budget(tiny, monkeypatch):
    contexts = [(0, *np.random.default_rng(seed).integers(4, 14, 60 + seed).tolist()) for seed in range(5)]
    model, held, make = serve(tiny(), sample_batch_tokens=200)["policy"], [], waves.Size.cache

    def cache(size):
        made = make(size)
        held.append(sum(part.slots * part.length for part in (made, made.prompts) if part))
        return made

    monkeypatch.setattr(waves.Size, "cache", cache)
    rollouts = flatten(sample(model, contexts))
    assert len(held) == 3 and max(held) <= 200  # with a copy for each row, a wave would hold two rows
    for rollout in rollouts:
        np.testing.assert_allclose(rollout.logprobs, plain_logprobs(load_plain(tiny()), rollout).detach(), atol=2e-4)


def test_by_default_a_group_shares_a_prompt_that_is_longer_than_a_micro_batch(tiny):
    trainer = trainer_for(tiny())
    trainer.policy.micro_batch_tokens = 60
    batch = with_advantages(sample(trainer.policy, [(0, *[5, 6] * 40)]))
    embedded = rows_through(trainer.model.get_input_embeddings())
    trainer.policy.score(flatten(batch))
    gradient(trainer, batch, [Clipped()])
    assert len(embedded) == 2


def test_each_distinct_prefix_is_computed_once_and_finished_rows_retire(tiny):
    trainer = trainer_for(tiny())
    embedded, logits = map(rows_through, (trainer.model.get_input_embeddings(), trainer.model.get_output_embeddings()))
    batch = with_advantages(sample(trainer.policy, size=12, temperature=0.5))
    inputs = [(r.context, r.context + tuple(r.tokens[:-1])) for r in flatten(batch)]
    prefixes = {ids[:end] for _, ids in inputs for end in range(1, len(ids) + 1)}
    predicting = {ids[:end] for context, ids in inputs for end in range(len(context), len(ids) + 1)}
    assert len(predicting) < sum(map(len, flatten(batch))) - 24  # some responses begin alike
    assert (sum(embedded), sum(logits)) == (len(prefixes), len(predicting))

    embedded.clear(), logits.clear()
    gradient(trainer, batch, [Clipped()])
    assert (sum(embedded), sum(logits)) == (len(prefixes), len(predicting))


def test_logits_come_in_chunks(tiny):
    trainer = trainer_for(tiny())
    trainer.policy.paths.for_text.chunk_rows = 3
    logits = rows_through(trainer.model.get_output_embeddings())
    gradient(trainer, with_advantages(sample(trainer.policy)), [Clipped()])
    assert max(logits) == 3


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_scoring_under_another_context_gives_entropy_top_k_and_hidden_states(tiny, kind):
    model, plain = serve(tiny(kind))["policy"], load_plain(tiny(kind))
    rollouts = flatten(sample(model))
    contexts = [(0, 11, *rollout.context[1:]) for rollout in rollouts]
    scored = model.score(rollouts, contexts, Want(entropy=True, top_k=3, hidden=frozenset({-1})))
    for rollout, context, scores in zip(rollouts, contexts, scored, strict=True):
        with torch.no_grad():
            output = plain(input_ids=torch.tensor([[*context, *rollout.tokens[:-1]]]), output_hidden_states=True)
        distribution = torch.distributions.Categorical(logits=output.logits[0, len(context) - 1 :])
        np.testing.assert_allclose(scores["logprobs"], distribution.log_prob(torch.tensor(rollout.tokens)), atol=1e-4)
        np.testing.assert_allclose(scores["entropy"], distribution.entropy(), atol=1e-4)
        np.testing.assert_allclose(scores["top_logprobs"], distribution.logits.topk(3).values, atol=1e-4)
        np.testing.assert_array_equal(scores["top_ids"], distribution.logits.topk(3).indices)
        np.testing.assert_allclose(scores["hidden/-1"], output.hidden_states[-1][0, len(context) - 1 :], atol=1e-4)
    own = model.score(rollouts, want=Want(entropy=True))
    np.testing.assert_allclose(own[0]["entropy"], rollouts[0].channels[ENTROPY], atol=1e-4)
    assert model.ledger == {"policy/generated": sum(map(len, rollouts)), "policy/scored": 2 * sum(map(len, rollouts))}


def test_equal_rows_and_rows_that_begin_others_are_scored_right(tiny):
    responses = [5, 6, 7], [5, 6], [5, 6, 7], [5]
    rollouts = [Rollout.single_turn(PROBLEM, (0, 4), tokens, [0] * len(tokens)) for tokens in responses]
    rollouts.append(Rollout.single_turn(PROBLEM, (0, 4, 5), [6, 8], [0, 0]))
    for rollout, scores in zip(rollouts, serve(tiny())["policy"].score(rollouts), strict=True):
        np.testing.assert_allclose(scores["logprobs"], plain_logprobs(load_plain(tiny()), rollout).detach(), atol=1e-5)


@pytest.mark.parametrize("parametrisation", [FULL, LORA])
def test_after_an_update_a_warm_engine_equals_a_fresh_one_and_not_the_old(tiny, parametrisation, tmp_path):
    trainer = trainer_for(tiny(), parametrisation)
    old = sample(trainer.policy)
    step(trainer, old)
    trainer.export(tmp_path)
    warm, fresh = flatten(sample(trainer.policy)), flatten(sample(serve(tmp_path)["policy"]))
    assert [r.tokens.tolist() for r in warm] == [r.tokens.tolist() for r in fresh]
    np.testing.assert_allclose(*(np.concatenate([r.logprobs for r in side]) for side in (warm, fresh)), atol=1e-5)
    assert abs(warm[0].logprobs[0] - old[0][0].logprobs[0]) > 1e-3


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", SHARING)
@pytest.mark.parametrize("parametrisation", [FULL, LORA])
def test_on_a_gpu_bf16_is_chosen_and_stays_near_plain_float32(tiny, kind, parametrisation):
    trainer = trainer_for(tiny(kind), parametrisation, device="auto")
    assert (trainer.policy.device.type, trainer.policy.dtype) == ("cuda", torch.bfloat16)
    assert isinstance(trainer.policy.paths.for_text, SharedPrefix)
    batch, meter = with_advantages(sample(trainer.policy)), Meter()
    for rollout in flatten(batch):
        assert np.abs(rollout.logprobs - plain_logprobs(load_plain(tiny(kind)), rollout).detach().numpy()).mean() < 0.1
    assert gradient(trainer, batch, [Clipped()], meter).isfinite().all()
    assert meter.values()["sampler_gap"] < 0.05
