"""Soft inputs and gradients with respect to them, on each forward path, against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import tiny_vision
import torch
from peft import PeftModel
from support import (
    FALLING_BACK,
    FULL,
    GROUPED,
    LORA,
    PROBLEM,
    VOCABULARY,
    load_plain,
    sample,
    save_tiny_model,
    serve,
    with_advantages,
)
from test_forward_paths import save_wide_model

from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.service import Objective, Request, Soft, Steering
from rlvrlab.engines.logits import CHUNK_ELEMENTS
from rlvrlab.methods.baselines.losses import Clipped

CONTEXT = (0, 5, 6, 7, 8, 9)
KINDS = ["llama", "gpt2", "gemma3_text", "gemma2", "bloom", "mamba"]  # Gemma's embeddings are scaled


def mixture(seed, start=3, places=3):
    rng = np.random.default_rng(seed)
    return Soft(start, rng.integers(3, len(VOCABULARY), (places, 3)), rng.dirichlet(np.ones(3), places))


def objectives():
    """Two have the same tokens. The last one's soft places run on into its response, past all that counts."""
    responses = [((10, 11, 12), np.array([0, -0.5, -0.5])), ((10, 13), np.array([0.25, 1.0]))]
    whole = [((10, 11, 12, 13, 1), np.array([0, 0, -1, -1, 0]))]
    return [
        Objective(PROBLEM, CONTEXT, responses, mixture(0)),
        Objective(PROBLEM, CONTEXT, responses, mixture(1)),
        Objective(PROBLEM, CONTEXT[:4], responses[:1], mixture(2, 2, 1)),
        Objective(PROBLEM, CONTEXT, whole, Soft.of(5, (9, 10, 11, 12, 13))),
    ]


def vectors(plain, soft):
    table = plain.get_input_embeddings()(torch.arange(len(VOCABULARY))).detach()
    return torch.einsum("pkd,pk->pd", table[soft.ids_PK], table.new_tensor(soft.weights_PK))


def logprobs_given(plain, context, response, start, inputs_PD, temperature):
    ids = torch.tensor([*context, *response])
    embedded = plain.get_input_embeddings()(ids).detach()
    embedded = torch.cat([embedded[:start], inputs_PD, embedded[start + len(inputs_PD) :]])
    logits = plain(inputs_embeds=embedded[None], use_cache=False).logits[0, len(context) - 1 : -1]
    return (logits / temperature).log_softmax(-1).gather(1, ids[len(context) :, None])[:, 0]


def value_at(plain, objective, inputs_PD, temperature=1.0):
    return sum(
        logprobs_given(plain, objective.context, tokens, objective.soft.start, inputs_PD, temperature)
        @ inputs_PD.new_tensor(weights)
        for tokens, weights in objective.responses
    )


def check_gradients(model, plain, tolerance=1e-3):
    for objective, (value, gradient) in zip(objectives(), model.input_gradients(objectives(), 1.5), strict=True):
        inputs = vectors(plain, objective.soft).requires_grad_()
        expected = value_at(plain, objective, inputs, 1.5)
        slope = torch.autograd.grad(expected, inputs)[0].numpy()
        assert value == pytest.approx(expected.item(), abs=tolerance)
        assert np.linalg.norm(gradient - slope) < tolerance * np.linalg.norm(slope)


def check_soft_sampling(model, plain, tolerance=1e-3):
    softs = [mixture(0), mixture(1), None]
    requests = [Request(PROBLEM, CONTEXT, seed, Steering(soft=soft)) for soft in softs for seed in range(2)]
    for request, rollout in zip(requests, model.generate(requests, Sampling(max_new_tokens=5)), strict=True):
        soft = request.steering.soft or Soft.of(0, CONTEXT)
        expected = logprobs_given(plain, CONTEXT, rollout.tokens.tolist(), soft.start, vectors(plain, soft), 1.0)
        np.testing.assert_allclose(rollout.logprobs, expected.detach(), atol=tolerance)
        assert rollout.context == CONTEXT


def check_lowest(model, plain):
    table = plain.get_input_embeddings().weight.detach().numpy()
    directions = np.concatenate([-table, np.random.default_rng(0).normal(size=(20, table.shape[1]))])
    ordinary = np.arange(3, len(VOCABULARY))
    assert set((directions @ table.T).argmin(-1)) - set(ordinary)
    assert model.lowest_tokens(directions).tolist() == ordinary[(directions @ table[ordinary].T).argmin(-1)].tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_soft_inputs_are_read_and_differentiated_as_the_model_itself_would(tiny, kind):
    model, plain = serve(tiny(kind), micro_batch_tokens=24)["policy"], load_plain(tiny(kind))
    check_gradients(model, plain)
    assert model.ledger == {"policy/scored": 2 * (3 + 5) + (2 + 3) + (1 + 5)}
    check_soft_sampling(model, plain)


