"""EAPO: its sampler against worked numbers, and its correction against enumeration."""

from itertools import product

import numpy as np
import pytest
import torch
from support import (
    POOL,
    PROBLEM,
    VOCABULARY,
    bare_step,
    load_plain,
    make_run,
    plain_logprobs,
    save_tiny_model,
    serve,
    weights,
)
from test_episodes import Counting

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, Author, Rollout, flatten
from rlvrlab.core.service import FROM_PARTNER, LOG_IMPORTANCE
from rlvrlab.methods.recovery.eapo import Eapo, injections
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

THREE = [5, 6, 7]  # the only tokens that `fixed` allows


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("prior"), seed=1)


def fixed(model, chances):
    """Gives the model these chances for three tokens, in every context."""
    logits = torch.full([len(VOCABULARY)], -1e9)
    logits[THREE] = torch.tensor(chances).log()
    model.net.lm_head.register_forward_hook(lambda _, __, output: logits.expand_as(output))


def explored(service, size, limit, problems=(PROBLEM,), temperature=1.0, fields=None, **options):
    step = bare_step(models=service, sampling=Sampling(max_new_tokens=limit, temperature=temperature), **fields or {})
    step.group_size = size
    sampler, weigher = Eapo(**options).parts()
    batch = step.sampled = sampler.explore(list(problems), step)
    for rollout in flatten(batch):
        rollout.channels[ADVANTAGE] = np.ones(len(rollout), np.float32)
    return flatten(weigher.apply(batch, step))


@pytest.fixture
def worked(tiny):
    service = serve(tiny(), roles={"experience": tiny()})
    fixed(service["policy"], [0.7, 0.2, 0.1])
    fixed(service["experience"], [0.1, 0.5, 0.4])
    return service


def test_the_worked_example(worked):
    rollouts = explored(worked, 4000, 1, share=1)
    drawn, mu = np.array([rollout.tokens[0] - 5 for rollout in rollouts]), np.array([0.07, 0.55, 0.38])
    np.testing.assert_allclose(np.bincount(drawn) / 4000, mu, atol=0.02)
    logged = [rollout.logprobs[0] - rollout.channels[LOG_IMPORTANCE][0] for rollout in rollouts]
    np.testing.assert_allclose(np.exp(logged), mu[drawn], rtol=1e-5)
    capped = np.array([2, 0.2 / 0.55, 0.1 / 0.38])
    np.testing.assert_allclose([rollout.channels[ADVANTAGE][0] for rollout in rollouts], capped[drawn], rtol=1e-5)
    # A flagged draw is always redrawn, so the first token can only be the prior's.
    injected = np.array(list(map(injections, rollouts)))
    np.testing.assert_allclose(np.bincount(drawn, injected) / 4000, 0.7 * np.array([0.1, 0.5, 0.4]), atol=0.02)


def test_after_its_last_injection_a_rollout_is_the_policys_own(worked):
    rollouts = explored(worked, 60, 12, max_injections=2)
    assert [FROM_PARTNER in rollout.channels for rollout in rollouts] == [True] * 30 + [False] * 30
    ends = [np.flatnonzero(rollout.channels[FROM_PARTNER])[-1] + 1 for rollout in rollouts[:30]]
    for rollout, end in zip(rollouts, ends, strict=False):
        assert injections(rollout) == 2 and len(rollout) == 12 and rollout.trainable.all()
        assert rollout.channels[LOG_IMPORTANCE][:end].all() and (rollout.channels[ADVANTAGE][end:] == 1).all()
    later = np.concatenate([rollout.tokens[end:] for rollout, end in zip(rollouts, ends, strict=False)])
    assert (later == 5).mean() == pytest.approx(0.7, abs=0.08)
    assert worked.ledger == {"policy/generated": 60 * 12, "experience/scored": sum(ends)}


def test_the_control_replays_the_priors_own_responses(worked):
    rollouts = explored(worked, 100, 12, inject="responses", share=1, correction="none")
    assert all(injections(rollout) == 12 and (rollout.channels[ADVANTAGE] == 1).all() for rollout in rollouts)
    drawn = np.concatenate([rollout.tokens for rollout in rollouts]) - 5
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0.1, 0.5, 0.4], atol=0.04)


