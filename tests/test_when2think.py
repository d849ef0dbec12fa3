"""When2Think's reward, its forced modes, and where its statistics come from."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PROBLEM,
    VOCABULARY,
    bare_step,
    edit_params,
    gradient,
    load_plain,
    rewarded,
    run_stages,
    save_tiny_model,
    serve,
    trainer_for,
)
from transformers import AutoTokenizer

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Prompting, Sampling
from rlvrlab.core.records import ADVANTAGE, STEERED, flatten
from rlvrlab.core.service import Request, Steering
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.methods.reference.think_modes import ForcedModes, WeighModeToken
from rlvrlab.methods.reference.when2think import DifficultyControl, controlled
from rlvrlab.pipeline import plan
from rlvrlab.stages.pin import pin
from rlvrlab.stages.scratch import run_key

TAGS = ["<think>", "</think>", "\n", "\n\n"]
OPEN, CLOSE, LINE, BLANK = range(len(VOCABULARY), len(VOCABULARY) + 4)
TURNS = "{% for m in messages %}{{ m.content }}<end>{% endfor %}a:"
# How each family's template ends a prompt.
QWEN3 = TURNS + "{% if enable_thinking is defined and not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
R1 = TURNS + "{{ '<think>\n' }}"


def thinker(folder, template):
    save_tiny_model(folder, "qwen3", VOCABULARY + TAGS)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<think>", "</think>", "\n\n"])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def explore(models, size, limit):
    step = replace(bare_step(models=models, sampling=Sampling(max_new_tokens=limit)), group_size=size)
    return ForcedModes(required=True).explore([PROBLEM], step)


def test_the_worked_reward_and_no_length_pressure_on_unsolved_problems():
    assert controlled(1, True, 100, 1.0, 100, 0.5) == pytest.approx(0.184, abs=1e-3)
    assert controlled(1, True, 5, 0.0, 100, 0.5) == controlled(1, True, 5000, 0.0, 100, 0.5) == 1


@given(st.floats(0, 1), st.integers(1, 10**5), st.integers(1, 10**5), st.floats(1, 10**5))
def test_within_a_prompt_correct_beats_wrong(accuracy, right_length, wrong_length, usual):
    assert controlled(1, True, right_length, accuracy, usual, 0.5) > controlled(
        0, False, wrong_length, accuracy, usual, 0.5
    )


def test_rewards_are_standardised_over_the_batch_so_a_tied_group_still_teaches():
    batch = [rewarded(1, 1), rewarded(0, 0, None)]
    DifficultyControl(delta=0.5).apply(batch, bare_step(tables={"reference": {"p": {"accuracy": 0.5, "tokens": 3}}}))
    found = [rollout.channels.get(ADVANTAGE, [None])[0] for rollout in flatten(batch)]
    assert found[:4] == pytest.approx([1, 1, -1, -1], abs=1e-4) and found[4] is None


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_steered_request_draws_from_the_rest_of_the_distribution(tiny, kind):
    chances = load_plain(tiny(kind))(torch.tensor([[0, 5, 6, 7]])).logits[0, -1].softmax(0).detach().numpy()
    likeliest = int(chances.argmax())
    requests = [Request(PROBLEM, (0, 5, 6), seed, Steering((7,), likeliest)) for seed in range(1500)]
    rollouts = serve(tiny(kind))["policy"].generate(requests, Sampling(max_new_tokens=2))
    expected = np.where(np.arange(len(chances)) == likeliest, 0, chances) / (1 - chances[likeliest])
    counts = np.bincount([rollout.tokens[1] for rollout in rollouts], minlength=len(chances))
    assert {rollout.tokens[0] for rollout in rollouts} == {7} and counts[likeliest] == 0
    assert counts / 1500 == pytest.approx(expected, abs=0.04)
    assert np.exp(rollouts[0].channels[STEERED][1]) == pytest.approx(1 - chances[likeliest], abs=1e-4)


@pytest.mark.parametrize(("template", "empty", "place"), [(QWEN3, [OPEN, BLANK, CLOSE], 1), (R1, [CLOSE], 0)])
def test_half_of_the_responses_skip_thinking_in_each_familys_own_way(tmp_path, template, empty, place):
    (group,) = explore(serve(thinker(tmp_path, template)), size=200, limit=5)
    modes = Counter(rollout.tokens[place] == empty[place] for rollout in group)
    assert 80 < modes[True] < 120
    for rollout in group:
        forced = len(empty) if rollout.tokens[place] == empty[place] else place
        assert rollout.tokens[:forced].tolist() == empty[:forced]
        assert rollout.trainable.tolist() == [at == place or at >= forced for at in range(len(rollout))]


def test_a_template_that_has_already_closed_the_block_or_a_model_without_tags_is_refused(tmp_path, tiny):
    with pytest.raises(UserError, match="enable_thinking: true"):
        explore(serve(thinker(tmp_path, QWEN3), Prompting(chat_options={"enable_thinking": False})), 2, 5)
    with pytest.raises(UserError, match="hybrid: false"):
        explore(serve(tiny()), 2, 5)


def test_by_enumeration_the_weighted_mode_gradient_is_the_on_policy_one(tmp_path):
    """Responses of one token, each with a fixed advantage. The expectation runs over all that forcing can give."""
    folder = thinker(tmp_path, R1)
    trainer, plain = trainer_for(folder), load_plain(folder)
    advantages = np.random.default_rng(0).normal(size=len(VOCABULARY) + 4)
    (drawn,) = explore({"policy": trainer.policy}, size=6000, limit=1)
    outcomes = {int(rollout.tokens[0]): rollout for rollout in drawn}
    assert len(outcomes) == len(advantages)

    chances = plain(torch.tensor([drawn[0].context])).logits[0, -1].softmax(0)
    (-chances @ torch.tensor(advantages, dtype=torch.float32)).backward()
    on_policy = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])

    for token, rollout in outcomes.items():
        chance = 0.5 if token == CLOSE else 0.5 * (chances[token] / (1 - chances[CLOSE])).item()
        rollout.channels[ADVANTAGE] = np.array([chance * len(outcomes) * advantages[token]], np.float32)
    batch = WeighModeToken().apply([list(outcomes.values())], None)
    assert torch.allclose(gradient(trainer, batch, [Clipped()]), on_policy, atol=1e-5)


def test_training_makes_no_reference_pass_and_statistics_follow_model_template_and_limit(here):
    edit_params(here, arms={"w": {"methods": ["when2think"]}}, train__kl_every=1)
    run_stages("prepare", "pin", "check", "profile", "reference", "train")
    ledger = json.loads((here / "models/w/0/run.json").read_text())["ledger"]
    assert ledger["profile/policy/generated"] == 25 * 16 and not any("reference/" in key for key in ledger)

    def profile_key():
        plan.refresh_dvc_file(plan.jobs())
        plan.plan()
        return run_key(plan.Job.read("profile-base-train-rollouts-" + name))

    name = next(here.glob("data/profiles/*")).name.rpartition("-")[2]
    keys = [profile_key()]
    for change in ({"train__lr": 0.5}, {"train__max_new_tokens": 2}, {"prompt__chat_options": {"primed": True}}):
        edit_params(here, **change)
        keys.append(profile_key())
    save_tiny_model(here / "tiny", seed=1)
    pin(plan.Job.read("pin-base"))
    keys.append(profile_key())
    assert keys[0] == keys[1] and len(set(keys)) == 4
