"""CPPO, against worked numbers and its rule written out a token at a time."""

import numpy as np
import pytest
import torch
from support import bare_step, gradient, load_plain, make_run, plain_logprobs, rewarded, trainer_for, weights
from test_losses import off_policy_batch, terms_of

from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, OLD_LOGPROB, Author, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.methods.trust.cppo import OLD_TOP_IDS, NoteTopTokens, PrefixMask
from rlvrlab.methods.trust.prefix_drift import PrefixDrift

WORKED = [0.12, 0.10, 0.01]
TEMPERATURE = 0.5


def rows_of(*responses, advantage=1.0, fork=0):
    """Each token's probability was 0.5, and has moved by its number. None is an observation that moved a lot."""
    group = [rewarded(1, length=len(moves))[0] for moves in responses]
    for rollout, moves in zip(group, responses, strict=True):
        rollout.channels[OLD_LOGPROB] = np.full(len(moves), np.log(0.5), np.float32)
        rollout.channels[ADVANTAGE] = np.full(len(moves), advantage, np.float32)
        rollout.authors[[move is None for move in moves]] = Author.ENVIRONMENT
        rollout.fork = fork
    logprobs = torch.tensor([0.95 if move is None else 0.5 + move for move in flatten(responses)]).log()
    return Rows(group, [0] * len(group), {"logprobs": logprobs}, Meter())


def kept(rows, **options):
    return (PrefixMask(**options).values(rows) != 0)[rows.mask_T].tolist()


def limits(rows):
    term = PrefixMask()
    return rows.unpadded(term.limits(rows.padded(term.shift_T(rows)))[1])[rows.mask_T].tolist()


def test_the_worked_example():
    assert limits(rows := rows_of(WORKED)) == pytest.approx([0.15, 0.07, 0.016], abs=1e-6)
    assert kept(rows) == kept(rows_of([-move for move in WORKED], advantage=-1)) == [True, False, True]
    assert rows.meter.values() == pytest.approx(
        dict.fromkeys(["clip_share", "cppo/masked_share", "cppo/masked_by_prefix_share"], 1 / 3)
    )


def test_without_weights_or_a_binding_budget_it_is_the_uniform_rule():
    moves = np.random.default_rng(0).uniform(0, 0.3, 200).tolist()
    uniform = [move <= 0.15 for move in moves]
    assert kept(rows_of(moves), w_min=1, budget=1e6) == kept(rows_of(moves), w_min=1, budget=1) == uniform
    assert kept(rows_of(moves)) != uniform


def test_an_update_back_towards_the_sampler_always_survives():
    assert all(kept(rows_of([0.4] * 9, advantage=-1))) and all(kept(rows_of([-0.4] * 9)))
    assert not any(kept(rows_of([0.4] * 9)))


def test_neighbours_observations_and_inherited_tokens_change_nothing():
    alone = limits(rows_of(WORKED))
    assert limits(rows_of([0.4] * 5000, [None], WORKED, [0.2]))[5000:] == [*alone, pytest.approx(0.15)]
    assert limits(rows_of([0.12, None, None, 0.10, 0.01, None])) == alone
    assert limits(rows_of([0.4, 0.4, *WORKED], fork=2)) == alone


def rule(shifts, is_outward, delta=0.15, w_min=0.8, budget=None, top_k=None):
    budget = np.clip(np.percentile(shifts, 90), 0.02, 0.04) if budget is None else budget
    keep, spent, earned = [], 0, 0
    for place, (shift, outward) in enumerate(zip(shifts, is_outward, strict=True)):
        weight = 1 - (1 - w_min) * place / max(len(shifts) - 1, 1)
        keep.append(not outward or weight * shift <= min(delta, delta + budget * earned - spent))
        spent, earned = spent + weight * shift, earned + weight
    return keep


def distributions(model, rollout):
    logits = model(input_ids=torch.tensor([[*rollout.context, *rollout.tokens]])).logits[0]
    return (logits[len(rollout.context) - 1 : -1] / TEMPERATURE).softmax(-1).detach()[rollout.trainable]


def top_variation(new_TV, old_TV, k):
    shift_TK = (new_TV - old_TV).gather(1, old_TV.topk(k).indices)
    return (shift_TK.abs().sum(1) + shift_TK.sum(1).abs()) / 2  # the tail gains what the top loses