def test_exact_weights_recover_the_on_policy_gradient(tiny, prior):
    """Every way to draw two of three tokens with at most one injection, each with its chance by the two-draw rule."""
    service, plain, old = serve(tiny(), roles={"experience": prior}), load_plain(tiny()), load_plain(prior)
    allowed = torch.full([len(VOCABULARY)], -1e9).index_fill(0, torch.tensor(THREE), 0)
    for net in (plain, old, service["policy"].net, service["experience"].net):
        net.lm_head.register_forward_hook(lambda _, __, output: output + allowed)
    options = {"share": 1, "tau": 0.2, "max_injections": 1}

    def chance(rollout):
        total, marks = 1.0, rollout.channels[FROM_PARTNER]
        for place, token in enumerate(rollout.tokens):
            ids = torch.tensor([[*rollout.context, *rollout.tokens[:place]]])
            pi, experience = (net(ids).logits[0, -1].softmax(-1).detach() for net in (plain, old))
            flagged = (pi > np.exp(0.2) * experience) & (not marks[:place].any())
            total *= float(pi[flagged].sum() * experience[token] if marks[place] else pi[token] * ~flagged[token])
        return total

    def gradient(weighted):
        loss = sum(
            weight * (r.tokens.sum() % 3 - 0.4) * plain_logprobs(plain, r) @ torch.as_tensor(each)
            for r, weight, each in weighted
        )
        return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, list(plain.parameters()))])

    def estimate(correction):
        rollouts = explored(service, 1500, 2, correction=correction, **options)
        ways = {(*r.tokens, *r.channels[FROM_PARTNER]): r for r in rollouts}.values()
        assert sum(map(chance, ways)) == pytest.approx(1, abs=1e-5)
        return gradient((r, chance(r), r.channels[ADVANTAGE]) for r in ways)

    context = service["policy"].encode([{"role": "user", "content": PROBLEM.prompt}])
    every = [Rollout.single_turn(PROBLEM, context, tokens, [0, 0]) for tokens in product(THREE, THREE)]
    truth = gradient((r, plain_logprobs(plain, r).sum().exp().item(), torch.ones(2)) for r in every)
    errors = {name: float((estimate(name) - truth).norm() / truth.norm()) for name in ("exact", "token", "none")}
    assert errors["exact"] < 1e-4 and min(errors["token"], errors["none"]) > 0.02


@pytest.mark.parametrize("options", [{"teacher": "policy"}, {"teacher": "reference", "tau": 1e9}], ids=str)
def test_the_policy_as_its_own_prior_or_a_boundless_tau_is_grpo(tiny, tmp_path, options, capsys):
    grpo, eapo = make_run(tiny()), make_run(tiny(), [{"eapo": options | {"until": 1}}])
    grpo.train(tmp_path / "grpo")
    eapo.train(tmp_path / "eapo")
    assert eapo.samples == grpo.samples and torch.equal(weights(eapo), weights(grpo))
    assert eapo.history[-1]["eapo/guided"] == 6 and "eapo injected nothing" in capsys.readouterr().err


def test_the_ratio_is_against_the_old_policy_and_the_prior_leaves_halfway(tiny, tmp_path):
    run = make_run(tiny(), [{"eapo": {"teacher": "reference", "tau": 0.05}}], minibatches=2, temperature=1.5)
    run.train(tmp_path)
    assert [step["eapo/guided"] for step in run.history[1:]] == [6, 6, 0, 0]
    assert run.history[2]["eapo/injections"] > 0 and run.history[2]["sampler_gap"] < 1e-4


def test_injections_are_counted_across_turns_and_observations_weigh_one(tiny, prior):
    service, plain = serve(tiny(), roles={"experience": prior}), load_plain(tiny())
    fields = {"environment": Counting()}
    rollouts = explored(service, 12, 40, POOL[:2], 3.0, fields, share=1, tau=0.3, max_injections=4)
    assert max(map(injections, rollouts)) == 4
    assert any(len(set(r.turns[r.channels[FROM_PARTNER] > 0])) > 1 for r in rollouts)
    for rollout in rollouts:
        own = rollout.authors == Author.POLICY
        np.testing.assert_allclose(rollout.logprobs[own], plain_logprobs(plain, rollout, 3.0).detach()[own], atol=1e-3)
        assert (rollout.channels[ADVANTAGE][~own] == 1).all()


def test_weights_are_refused_where_the_loss_would_take_them_into_a_margin():
    dpo = {"dpo": {"pairs": "rollouts"}}
    with pytest.raises(UserError, match="correction: none"):
        recipe_for([dpo, {"eapo": {"teacher": "reference"}}], TrainOptions())
    assert recipe_for([dpo, {"eapo": {"teacher": "reference", "correction": "none"}}], TrainOptions())


def test_a_prior_that_is_missing_or_has_another_vocabulary_is_refused(tiny, tmp_path):
    with pytest.raises(UserError, match=r"roles: \{experience: MODEL\}"):
        make_run(tiny(), ["eapo"])
    service = serve(tiny(), roles={"experience": save_tiny_model(tmp_path, vocabulary=[*VOCABULARY, "z"])})
    with pytest.raises(UserError, match="another vocabulary"):
        explored(service, 4, 3)
    assert not service.ledger
