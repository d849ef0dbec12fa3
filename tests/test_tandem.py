"""Tandem RL: who writes which token, what is learned from it, and its four measures."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import (
    END_OF_TURN,
    EOS,
    FULL,
    POOL,
    PROBLEM,
    StartsLow,
    bare_step,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    save_tiny_model,
    serve,
    weights,
)
from test_episodes import HOT, Counting, tokens_through
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, Author, Rollout, flatten
from rlvrlab.methods.baselines.dapo import Overlong
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.methods.exploration.tandem import DrawEachWord, Tandem
from rlvrlab.methods.exploration.tandem_measures import Alternate, Drift, Handoff, Legibility, Solo
from rlvrlab.methods.exploration.tandem_writing import token_texts
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

SPACE = 14


@pytest.fixture(scope="module")
def junior(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("junior"), seed=1)


@pytest.fixture
def step(tiny, junior):
    service, sampling = serve(tiny(), roles={"reference": junior}), Sampling(max_new_tokens=24, temperature=HOT)
    return bare_step(models=service, sampling=sampling, rewards=[StartsLow()])


def authors_of(rota, texts):
    seniors = []
    for text in texts:
        seniors.append(rota.is_seniors_turn)
        rota.read(text)
    return seniors


@pytest.mark.parametrize("rank", [0, 2])
def test_a_senior_that_always_writes_is_grpo(tiny, rank):
    methods = ({"tandem_rl": {"senior_share": 1}}, "grpo")
    ours, theirs = (make_run(tiny(), [method], lora_rank=rank, minibatches=2) for method in methods)
    for _ in range(3):
        ours.advance(), theirs.advance()
    assert ours.samples == theirs.samples and torch.equal(weights(ours), weights(theirs))


def test_a_senior_that_never_writes_has_no_gradient(tiny):
    run = make_run(tiny(), [{"tandem_rl": {"senior_share": 0}}])
    before, metrics = weights(run), [run.advance() for _ in range(2)][-1]
    assert metrics["grad_norm"] == metrics["tandem/senior_share"] == 0 and metrics["tied_share"] < 1
    assert np.isfinite(list(metrics.values())).all() and torch.equal(before, weights(run))


def test_the_masked_gradient_is_that_of_the_teams_reward(tmp_path):
    """Three tokens from two, with an author drawn for each: 8 responses, and 8 ways to share one out."""
    share, context, folders = 0.3, (0, 5), [save_tiny_model(tmp_path / str(seed), seed=seed) for seed in (0, 1)]
    trainer = serve(folders[0]).trainer(FULL, seed=0, lr=0.0)
    senior, partner = map(load_plain, folders)
    team_reward, batch = 0, []
    # Any other token earns nothing, so those responses add nothing to either side.
    for tokens, reward in zip(product((6, 7), repeat=3), np.random.default_rng(0).random(8) * 1e4, strict=True):
        rollout = Rollout.single_turn(PROBLEM, context, tokens, np.zeros(3))
        ours, theirs = plain_logprobs(senior, rollout).exp(), plain_logprobs(partner, rollout).exp().detach()
        team_reward += reward * (share * ours + (1 - share) * theirs).prod()
        for is_seniors in product((True, False), repeat=3):
            chance = np.where(is_seniors, share * ours.detach(), (1 - share) * theirs).prod()
            authors, weighted = np.where(is_seniors, Author.POLICY, Author.OTHER_MODEL), np.full(3, chance * reward)
            batch.append(replace(rollout, authors=authors, channels={ADVANTAGE: weighted}))
    exact = torch.cat([each.flatten() for each in torch.autograd.grad(team_reward, list(senior.parameters()))])
    loss = Clipped(average="sum")
    expected = -gradient(trainer, [batch], [loss]) * loss.denominator([batch], None)
    assert exact.norm() > 0.1 and (expected - exact).norm() < 1e-4 * exact.norm()


@pytest.mark.parametrize("rank", [0, 2])
def test_the_junior_stays_as_it_started(tiny, rank):
    run, plain = make_run(tiny(), [{"tandem_rl": {"max_word_tokens": 2}}], lora_rank=rank), load_plain(tiny())
    before = weights(run)
    for _ in range(3):
        run.advance()
    assert not torch.equal(before, weights(run))
    held = {name.replace(".base_layer", ""): w for name, w in run.service["reference"].net.state_dict().items()}
    assert all(torch.equal(held[name], weight) for name, weight in plain.state_dict().items())
    rollouts = flatten(Tandem(max_word_tokens=2).explore(POOL, run._step(4)))
    gaps = np.concatenate([r.logprobs - plain_logprobs(plain, r).detach().numpy() for r in rollouts])
    is_seniors = np.concatenate([rollout.trainable for rollout in rollouts])
    assert np.abs(gaps[~is_seniors]).max() < 1e-4 < 0.01 < np.abs(gaps[is_seniors]).max()


@pytest.mark.parametrize("environment", [None, Counting()])
def test_each_token_has_its_authors_log_probability_under_the_joint_text(tiny, junior, step, environment):
    step = replace(step, environment=environment or step.environment)
    rollouts = flatten(Tandem(max_word_tokens=3).explore(POOL[:3], step))
    for author, folder in ((Author.POLICY, tiny()), (Author.OTHER_MODEL, junior)):
        plain = load_plain(folder)
        for rollout in rollouts:
            own = rollout.authors == author
            expected = plain_logprobs(plain, rollout, HOT).detach().numpy()
            np.testing.assert_allclose(rollout.logprobs[own], expected[own], atol=1e-4)
    ledger, metrics = step.models.ledger, step.meter.values()
    assert ledger["policy/generated"] == sum(rollout.trainable.sum() for rollout in rollouts)
    assert ledger["policy/generated"] + ledger["reference/generated"] == sum(rollout.written for rollout in rollouts)
    assert metrics["tandem/handoffs"] > 1 and 0.3 < metrics["tandem/senior_share"] < 0.7


def test_authors_change_only_at_word_boundaries_and_no_model_reads_a_token_twice(step):
    counts = [tokens_through(step.models[role].net) for role in ("policy", "reference")]
    rollouts, reasons = flatten(Tandem(max_word_tokens=5).explore(POOL * 2, step)), set()
    for rollout in rollouts:
        since = 0
        for token, changes in zip(rollout.tokens, np.diff(rollout.authors), strict=False):
            since = 0 if token == SPACE else (since + 1) % 5
            assert not (changes and since)
            reasons |= {token == SPACE} if changes else set()
    assert reasons == {True, False}
    assert max(map(sum, counts)) <= sum(map(len, rollouts)) + sum(len(r.context) for r in rollouts[::4])


def test_a_junior_stops_at_the_tokens_that_end_the_seniors_turn(tiny, tmp_path, step):
    (save_tiny_model(tmp_path) / "generation_config.json").unlink()
    step = replace(step, models=serve(tiny(), roles={"reference": tmp_path}))
    rollouts = flatten(Tandem(senior_share=0).explore(POOL, step))
    assert any(r.tokens[-1] == END_OF_TURN for r in rollouts)
    assert all(END_OF_TURN not in r.tokens[:-1] for r in rollouts)


def test_the_senior_writes_its_share_of_the_words():
    seniors = authors_of(DrawEachWord(0.8, 32, np.random.default_rng(0)), ["a", "b", " c"] * 2000)
    words = np.reshape(seniors, (-1, 3))
    assert (words == words[:, :1]).all() and words.mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("kind", ["ByteLevel", "Metaspace"])
def test_word_starts_are_found_however_the_tokenizer_marks_them(tmp_path, kind):
    text, backend = "a cat\nsat on a mat", Tokenizer(models.BPE())
    options = {"add_prefix_space": False} if kind == "ByteLevel" else {}
    backend.pre_tokenizer, backend.decoder = getattr(pre_tokenizers, kind)(**options), getattr(decoders, kind)()
    backend.train_from_iterator([text], trainers.BpeTrainer(vocab_size=16, special_tokens=["<s>", "</s>"]))
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(save_tiny_model(tmp_path))
    model = serve(tmp_path)["policy"]
    texts = list(map(token_texts(model), model.encode_text(text)))
    assert "".join(texts).lstrip() == text and sum(each.startswith(" ") for each in texts[1:]) == 4
    assert token_texts(model)(EOS) == ""


def test_a_length_penalty_counts_the_juniors_tokens_too():
    rollout = Rollout.single_turn(PROBLEM, (0,), [6] * 10, np.zeros(10))
    rollout.authors[5:] = Author.OTHER_MODEL
    assert Overlong().grade([[rollout]], bare_step())[0].score == -1


def test_handoffs_alternate_at_blank_lines():
    texts = ["a", "\n", "b", ".\n\n", "\n\n", "c", "\n", "\n", "d"]
    assert authors_of(Alternate("\n\n"), texts) == [True] * 4 + [False] * 4 + [True]


def test_handing_off_to_a_copy_scores_as_solo_and_to_another_model_does_not(tiny, step):
    class OddLength(StartsLow):
        def grade(self, batch, context):
            return super().grade([[replace(r, text="19"[len(r) % 2]) for r in flatten(batch)]], context)

    step = replace(step, rewards=[OddLength()])
    grade(batch := sample_groups(POOL, 8, step), step.rewards, step)
    solo = Solo().measure(batch, step)
    for row, group in zip(solo, batch, strict=True):
        right = [len(rollout) % 2 == 0 for rollout in group]
        assert row == {"solo/pass_at_1": np.mean(right), "solo/pass_at_8": any(right)}
    for service, is_copy in ((serve(tiny()), True), (step.models, False)):
        rows = Handoff(separator="=").measure(batch, replace(step, models=service))
        assert ([row["handoff/pass_at_1"] for row in rows] == [row["solo/pass_at_1"] for row in solo]) == is_copy
        assert sum(row["handoff/handoffs"] for row in rows) > 0


def test_drift_and_legibility_against_plain_transformers(tiny, junior, step):
    (group,), plain = sample_groups(POOL[:1], 64, step), [load_plain(tiny()), load_plain(junior)]
    kl, surprise = [], []
    for rollout in group:
        ids, start = torch.tensor([[*rollout.context, *rollout.tokens[:-1]]]), len(rollout.context) - 1
        ours, theirs = ((model(ids).logits[0, start:].detach() / HOT).log_softmax(-1) for model in plain)
        kl += (ours.exp() * (ours - theirs)).sum(-1).tolist()
        surprise += (-theirs[range(len(rollout)), rollout.tokens]).tolist()
    assert Drift().measure([group], step) == [{"drift": pytest.approx(np.mean(kl), rel=1e-4)}]
    assert Drift(top_k=4).measure([group], step) == [{"drift": pytest.approx(np.mean(kl), rel=0.3)}]
    assert Legibility().measure([group], step) == [{"legibility": pytest.approx(np.mean(surprise), rel=1e-4)}]


@pytest.mark.parametrize(("role", "fix"), [("small", "roles: {small: MODEL}"), ("policy", "Name reference")])
def test_a_junior_that_is_no_frozen_role_is_refused(role, fix):
    with pytest.raises(UserError, match=fix):
        recipe_for([{"tandem_rl": {"junior": role}}], TrainOptions())
    assert recipe_for([{"tandem_rl": {"junior": "small"}}], TrainOptions(), roles=["small"]).all(Tandem)
