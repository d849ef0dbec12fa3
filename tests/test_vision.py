"""Vision-language models, against plain transformers."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from support import (
    END_OF_TURN,
    FULL,
    LORA,
    edit_params,
    gradient,
    make_run,
    run_stages,
    serve,
    weights,
    with_advantages,
    write_jsonl,
)
from tiny_vision import FAMILIES, PLACEHOLDER, PROBLEMS, Plain, picture, save_vision_model

from rlvrlab.core.environment import Environment, Episode, Interactive
from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Prompting, Sampling
from rlvrlab.core.records import ADVANTAGE, Action, Author, Problem, flatten
from rlvrlab.core.seams import LossTerm
from rlvrlab.core.service import Request, Want
from rlvrlab.engines import vision_inputs
from rlvrlab.engines.merging import merge
from rlvrlab.engines.plain_rows import PlainRows
from rlvrlab.engines.shared_prefix import SharedPrefix
from rlvrlab.engines.source import resolve
from rlvrlab.engines.vision import encoder_parameters
from rlvrlab.methods.merging.average import Average
from rlvrlab.stages.preflight import preflight

BOTH_PATHS = ["idefics3", "qwen3_vl"]
SAMPLING = Sampling(max_new_tokens=5)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return cache(lambda kind="idefics3": save_vision_model(tmp_path_factory.mktemp(kind), kind))


class Weighted(LossTerm):
    def denominator(self, batch, sampling):
        return 1

    def values(self, rows):
        return rows.logprobs_T * rows.channel(ADVANTAGE)


def encode(model, problem):
    return model.encode(Environment().opening(problem))


def sample(model, problems=PROBLEMS, size=2, sampling=SAMPLING):
    requests = [Request(p, encode(model, p), 100 * i + n) for i, p in enumerate(problems) for n in range(size)]
    rollouts = model.generate(requests, sampling)
    return with_advantages([rollouts[start : start + size] for start in range(0, len(rollouts), size)])


def logprobs(model, batch):
    return np.concatenate([scores["logprobs"] for scores in model.score(flatten(batch))])


def expected(plain, batch):
    return torch.cat([plain.logprobs(rollout) for rollout in flatten(batch)]).detach().numpy()


def trained(folder, parametrisation, encoder=False, **runtime):
    service = serve(folder, **runtime)
    trainer = service.trainer(parametrisation, 0, encoder, lr=1e-2)
    batch = sample(trainer.policy)
    trainer.train_step(batch, [Weighted()], SAMPLING, Meter(), 1e-2, None)
    return service, trainer, batch


@pytest.mark.parametrize("kind", FAMILIES)
def test_prompts_samples_scores_and_gradients_are_plain_transformers(seeing, kind):
    trainer, plain = serve(seeing(kind)).trainer(FULL, 0, train_vision=True, lr=0.0), Plain(seeing(kind))
    batch = sample(policy := trainer.policy)
    assert isinstance(policy.paths.for_text, SharedPrefix)
    assert isinstance(policy.paths.for_images, SharedPrefix if kind in ("idefics3", "llava") else PlainRows)
    for problem in PROBLEMS:
        ids = [PLACEHOLDER if id < 0 else id for id in encode(policy, problem)]
        assert ids == plain.inputs(problem)["input_ids"][0].tolist()
    right = expected(plain, batch)
    assert np.concatenate([rollout.logprobs for rollout in flatten(batch)]) == pytest.approx(right, abs=1e-4)
    assert logprobs(policy, batch) == pytest.approx(right, abs=1e-4)
    assert logprobs(policy, batch[-1:]) == pytest.approx(expected(plain, batch[-1:]), abs=1e-4)  # text alone
    other_image = [[replace(batch[0][0], problem=PROBLEMS[1])]]
    assert expected(plain, other_image) != pytest.approx(batch[0][0].logprobs, abs=1e-2)

    ours = gradient(trainer, batch, [Weighted()])
    sum(plain.logprobs(r).sum() * r.channels[ADVANTAGE][0] for r in flatten(batch)).backward()
    theirs = torch.cat([(0 * p if p.grad is None else p.grad).flatten() for p in plain.model.parameters()])
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert any(parameter.grad.any() for parameter in encoder_parameters(policy.net))


@pytest.mark.parametrize("kind", BOTH_PATHS)
def test_a_frozen_encoder_sees_each_image_once_for_sampling_the_reference_and_training(seeing, kind):
    service = serve(seeing(kind), micro_batch_tokens=20, sample_batch_tokens=100)
    trainer, calls = service.trainer(LORA, 0, lr=1e-2), []
    net = trainer.policy.net
    net.get_encoder("image").register_forward_hook(lambda *_: calls.append(1))
    batch = sample(trainer.policy)
    before = logprobs(service["reference"], batch)
    trainer.train_step(batch, [Weighted()], SAMPLING, Meter(), 1e-2, None)
    assert logprobs(trainer.policy, batch) != pytest.approx(before, abs=1e-3)
    assert len(calls) == 3 == len({image for problem in PROBLEMS for image in problem.images})
    assert not any(parameter.requires_grad for parameter in encoder_parameters(net))


@pytest.mark.parametrize(
    "kind", ["llava", *(pytest.param(kind, marks=pytest.mark.slow) for kind in FAMILIES if kind != "llava")]
)
@pytest.mark.parametrize("parametrisation, encoder", [(FULL, False), (FULL, True), (LORA, True)])
def test_what_trained_is_what_is_exported_and_merged(seeing, kind, parametrisation, encoder, tmp_path):
    base = seeing(kind)
    service, trainer, batch = trained(base, parametrisation, encoder)
    before, after = np.concatenate([r.logprobs for r in flatten(batch)]), logprobs(trainer.policy, batch)
    assert after != pytest.approx(before, abs=1e-3)
    assert logprobs(service["reference"], batch) == pytest.approx(before, abs=1e-4)

    trainer.export(tmp_path / "arm")
    assert expected(Plain(tmp_path / "arm", parametrisation is LORA and base), batch) == pytest.approx(after, abs=1e-4)
    merge(Average(), resolve(base), [resolve(tmp_path / "arm")] * 2, tmp_path / "merged")
    merged = Plain(tmp_path / "merged")
    assert expected(merged, batch) == pytest.approx(after, abs=1e-4)
    encoders = (plain.model.get_encoder("image").parameters() for plain in (merged, Plain(base)))
    assert all(map(torch.equal, *encoders)) != encoder


def test_an_adapter_trains_on_and_a_stored_context_needs_only_its_problem(seeing, tmp_path, monkeypatch):
    _, first, batch = trained(seeing(), LORA)
    first.export(tmp_path)
    monkeypatch.setattr(vision_inputs, "_SEEN", vision_inputs.Recent(2**20))  # as in a fresh process
    service = serve(tmp_path)
    service.trainer(LORA, 0, lr=0.0)
    assert logprobs(service["policy"], batch) == pytest.approx(logprobs(first.policy, batch), abs=1e-4)


@pytest.mark.parametrize("kind", BOTH_PATHS)
def test_a_placeholder_is_never_sampled_even_if_the_model_wants_it(seeing, kind):
    policy = serve(seeing(kind))["policy"]
    head = policy.net.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([PLACEHOLDER]), 100.0))
    rollouts = flatten(sample(policy, sampling=Sampling(max_new_tokens=5, temperature=3.0)))
    for rollout, scores in zip(
        rollouts, policy.score(rollouts, want=Want(certainty=True), temperature=3.0), strict=True
    ):
        assert PLACEHOLDER not in rollout.tokens
        assert scores["logprobs"] == pytest.approx(rollout.logprobs, abs=1e-4)
        assert (scores["certainty"] >= 0).all() and (scores["certainty"] < 1).all()


@pytest.mark.parametrize("kind", ["idefics3", "gemma3"])
def test_text_that_spells_a_placeholder_stays_text(seeing, kind):
    policy = serve(seeing(kind))["policy"]
    messages = [*Environment().opening(PROBLEMS[0]), {"role": "user", "content": "<image><open>"}]
    context = policy.encode(messages)
    assert PLACEHOLDER not in context + policy.encode_text("<image>") and "<image>" in policy.decode(context)
    assert sum(id < 0 for id in context) == sum(id < 0 for id in encode(policy, PROBLEMS[0]))


class Shows(Episode):
    def step(self, action):
        return [{"role": "user", "content": "<image>1", "images": [picture(7)]}]


class Camera(Interactive):
    def reset(self, problem):
        return Shows()


@pytest.mark.parametrize("kind", BOTH_PATHS)
def test_an_observation_may_hold_an_image(seeing, kind):
    run = make_run(seeing(kind), pool=PROBLEMS, environment=Camera(max_turns=3), max_new_tokens=20, steps=1)
    head = run.service["policy"].net.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([END_OF_TURN]), 3.0))
    run.service["policy"].stop_ids |= {END_OF_TURN}
    batch = sample_groups(PROBLEMS, 2, run._step(1))
    assert any(rollout.tokens.min() < 0 for rollout in flatten(batch))
    for rollout, scores in zip(flatten(batch), run.service["policy"].score(flatten(batch)), strict=True):
        own = rollout.authors == Author.POLICY
        assert scores["logprobs"][own] == pytest.approx(rollout.logprobs[own], abs=1e-4)


@pytest.mark.parametrize("chat", [True, False])
def test_special_tokens_beside_an_observations_image_stay_text(seeing, chat):
    policy = serve(seeing("gemma3"), Prompting(chat=chat))["policy"]
    tokens = policy.turns.observe(Action("1"), [{"role": "user", "content": "<image></s>", "images": [picture(7)]}], ())
    assert sum(id < 0 for id in tokens) == 4
    assert "<??>" in policy.decode(tokens)  # the vocabulary has no slash and no s


@pytest.mark.parametrize("kind", BOTH_PATHS)
def test_heads_are_read_with_the_image(seeing, kind):
    policy, plain = serve(seeing(kind))["policy"], Plain(seeing(kind))
    rollout = sample(policy)[0][0]
    example = rollout.context, tuple(rollout.tokens.tolist())
    first, second = policy.heads.norms([encode(policy, problem) for problem in PROBLEMS[:2]])
    assert first.shape == (2, 4) and first != pytest.approx(second, abs=1e-3)
    assert policy.heads.loss([example]) == pytest.approx(-plain.logprobs(rollout).mean().item(), abs=1e-4)
    assert policy.heads.attribution([example]).all()
    paid = policy.heads.attention(rollout, np.ones((len(rollout), len(rollout.context) + len(rollout))))
    assert paid.sum(-1) == pytest.approx(len(rollout), abs=1e-3)
    assert policy.last_states([rollout]).shape == (1, 2, 32)


@pytest.mark.parametrize("kind", BOTH_PATHS)
def test_bfloat16_with_recomputed_activations(seeing, kind):
    _, trainer, batch = trained(seeing(kind), FULL, True, dtype="bfloat16", activation_checkpointing=True)
    sampled = np.concatenate([rollout.logprobs for rollout in flatten(batch)])
    assert np.abs(sampled - expected(Plain(seeing(kind)), batch)).mean() < 0.05
    assert np.abs(sampled - logprobs(trainer.policy, batch)).mean() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("methods, encoder", [(["iso"], False), (["grpo"], True)])
def test_a_run_resumes_exactly(seeing, methods, encoder, tmp_path):
    def run(steps, scratch):
        made = make_run(seeing(), methods, pool=PROBLEMS, steps=steps, lora_rank=0, vision_encoder=encoder)
        made.train(tmp_path / scratch)
        return weights(made)

    assert not torch.equal(run(1, "resumed"), whole := run(3, "whole"))
    assert torch.equal(run(3, "resumed"), whole)


def test_image_options_reach_the_processor_and_a_teacher_of_the_same_family(seeing, tmp_path):
    options, teacher = {"do_image_splitting": False}, shutil.copytree(seeing(), tmp_path / "teacher")
    service = serve(seeing(), Prompting(image_options=options), {"teacher": teacher})
    batch = sample(service["policy"], PROBLEMS[:1])
    assert len(batch[0][0].context) == Plain(seeing()).inputs(PROBLEMS[0], **options)["input_ids"].shape[1]
    assert logprobs(service["teacher"], batch) == pytest.approx(logprobs(service["policy"], batch), abs=1e-5)
    with pytest.raises(UserError, match=r"4 image tokens where .* needs 20"):
        logprobs(serve(seeing())["policy"], batch)


@pytest.mark.parametrize(
    "prompting, fault",
    [
        ({"image_options": {"do_image_spliting": False}}, "no option 'do_image_spliting'.*do_image_splitting"),
        ({"image_options": {"size": "big"}}, "refused image.*prompt.image_options"),
        ({"chat_template": "{{ messages[0].role }}"}, "has 1 images.*places for 0"),
    ],
)
def test_bad_prompting_is_refused(seeing, prompting, fault):
    with pytest.raises(UserError, match=fault):
        encode(serve(seeing(), Prompting(**prompting))["policy"], PROBLEMS[0])


def test_a_prompt_without_a_template_or_too_long(seeing):
    policy = serve(seeing(), Prompting(chat=False))["policy"]
    assert sum(id < 0 for id in encode(policy, PROBLEMS[0])) == 20
    with pytest.raises(UserError, match=r"past the 512-token context.*prompt.image_options"):
        sample(policy, [Problem("long", "<image>" * 20, images=(picture(0),) * 20)])


def test_the_least_recently_used_goes_first():
    recent = vision_inputs.Recent(2)
    for key in "abac":
        recent.get(key) or recent.put(key, key, 1)
    assert [recent.get(key) for key in "abc"] == ["a", None, "c"]


@pytest.mark.slow
def test_a_text_model_is_refused_and_a_vision_model_goes_through_the_stages(seeing, here):
    for name, seeds in (("train", range(8)), ("test", range(8, 12))):
        for seed in seeds:
            (here / f"data/raw/{seed}.png").write_bytes(picture(seed).content())
        rows = [{"question": "1+2=", "image": f"{seed}.png", "answer": str(seed % 3)} for seed in seeds]
        write_jsonl(here / f"data/raw/{name}.jsonl", rows)
    for attempt in (preflight, run_stages):
        with pytest.raises(UserError, match=r"reads only text. Name a vision-language model"):
            attempt()

    shutil.copytree(seeing(), here / "seeing")
    shutil.rmtree(here / "models/base")
    arms = {"first": {}, "second": {"init": "first"}, "other": {"methods": ["rloo"]}}
    edit_params(
        here, model="seeing", arms=arms, merges={"both": {"method": "sar_merging", "arms": ["second", "other"]}}
    )
    edit_params(here, train__group_size=16)
    preflight()
    run_stages()
    assert (here / "reports/summary.json").exists()
    assert Plain(here / "models/both/0").inputs(PROBLEMS[0])["pixel_values"].shape == (1, 5, 3, 8, 8)
