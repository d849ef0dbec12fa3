"""Pausing, turns, forks, and the keys and values that they reuse."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import POOL, bare_step, load_plain, make_run, plain_logprobs, save_tiny_model, serve, weights

from rlvrlab.core.environment import Episode, Interactive
from rlvrlab.core.episodes import advance, begin, finish, paused, sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Prompting, Sampling
from rlvrlab.core.records import Action, Author, Grade, Stop, flatten
from rlvrlab.core.service import Steering
from rlvrlab.methods.selection.rollouts import Rollouts, stored_group
from rlvrlab.verifiers.rewards import EpisodeGrade

HOT = 4.0  # so that every random model ends some turns
KINDS = ["llama", "gpt2", "gemma3_text", "lfm2", "mamba"]
# As thinking models' templates do, this one drops what was said in earlier turns.
REWRITING = (
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:"
    "{{ m.content if m.role == 'user' or loop.last else '' }}<end>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


class Tally(Episode):
    def __init__(self):
        self.heard = []

    def step(self, action):
        self.heard.append(action.text)
        return [{"role": "user", "content": f"{len(action.text)}+"}] if len(self.heard) < 3 else []

    def grade(self):
        return Grade(float(sum(map(len, self.heard))))


class Counting(Interactive):
    def reset(self, problem):
        return Tally()

    def demonstrate(self, problem):
        return [Action("1"), Action("22"), Action(problem.answer)]


def step_for(folder, limit=40, environment=None, prompting=None, **runtime):
    more = {"environment": environment} if environment else {}
    return bare_step(
        models=serve(folder, prompting, **runtime), sampling=Sampling(max_new_tokens=limit, temperature=HOT), **more
    )


def every_other_token(rollout):
    return Steering(pause=lambda tokens: len(tokens) == 2)


def tokens_through(net):
    counts = []
    net.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("budget", [None, 60])
def test_pausing_changes_no_token(tiny, kind, budget):
    step = step_for(tiny(kind), 9, sample_batch_tokens=budget)
    expected, rollouts = flatten(sample_groups(POOL[:2], 4, step)), flatten(begin(POOL[:2], 4, step))
    with step.models["policy"].remembering():
        while paused(rollouts):
            advance(rollouts, step, every_other_token)
    assert {Stop.FINISHED, Stop.TRUNCATED} == {rollout.stop for rollout in rollouts}
    for rollout, whole in zip(rollouts, expected, strict=True):
        assert (rollout.tokens.tolist(), rollout.text, rollout.stop) == (whole.tokens.tolist(), whole.text, whole.stop)
        np.testing.assert_allclose(rollout.logprobs, whole.logprobs, atol=1e-4)
        np.testing.assert_allclose(rollout.channels["entropy"], whole.channels["entropy"], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("template", [None, REWRITING])
def test_each_action_is_trained_under_the_context_that_it_was_sampled_in(tiny, kind, template):
    step = step_for(tiny(kind), environment=Counting(), prompting=Prompting(chat_template=template))
    rollouts, plain = flatten(sample_groups(POOL[:2], 3, step)), load_plain(tiny(kind))
    assert max(len(rollout.exchanges) for rollout in rollouts) == 3
    for rollout, scores in zip(rollouts, step.models["policy"].score(rollouts, temperature=HOT), strict=True):
        own = rollout.trainable
        np.testing.assert_allclose(rollout.logprobs[own], plain_logprobs(plain, rollout, HOT).detach()[own], atol=1e-4)
        np.testing.assert_allclose(rollout.logprobs[own], scores["logprobs"][own], atol=1e-4)
        assert own.sum() == rollout.written <= 40
        for turn, exchange in enumerate(rollout.exchanges):
            assert (rollout.authors[exchange.start : exchange.end] == Author.ENVIRONMENT).all()
            assert rollout.turns[exchange.end - 1] == turn
            if exchange.end > exchange.start:
                shown = step.models["policy"].chat.tokenizer.decode(rollout.tokens[exchange.start : exchange.end])
                assert shown == f"u:{len(exchange.action.text)}+<end>a:"


def test_episodes_advance_together_and_compute_no_token_twice(tiny):
    step = step_for(tiny(), environment=Counting())
    counts = tokens_through(step.models["policy"].net)
    rollouts = flatten(sample_groups(POOL[:3], 4, step))
    assert sum(counts) <= sum(map(len, rollouts)) + sum(len(r.context) for r in rollouts[::4])
    lengths = [np.bincount(r.turns[r.trainable], minlength=3) for r in rollouts]
    assert len(counts) == np.max(lengths, axis=0).sum()


def test_forks_share_their_past_and_nothing_else(tiny):
    step = step_for(tiny(), 60, Counting())
    (root,) = flatten(begin(POOL[:1], 1, step))
    advance([root], step)
    node = root.branch(0)
    forks = [node.branch(seed) for seed in range(3)]
    finish([root, *forks], step)
    assert len(node.episode.heard) == 1 and len({fork.transcript for fork in forks}) == 3
    for fork in forks:
        assert fork.parent is root and fork.tokens[: fork.fork].tolist() == root.tokens[: len(node)].tolist()
        assert not fork.trainable[: fork.fork].any() and fork.trainable[fork.fork]
        assert fork.episode.heard == [exchange.action.text for exchange in fork.exchanges]


def test_an_episode_stops_at_its_turns_its_tokens_or_the_models_context(tiny, tmp_path):
    def stops(folder, limit, **options):
        rollouts = flatten(sample_groups(POOL, 4, step_for(folder, limit, Counting(**options))))
        return {(rollout.stop, len(rollout.exchanges)) for rollout in rollouts}, rollouts

    assert (Stop.OUT_OF_TURNS, 2) in stops(tiny(), 40, max_turns=2)[0]
    assert all(rollout.written <= 3 for rollout in stops(tiny(), 3)[1])
    _, rollouts = stops(save_tiny_model(tmp_path, "gpt2", n_positions=24), 12)
    assert max(len(rollout.context) + len(rollout) for rollout in rollouts) == 24
    assert any(rollout.stop is Stop.TRUNCATED and rollout.written < 12 for rollout in rollouts)


def test_a_stored_episode_gets_the_grade_that_it_had_when_it_was_played(tiny):
    step = step_for(tiny(), environment=Counting())
    (played,), (row,) = sample_groups(POOL[:1], 4, step), Rollouts(samples=4).measure(POOL[:1], step)
    stored = stored_group(POOL[0], 4, replace(step, tables={"rollouts": {POOL[0].id: row}}))
    grade([played, stored], [EpisodeGrade()], step)
    assert [r.reward for r in stored] == [r.reward for r in played] and len({r.reward for r in played}) > 1
    assert [r.trainable.tolist() for r in stored] == [r.trainable.tolist() for r in played]


@pytest.mark.parametrize("method", ["grpo", "sft"])
def test_episodes_train_and_observations_have_no_weight(tiny, method):
    run = make_run(tiny(), [method], environment=Counting(), rewards=[EpisodeGrade()], max_new_tokens=30)
    before, metrics = weights(run), run.advance()
    assert not torch.equal(before, weights(run)) and metrics["episode/turns"] > 1
    assert metrics.get("sampler_gap", 0) < 1e-4
    assert metrics["tokens/policy/trained"] > 12 * metrics["length/response"] or method == "sft"


def test_a_partner_with_another_vocabulary_is_refused(tiny, tmp_path):
    other = save_tiny_model(tmp_path, vocabulary=["<s>", "</s>", "<end>", "?", "1", "2", "12"])
    step = bare_step(models=serve(tiny(), roles={"junior": other}))
    with pytest.raises(UserError, match="another vocabulary"):
        advance(flatten(begin(POOL[:1], 1, step)), step, role="junior")