def test_gradients_match_finite_differences_and_can_be_reduced_beside_the_model(tiny):
    model, plain, objective = serve(tiny())["policy"], load_plain(tiny()).double(), objectives()[-1]
    ((_, gradient),), inputs = model.input_gradients([objective]), vectors(plain, objective.soft)
    for seed in range(3):
        nudge = 1e-3 * inputs.new_tensor(np.random.default_rng(seed).normal(size=inputs.shape))
        rise = (value_at(plain, objective, inputs + nudge) - value_at(plain, objective, inputs - nudge)) / 2
        assert (gradient * nudge.numpy()).sum() == pytest.approx(rise.item(), rel=0.02)
    ((_, sizes),) = model.input_gradients([objective], keep=lambda g, e: np.linalg.norm(g * e, axis=1))
    np.testing.assert_allclose(sizes, np.linalg.norm(gradient * inputs.numpy(), axis=1), rtol=1e-4)
    assert (sizes > 0).tolist() == [True] * 4 + [False]


def test_the_lowest_token_is_never_special_or_padding(tmp_path, monkeypatch):
    model = serve(save_tiny_model(tmp_path, vocab_size=40))["policy"]
    monkeypatch.setitem(CHUNK_ELEMENTS, "cpu", 300)
    check_lowest(model, load_plain(tmp_path))


@pytest.mark.parametrize("parametrisation", [LORA, FULL], ids=["lora", "full"])
def test_a_model_in_training_keeps_its_weights_and_their_gradients(parametrisation, tmp_path):
    """Wide enough for sampling to fuse its layers and fold its adapter in."""
    service = serve(folder := save_wide_model(tmp_path / "wide"), activation_checkpointing=True)
    trainer, policy = service.trainer(parametrisation, seed=0, lr=1e-3), service["policy"]
    trainer.train_step(with_advantages(sample(policy)), [Clipped()], Sampling(), Meter(), 1e-3, None)
    trainer.export(out := tmp_path / "out")
    plain = PeftModel.from_pretrained(load_plain(folder), out) if parametrisation is LORA else load_plain(out)
    before = [tensor.clone() for tensor in trainer.model.parameters()]
    check_gradients(policy, plain)
    check_soft_sampling(policy, plain)
    check_gradients(service["reference"], load_plain(folder))
    assert all(torch.equal(a, b) and b.grad is None for a, b in zip(before, trainer.model.parameters(), strict=True))


def test_a_model_that_looks_each_token_up_for_every_layer_too(tmp_path, monkeypatch):
    per_layer = {"vocab_size_per_layer_input": len(VOCABULARY), "hidden_size_per_layer_input": 4}
    monkeypatch.setitem(FALLING_BACK, "gemma4_text", GROUPED | per_layer)
    model, sampling = serve(save_tiny_model(tmp_path, "gemma4_text"))["policy"], Sampling(max_new_tokens=4)
    steerings = Steering(), Steering(soft=Soft.of(3, CONTEXT[3:])), Steering(soft=mixture(0))
    hard, same, other = model.generate([Request(PROBLEM, CONTEXT, 0, each) for each in steerings], sampling)
    assert same.logprobs == pytest.approx(hard.logprobs, abs=1e-4) and abs(other.logprobs[0] - hard.logprobs[0]) > 0.01


def test_bfloat16_comes_close(tiny):
    model = serve(tiny(), dtype="bfloat16")["policy"]
    check_gradients(model, load_plain(tiny()), 0.2)
    check_soft_sampling(model, load_plain(tiny()), 0.2)


def test_one_calls_soft_places_are_not_remembered_for_anothers(tiny):
    model, sampling = serve(tiny())["policy"], Sampling(max_new_tokens=4)
    first, second = (Request(PROBLEM, CONTEXT, 0, Steering(soft=mixture(seed))) for seed in range(2))
    (fresh,) = model.generate([second], sampling)
    with model.remembering():
        model.generate([first], sampling)
        np.testing.assert_allclose(model.generate([second], sampling)[0].logprobs, fresh.logprobs, atol=1e-5)
    with pytest.raises(ValueError, match="do not lie in"):
        model.generate([replace(first, context=CONTEXT[:4])], sampling)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llava", "qwen2_5_vl"])
def test_soft_places_may_follow_an_image(kind, tmp_path):
    """All the weight is on other tokens than the context's, so the result must be that of those tokens."""
    model, problem = serve(tiny_vision.save_vision_model(tmp_path, kind))["policy"], tiny_vision.PROBLEMS[0]
    prompt = model.encode([{"role": "user", "content": problem.text, "images": problem.images}])
    soft, sampling = Soft.of(len(prompt), (7, 8)), Sampling(max_new_tokens=5)
    (hard,) = model.generate([Request(problem, (*prompt, 7, 8), 0)], sampling)
    (softened,) = model.generate([Request(problem, (*prompt, 5, 5), 0, Steering(soft=soft))], sampling)
    np.testing.assert_allclose(softened.logprobs, hard.logprobs, atol=1e-4)
    responses = [(tuple(hard.tokens.tolist()), np.ones(len(hard)))]
    ((value, gradient),) = model.input_gradients([Objective(problem, (*prompt, 5, 5), responses, soft)])
    assert min(prompt) < 0 and value == pytest.approx(hard.logprobs.sum(), abs=1e-3) and gradient.all()