@pytest.mark.parametrize(
    "options", [{"delta": 0.03}, {"delta": 0.04, "budget": 0.015, "w_min": 0.3}, {"top_k": 3}, {"top_k": 20}], ids=str
)
@pytest.mark.parametrize("micro_batch_tokens", [1, 1000])
def test_the_gradient_is_the_rules_for_any_micro_batch_split(tiny, options, micro_batch_tokens):
    trainer = trainer_for(tiny(), micro_batch_tokens=micro_batch_tokens)
    batch, start, moved, meter = off_policy_batch(trainer), load_plain(tiny()), load_plain(tiny()), Meter()
    if top_k := options.get("top_k"):
        step = bare_step(models={"policy": trainer.policy}, sampling=Sampling(temperature=TEMPERATURE))
        NoteTopTokens(top_k=top_k).apply(batch, step)
        assert OLD_TOP_IDS not in batch[1][0].channels  # its group is tied
    torch.manual_seed(0)
    with torch.no_grad():
        for tensor in moved.parameters():
            tensor += 0.012 * torch.randn_like(tensor)
    trainer.model.load_state_dict(moved.state_dict())

    losses, masked = [], []
    for r in flatten(batch):
        r.channels[OLD_LOGPROB] = plain_logprobs(start, r, TEMPERATURE).detach().numpy()
        new, old = (plain_logprobs(model, r, TEMPERATURE)[r.trainable].exp() for model in (moved, start))
        ratio, advantage, shifts = new / old.detach(), float(r.channels[ADVANTAGE][0]), (new - old).abs()
        if top_k:
            shifts = top_variation(distributions(moved, r), distributions(start, r), top_k)
        keep = rule(shifts.tolist(), (advantage * (ratio - 1) > 0).tolist(), **options)
        losses.append(-torch.tensor(keep).float() * ratio * advantage)
        masked += [not each for each in keep if advantage]
    torch.cat(losses).mean().backward()

    expected = torch.cat([tensor.grad.flatten() for tensor in moved.parameters()])
    ours = gradient(trainer, batch, terms_of({"cppo": options}), meter, temperature=TEMPERATURE)
    torch.testing.assert_close(ours, expected, atol=5e-5, rtol=1e-3)
    assert meter.values()["cppo/masked_share"] == pytest.approx(np.mean(masked))
    assert meter.values()["cppo/masked_by_prefix_share"] > 0


def test_the_drift_of_each_prefix_is_logged():
    rows = rows_of([0.1, None, -0.3], [0.2])
    assert PrefixDrift().values(rows) == 0
    expected = {"prefix_drift/sum": (0.1 + 0.4 + 0.2) / 3, "prefix_drift/mean": (0.1 + 0.2 + 0.2) / 3}
    assert rows.meter.values() == pytest.approx(expected)


def test_drift_is_watched_beside_grpo_for_nothing(tiny):
    plain, watched = (make_run(tiny(), methods, epochs=2) for methods in (["grpo"], ["prefix_drift", "grpo"]))
    assert "prefix_drift/sum" not in plain.advance() and watched.advance()["prefix_drift/sum"] > 0
    assert torch.equal(weights(plain), weights(watched)) and plain.service.ledger == watched.service.ledger


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_update_a_batch_masks_nothing_and_says_so(tiny, tmp_path, capsys, dtype):
    methods = [{"grpo": {"average": "token"}}, {"cppo": {"top_k": 3, "delta": 1e-9}}]
    runs = [make_run(tiny(), [method], runtime={"dtype": dtype}, steps=1) for method in methods]
    for number, run in enumerate(runs):
        run.train(tmp_path / str(number))
    assert runs[1].history[1]["grad_norm"] == pytest.approx(runs[0].history[1]["grad_norm"], rel=0.02)
    assert capsys.readouterr().err.count("cppo masked no token") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_replayed_rollouts_keep_their_samplers_top_tokens_across_a_resume(tiny, tmp_path, capsys, order):
    methods = [{"cppo": {"top_k": 3, "delta": 0.02}}, "rollout_replay"][::order]
    (whole := make_run(tiny(), methods, kl_every=0)).train(tmp_path / "whole")
    for steps in (2, 4):
        (resumed := make_run(tiny(), methods, kl_every=0, steps=steps)).train(tmp_path / "resumed")
    assert torch.equal(weights(resumed), weights(whole)) and "masked no token" not in capsys.readouterr().err
    assert whole.history[-1]["reused/cppo/masked_share"] > 0 == whole.history[-1]["cppo/masked_share"]
