"""ACPO and its bins, against the formula written out on plain transformers."""

from dataclasses import replace
from statistics import pvariance
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import (
    bare_step,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    rewarded,
    sample,
    trainer_for,
    weights,
    with_advantages,
)
from test_losses import off_policy_batch, per_response, terms_of
from test_mixes import Talks

from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, CORRECTION_CAP, OLD_LOGPROB, Author, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm
from rlvrlab.methods.baselines.losses import BIN
from rlvrlab.methods.trust.acpo import AdaptiveClip
from rlvrlab.methods.trust.ratio_bins import RatioBins, bin_of

COLD = 0.3  # a temperature at which a random model's tokens fall in every bin


class NeedsAll(LossTerm):
    """Adds nothing, and keeps the trainer from skipping any row."""

    def denominator(self, batch, sampling):
        return 1

    def values(self, rows):
        return 0 * rows.logprobs_T


def stale_batch(trainer, plain):
    """Each rollout has its own staleness, so that a micro-batch's spread is not the whole update's."""
    rng, batch = np.random.default_rng(1), off_policy_batch(trainer)
    batch += with_advantages(sample(trainer.policy, size=8, seed=1, temperature=COLD))
    for rollout in flatten(batch):
        new = plain_logprobs(plain, rollout, COLD).detach().numpy()
        noise = rng.normal(0, rng.uniform(0.05, 0.5), len(rollout)) - 1.3 * (rng.random(len(rollout)) < 0.05)
        rollout.channels[OLD_LOGPROB] = (new + noise).astype(np.float32)
    return batch


def tokens_of(plain, batch):
    """(probability, ratio, advantage) for each trainable token of each response."""
    responses = []
    for r in flatten(batch):
        new, old = plain_logprobs(plain, r, COLD), torch.tensor(r.channels[OLD_LOGPROB])
        every = zip(new.exp().tolist(), (new - old).exp(), r.channels[ADVANTAGE].tolist(), strict=True)
        responses.append([token for token, is_own in zip(every, r.trainable, strict=True) if is_own])
    return responses


def in_bin(tokens, number):
    return [token for token in tokens if number / 5 <= token[0] < (number + 1) / 5 + (number == 4)]


def formula(responses, alpha):
    def loss(probability, ratio, advantage):
        alike = in_bin(flatten(responses), min(int(probability * 5), 4))
        width = min(0.2 + alpha * (pvariance([other.item() for _, other, _ in alike]) + 1e-8) ** 0.5, 3)
        value = -min(ratio * advantage, ratio.clamp(1 - width, 1 + width) * advantage)
        return value.clamp(max=-3 * advantage) if advantage < 0 else value

    return per_response([torch.stack([loss(*token) for token in tokens]) for tokens in responses])


def prepared_gradient(trainer, batch, terms):
    step = bare_step(models={"policy": trainer.policy}, sampling=Sampling(temperature=COLD))
    for term in terms:
        term.prepare(batch, step)
    return gradient(trainer, batch, terms, step.meter, temperature=COLD), step.meter.values()


@pytest.mark.parametrize("alpha", [0, 1, 3])
@pytest.mark.parametrize("micro_batch_tokens, more", [(1, []), (20, [NeedsAll()]), (1000, [])])
def test_the_gradient_is_the_formulas_for_any_split_with_or_without_skipping(tiny, alpha, micro_batch_tokens, more):
    """With alpha 0, the formula is dual-clip GRPO."""
    trainer, plain = trainer_for(tiny(), micro_batch_tokens=micro_batch_tokens), load_plain(tiny())
    batch = stale_batch(trainer, plain)
    responses = tokens_of(plain, batch)
    (loss := formula(responses, alpha)).backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])
    terms = terms_of({"acpo": {"alpha": alpha}}) + more
    ours, metrics = prepared_gradient(trainer, batch, terms)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)
    assert trainer.backward(batch, terms, Sampling(temperature=COLD), Meter()) == pytest.approx(loss.item(), abs=1e-4)
    assert metrics["clip_share"] and bool(metrics["acpo/spared_share"]) == bool(alpha)
    assert any(ratio > 3 and advantage < 0 for _, ratio, advantage in flatten(responses))


def binned(*responses):
    """Rows for responses of (probability, ratio) tokens, under a scripted policy. A ratio of None is an observation."""
    group, scores = [], {}
    for tokens in responses:
        (rollout,) = rewarded(1, length=len(tokens))
        scores[rollout] = np.log([probability for probability, _ in tokens], dtype=np.float32)
        rollout.channels[OLD_LOGPROB] = scores[rollout] - np.log([ratio or 50 for _, ratio in tokens], dtype=np.float32)
        rollout.channels[ADVANTAGE] = np.ones(len(tokens), np.float32)
        rollout.authors[[ratio is None for _, ratio in tokens]] = Author.ENVIRONMENT
        group.append(rollout)
    policy = SimpleNamespace(score=lambda rollouts, temperature: [{"logprobs": scores[r]} for r in rollouts])
    RatioBins().prepare([group], bare_step(models={"policy": policy}))
    return Rows(group, [0] * len(group), {"logprobs": torch.tensor(np.concatenate(list(scores.values())))}, Meter())


def test_a_bin_with_ratios_of_0_9_and_1_1_gets_a_range_of_a_half_whatever_is_around_it():
    rows = binned([(0.45, 0.9), (0.1, 9.0), (0.5, None)], [(0.55, 1.1), (0.15, 0.1), (1.0, 1.5)])
    ranges = AdaptiveClip().range_T(rows)[rows.mask_T]
    assert ranges.tolist() == pytest.approx([0.5, 3, 0.5, 3, 0.2003], abs=1e-5)


