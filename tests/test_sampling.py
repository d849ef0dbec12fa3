import json

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support import (
    BOS,
    END_OF_TURN,
    EOS,
    POOL,
    PROBLEM,
    VOCABULARY,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    sample,
    save_tiny_model,
    serve,
    trainer_for,
    with_advantages,
)

from rlvrlab.core.errors import UserError
from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Prompting, Sampling
from rlvrlab.core.records import ADVANTAGE, OLD_LOGPROB, Problem, Rollout, Stop, flatten
from rlvrlab.engines.logits import Draft, extend
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.pipeline.recipes import environment_for


def tokens(batch):
    return [rollout.tokens.tolist() for rollout in flatten(batch)]


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_samples_follow_the_models_distribution(tiny, kind):
    (group,) = sample(serve(tiny(kind))["policy"], [(0, 5)], size=3000, max_new_tokens=1, temperature=2.0)
    expected = (load_plain(tiny(kind))(torch.tensor([[0, 5]])).logits[0, -1].detach().double() / 2).softmax(-1)
    counts = np.bincount([rollout.tokens[0] for rollout in group], minlength=len(VOCABULARY))
    assert chisquare(counts, 3000 * expected.numpy()).pvalue > 0.001


@pytest.mark.parametrize(
    ("settings", "allowed"), [({"top_k": 2}, {1, 3}), ({"top_p": 0.85}, {0, 1, 3}), ({"temperature": 0}, {1})]
)
def test_truncated_and_greedy_sampling_pick_only_allowed_tokens(settings, allowed):
    drafts = [Draft([uniform]) for uniform in np.linspace(0, 1 - 1e-12, 200)]
    extend([drafts], torch.tensor([[0.15, 0.5, 0.05, 0.3, 0.0]]).log(), Sampling(**settings))
    assert {draft.tokens[0] for draft in drafts} == allowed


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_checkpoints_generation_defaults_change_nothing(tiny, kind, tmp_path):
    save_tiny_model(tmp_path, kind)
    file = tmp_path / "generation_config.json"
    defaults = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "temperature": 0.1, "suppress_tokens": [5]}
    file.write_text(json.dumps(json.loads(file.read_text()) | defaults))
    assert tokens(sample(serve(tmp_path)["policy"])) == tokens(sample(serve(tiny(kind))["policy"]))


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tiny, kind):
    together = tokens(sample(serve(tiny(kind))["policy"], size=8))
    assert together == tokens(sample(serve(tiny(kind), sample_batch_tokens=45)["policy"], size=8))
    assert together[:3] == tokens(sample(serve(tiny(kind))["policy"], size=3))[:3]


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_every_declared_stop_id_ends_a_rollout_as_finished(tiny, kind):
    rollouts = flatten(sample(serve(tiny(kind))["policy"], size=100, temperature=5.0, max_new_tokens=4))
    finished = [rollout for rollout in rollouts if rollout.stop is Stop.FINISHED]
    assert {rollout.tokens[-1] for rollout in finished} == {EOS, END_OF_TURN}
    assert any(len(rollout) == 4 for rollout in finished)  # a stop at the limit is no truncation
    for rollout in rollouts:
        assert not {EOS, END_OF_TURN} & set(rollout.tokens[:-1])
        assert rollout in finished or (len(rollout) == 4 and rollout.tokens[-1] not in (EOS, END_OF_TURN))


@pytest.mark.parametrize("ids", [[EOS], [VOCABULARY.index("1"), VOCABULARY.index("2")]], ids=["pad = EOS", "odd split"])
def test_the_sampled_ids_are_the_trained_ids(tiny, ids):
    trainer, plain = trainer_for(tiny()), load_plain(tiny())
    tokenizer = trainer.policy.chat.tokenizer
    assert tokenizer.pad_token_id == EOS and tokenizer.encode("12", add_special_tokens=False) == [len(VOCABULARY) - 1]
    rollout = Rollout.single_turn(PROBLEM, (0, 5), ids, [0] * len(ids), text=tokenizer.decode(ids))
    rollout.channels[ADVANTAGE] = np.ones(len(ids), np.float32)
    (-plain_logprobs(plain, rollout).mean()).backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])
    assert expected.norm() > 0.1
    torch.testing.assert_close(gradient(trainer, [[rollout]], [Clipped()]), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])  # GPT-2 has dropout
@pytest.mark.parametrize("temperature", [0.3, 1.0, 1.7])
def test_before_any_update_every_ratio_is_one(tiny, kind, temperature):
    trainer, meter = trainer_for(tiny(kind)), Meter()
    batch = with_advantages(sample(trainer.policy, temperature=temperature))
    for rollout in flatten(batch):
        rollout.channels[OLD_LOGPROB] = rollout.logprobs
    gradient(trainer, batch, [Clipped(clip_low=1e-4, clip_high=1e-4)], meter, temperature=temperature)
    assert meter.values()["clip_share"] == 0 and meter.values()["sampler_gap"] < 1e-5


def test_the_gap_between_sampler_and_trainer_is_logged_unclipped(tiny):
    trainer, meter = trainer_for(tiny()), Meter()
    batch = with_advantages(sample(trainer.policy))
    for rollout in flatten(batch):
        rollout.logprobs -= 3
    gradient(trainer, batch, [Clipped()], meter)
    assert meter.values()["sampler_gap"] == pytest.approx(3, abs=1e-4)


def test_streams_differ_by_seed_step_problem_sample_and_repeat_and_a_rerun_repeats_them(tiny):
    def responses(seed):
        twins = [Problem(id, "1+1=") for id in "ab"]
        run = make_run(tiny(), seed=seed, pool=twins, max_new_tokens=12, temperature=9.0)
        drawn = [tokens(run.loop.collect(run._step(number), 4)) for number in (1, 2)]
        return [tuple(response) for step in drawn for response in step if len(response) > 4]

    first, second = responses(0), responses(1)
    assert len(set(first + second)) == len(first + second) > 30
    assert responses(0) == first


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({}, "<s>u:0+0=<end>a:"),
        ({"system": "b", "template": "a{prompt}{b}"}, "<s>?:b<end>u:a0+0=?b?<end>a:"),
        ({"chat_options": {"primed": True}}, "<s>u:0+0=<end>a:="),
        ({"chat_template": "{{ messages[0].content }}b"}, "0+0=b"),
        ({"chat": False}, "<s>0+0="),
        ({"chat": False, "template": "<s>{prompt}"}, "<s>0+0="),
    ],
)
def test_prompt_options_shape_the_prompt_with_at_most_one_bos(tiny, settings, text):
    prompting = Prompting(**settings)
    model = serve(tiny(), prompting)["policy"]
    ids = model.encode(environment_for(None, prompting).opening(POOL[0]))
    assert "".join(VOCABULARY[id] for id in ids) == text and ids.count(BOS) <= 1


def test_a_teacher_with_another_vocabulary_cannot_score(tiny, tmp_path):
    other = save_tiny_model(tmp_path, vocabulary=[*VOCABULARY[:4], *reversed(VOCABULARY[4:])])
    service = serve(tiny(), roles={"teacher": other, "peer": tiny("mistral")})
    rollouts = flatten(sample(service["policy"]))
    assert len(service["peer"].score(rollouts)) == len(rollouts)
    with pytest.raises(UserError, match="another vocabulary"):
        service["teacher"].score(rollouts)