def test_the_bins_are_equally_wide_and_the_last_includes_one():
    assert bin_of(np.array([0, 0.199, 0.2, 0.399, 0.4, 0.61, 0.799, 0.8, 1])).tolist() == [1, 1, 2, 2, 3, 4, 4, 5, 5]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_on_policy_update_is_grpos_and_costs_no_more(tiny, tmp_path, capsys, dtype):
    runs = [make_run(tiny(), [name], runtime={"dtype": dtype}, steps=2, temperature=0.7) for name in ("grpo", "acpo")]
    for number, run in enumerate(runs):
        run.train(tmp_path / str(number))
    assert runs[0].history[1]["grad_norm"] and runs[0].service.ledger == runs[1].service.ledger
    torch.testing.assert_close(*map(weights, runs))
    assert capsys.readouterr().err.count("With one update a batch every ratio is 1") == 1


@pytest.mark.parametrize("kind", ["own", "foreign", "guided"])
def test_a_skipped_row_is_measured_against_the_weights_that_sampled_it(tiny, kind):
    """The last two have log-probabilities that are not the trainer's: another engine's, or under a hint."""
    run, seen = make_run(tiny(), ["acpo"], epochs=2, lora_rank=0, lr=1e-3), []
    explore = run.loop.collect

    def collect(step, count):
        batch = explore(step, count)
        for place, rollout in enumerate(flatten(batch)):
            rollout.reward = float(place % 2 and place > 4)  # the first group ties
            rollout.logprobs = rollout.logprobs - (kind != "own")
            rollout.channels |= {CORRECTION_CAP: np.ones(len(rollout), np.float32)} if kind == "foreign" else {}
            rollout.sampling_context += (5,) * (kind == "guided")
        seen.extend(flatten(batch))
        return batch

    def keep_weights(*arguments):
        """The first update's are those under which the second is measured."""
        step(*arguments)
        if arguments[-1]:
            moved.load_state_dict(run.trainer.model.state_dict())

    moved, step = load_plain(tiny()), run.trainer.train_step
    run.loop.collect, run.trainer.train_step = collect, keep_weights
    metrics, start = run.advance(), load_plain(tiny())
    new, old = (torch.cat([plain_logprobs(model, r) for r in seen]).detach() for model in (moved, start))
    spread = (new - old).exp()[new.exp() < 0.2].std(correction=0).item()
    assert spread > 0.01 and metrics["ratio_bins/spread_1"] == pytest.approx((0 + spread) / 2, rel=1e-3)
    assert run.service.ledger["policy/trained"] == 2 * sum(map(len, seen[4:]))


def test_an_unscorable_rollout_is_in_no_bin(tiny):
    trainer = trainer_for(tiny())
    batch = stale_batch(trainer, load_plain(tiny()))
    expected, _ = prepared_gradient(trainer, batch, terms_of("acpo"))
    batch[0].append(replace(batch[0][0], channels={OLD_LOGPROB: batch[0][0].logprobs - 9}))
    torch.testing.assert_close(prepared_gradient(trainer, batch, terms_of("acpo"))[0], expected)
    assert not prepared_gradient(trainer, [batch[0][-1:]], terms_of("acpo"))[0].any()
    assert BIN not in batch[0][-1].channels


CLIPS = {
    "dapo": ({}, lambda ratio, advantage: ratio > 1.28 if advantage > 0 else ratio < 0.8),
    "cispo": ({"clip_high": 0.1}, lambda ratio, advantage: ratio > 1.1),
}


@pytest.mark.parametrize("method", CLIPS)
def test_the_bins_are_logged_beside_another_loss_and_leave_its_gradient(tiny, method):
    trainer, plain = trainer_for(tiny(), micro_batch_tokens=20), load_plain(tiny())
    batch, (options, clips) = stale_batch(trainer, plain), CLIPS[method]
    alone, _ = prepared_gradient(trainer, batch, terms_of({method: options}))
    watched, metrics = prepared_gradient(trainer, batch, [RatioBins(), *terms_of({method: options})])
    assert torch.equal(watched, alone)
    tokens, expected = [(p, ratio.item(), a) for p, ratio, a in flatten(tokens_of(plain, batch))], {}
    for number, own in ((number, in_bin(tokens, number - 1)) for number in range(1, 6)):
        expected[f"ratio_bins/spread_{number}"] = pvariance([ratio for _, ratio, _ in own]) ** 0.5
        expected[f"ratio_bins/pull_{number}"] = np.mean([abs(ratio * a) * (1 - p) for p, ratio, a in own])
        expected[f"ratio_bins/clip_share_{number}"] = np.mean([clips(ratio, a) for _, ratio, a in own if a])
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_replay_gives_it_ratios_with_one_update_and_only_old_rollouts_are_scored(tiny, tmp_path, capsys):
    run = make_run(tiny(), ["acpo", "ratio_bins", "rollout_replay"], lr=0.03, kl_every=0, environment=Talks())
    policy, ages = run.service["policy"], []
    score = policy.score
    policy.score = lambda rollouts, **options: ages.extend(r.age for r in rollouts) or score(rollouts, **options)
    run.train(tmp_path)
    assert min(ages) > 0 and len(ages) == sum(metrics.get("rollout_replay/replayed", 0) for metrics in run.history)
    assert run.history[-1]["ratio_bins/spread_1"] > 0.01 and "did not test" not in capsys.readouterr().err
