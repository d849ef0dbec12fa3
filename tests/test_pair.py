"""PAIR: its estimator against enumeration, its design against a general solver, and what it refuses."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from support import (
    END_OF_TURN,
    POOL,
    bare_step,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    rewarded,
    sample,
    serve,
    trainer_for,
    weights,
)
from test_episodes import HOT, Counting, step_for, tokens_through

from rlvrlab.core.episodes import paused, sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import measure
from rlvrlab.core.options import Sampling
from rlvrlab.core.recipe import compose
from rlvrlab.core.records import ADVANTAGE, Stop, flatten
from rlvrlab.core.seams import Phase, Transform
from rlvrlab.methods.exploration.pair import FinishSome, Pair, PairAdvantage, PairLoss
from rlvrlab.methods.exploration.pair_design import inclusion_chances
from rlvrlab.methods.exploration.pair_heads import WINDOW, PrefixHeads
from rlvrlab.methods.exploration.pair_replay import PairDesigns
from rlvrlab.methods.reference.stats import GainOverReference
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions


def subsets(chances):
    for drawn in product((False, True), repeat=len(chances)):
        yield np.array(drawn), np.where(drawn, chances, 1 - np.asarray(chances)).prod()


def partly_finished(group, chances, drawn):
    """The group as PAIR would have left it, with advantages."""
    seen = [
        replace(r, inclusion=p, channels={}, **{} if kept else {"reward": None, "correct": None, "stop": Stop.PAUSED})
        for r, p, kept in zip(group, chances, drawn, strict=True)
    ]
    return PairAdvantage().apply([seen], bare_step())[0]


def advantages(group):
    return np.array([float(rollout.channels.get(ADVANTAGE, [0])[0]) for rollout in group])


def pair_target(rewards, scores):
    pairs = combinations(zip(rewards, scores, strict=True), 2)
    return (
        sum((r - other_r) * (s - other_s) for (r, s), (other_r, other_s) in pairs) / len(rewards) / (len(rewards) - 1)
    )


def plain_scores(plain, group, parameters):
    gradients = [torch.autograd.grad(plain_logprobs(plain, rollout).sum(), parameters) for rollout in group]
    return np.array([torch.cat([each.flatten() for each in own]).double().numpy() for own in gradients])


def test_all_32_subsets_recover_the_target_and_simpler_weights_do_not():
    # Weights and rewards that float32 holds exactly, as advantages are stored in it.
    rewards, chances = [1, 0, 0.25, 1, -0.5], 1 / np.array([8, 2, 1.25, 1, 3])
    scores, group = np.random.default_rng(0).normal(size=(5, 7)), rewarded(*rewards)
    ours = unweighted = own_weight = 0
    for drawn, chance in subsets(chances):
        ours += chance * advantages(partly_finished(group, chances, drawn)) @ scores / 5
        plain = advantages(partly_finished(group, np.ones(5), drawn))
        unweighted += chance * plain @ scores / 5
        own_weight += chance * (plain / chances) @ scores / 5
    target = pair_target(rewards, scores)
    assert np.abs(ours - target).max() < 1e-10
    assert min(np.abs(wrong - target).max() for wrong in (unweighted, own_weight)) > 0.05


def test_the_trainers_expected_gradient_is_the_target(tiny):
    trainer, plain, chances = trainer_for(tiny()), load_plain(tiny()), [0.2, 0.9, 0.5, 0.6]
    group = sample(trainer.policy)[0]
    for rollout, reward in zip(group, (1, 0, 0.3, 0), strict=True):
        rollout.reward = reward
    expected = sum(
        chance * gradient(trainer, [partly_finished(group, chances, drawn)], [PairLoss()])
        for drawn, chance in subsets(chances)
    )
    target = pair_target([r.reward for r in group], plain_scores(plain, group, list(plain.parameters())))
    np.testing.assert_allclose(-expected, target, atol=1e-4)


@pytest.mark.parametrize(
    ("rewards", "chances", "drawn", "expected"),
    [
        ((1, 0), (0.5, 0.5), (1, 1), (4, -4)),
        ((1, 0, 0), (1, 1, 1), (1, 1, 1), (1, -0.5, -0.5)),
        ((1, 0, 0), (0.5, 0.5, 0.5), (1, 0, 0), (0, 0, 0)),
        ((0.35, 0.35, 0.35), (0.3, 0.7, 0.9), (1, 1, 1), (0, 0, 0)),
        ((1, 0, None), (1, 1, 1), (1, 1, 1), (0.5, -0.5, 0)),
    ],
)
def test_worked_advantages(rewards, chances, drawn, expected):
    assert tuple(advantages(partly_finished(rewarded(*rewards), chances, drawn))) == expected


def test_a_full_budget_trains_as_rloo_does(tiny):
    ours, theirs = (make_run(tiny(), [method]) for method in ({"pair": {"prefix": 2, "budget": 1}}, "rloo"))
    for _ in range(2):
        assert ours.advance()["grad_norm"] == pytest.approx(theirs.advance()["grad_norm"], rel=1e-4)
    assert ours.service.ledger["policy/generated"] == theirs.service.ledger["policy/generated"]
    torch.testing.assert_close(weights(ours), weights(theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_the_design_is_as_good_as_a_general_solvers(seed):
    rng = np.random.default_rng(seed)
    size, (floor, budget) = rng.integers(2, 10), np.sort(rng.uniform(0.05, 0.95, 2))
    q, t = rng.beta(0.3, 0.3, size).clip(0.01, 0.99), rng.lognormal(3, 1.5, size) * (rng.random(size) > 0.2)
    t[0] += 1

    def log_objective(p):
        return np.log(sum((q[i] + q[j] - 2 * q[i] * q[j]) / p[i] / p[j] for i, j in combinations(range(size), 2)))

    within = {"type": "ineq", "fun": lambda p: budget - p @ t / t.sum()}
    best = minimize(log_objective, np.full(size, budget), bounds=[(floor, 1)] * size, constraints=within, tol=1e-12)
    ours = inclusion_chances(q, t, budget, floor)
    assert ours @ t == pytest.approx(budget * t.sum()) and floor <= ours.min() <= ours.max() <= 1
    assert (ours[t == 0] == 1).all()
    np.testing.assert_allclose(ours, best.x, atol=1e-4)


def test_the_heads_learn_with_weights_and_forget_old_examples():
    rng, heads = np.random.default_rng(0), PrefixHeads()
    states = {}
    for side in rng.choice([-1.0, 1.0], 8 * WINDOW):
        right = rng.random() < 0.5 + 0.3 * side
        (rollout,) = rewarded(float(right), length=2 + (20 if right else 10))
        rollout.inclusion = 0.2 if right else 0.8
        if rng.random() < rollout.inclusion:
            states[rollout] = np.array([side, rng.normal()])
    heads.learn(states, prefix=2)
    success, remaining = heads.predict(np.array([[-1.0, 0], [1, 0]]))
    np.testing.assert_allclose(success, [0.2, 0.8], atol=0.06)  # without weights, 0.06 and 0.5
    np.testing.assert_allclose(remaining, [12, 18], atol=0.6)
    assert len(heads.examples["states"]) == WINDOW < len(states)


@pytest.mark.parametrize("environment", [None, Counting()])
def test_it_cuts_independent_samples_at_the_prefix_or_finishes_them_unchanged(tiny, environment):
    step = replace(step_for(tiny(), 30, environment), group_size=8)
    whole = flatten(sample_groups(POOL, 8, step, step.draws(POOL)))
    step.models.ledger.clear()
    rollouts = flatten(FinishSome(prefix=6, design="learned").explore(POOL, step))
    for rollout, expected in zip(rollouts, whole, strict=True):
        assert rollout.tokens.tolist() == expected.tokens[: len(rollout)].tolist()
        assert rollout.written == (6 if rollout.stop is Stop.PAUSED else expected.written)
        assert rollout.inclusion == pytest.approx(0.5 if expected.written > 6 else 1)  # the heads have no data yet
    assert 0.25 < len(paused(rollouts)) / sum(rollout.inclusion < 1 for rollout in rollouts) < 0.75
    assert step.models.ledger["policy/generated"] == sum(rollout.written for rollout in rollouts)
    assert not environment or any(rollout.exchanges for rollout in paused(rollouts))


def test_finishing_computes_no_prefix_again(tiny):
    step = step_for(tiny())
    counts = tokens_through(step.models["policy"].net)
    rollouts = flatten(FinishSome(prefix=6, design="uniform").explore(POOL, step))
    assert sum(counts) <= sum(map(len, rollouts)) + sum(len(r.context) for r in rollouts[::4])


def test_rollouts_are_finished_independently_and_as_often_as_their_chances_say(tiny):
    class Fixed(FinishSome):
        def chances(self, group, forecasts):
            return np.array([0.2, 0.7])

    step = replace(step_for(tiny(), 2), group_size=2)
    batch = Fixed(prefix=1, design="uniform").explore(POOL * 150, step)
    drawn = np.array([[len(r) == 2 for r in group] for group in batch if all(r.tokens[0] > END_OF_TURN for r in group)])
    np.testing.assert_allclose([*drawn.mean(0), drawn.all(1).mean()], [0.2, 0.7, 0.14], atol=0.04)


def test_metrics_weigh_the_finished_rollouts():
    group = partly_finished(rewarded(1, length=9) + rewarded(0, 1), (0.25, 1, 0.5), (1, 1, 0))
    step = bare_step(sampled=[group], tables={"reference": {"p": {"accuracy": 0.5, "tokens": 5}}})
    measure([group], step.meter)
    GainOverReference().apply([group], step)
    expected = {"accuracy": 0.8, "reward": 0.8, "length/response": 7.8, "unscorable_share": 0}
    expected |= {"over_reference/accuracy": 0.3, "over_reference/tokens": 2.8}
    assert {name: step.meter.values()[name] for name in expected} == pytest.approx(expected)


def test_a_run_resumes_with_its_heads_and_shows_only_finished_samples(tiny, tmp_path):
    def trained(folder, steps):
        run = make_run(tiny(), [{"pair": {"prefix": 2}}], steps=steps, group_size=16, temperature=HOT, validate_every=0)
        run.train(tmp_path / folder)
        return run

    whole, _, resumed = trained("a", 3), trained("b", 2), trained("b", 3)
    assert torch.equal(weights(whole), weights(resumed)) and whole.history == resumed.history
    last = whole.history[-1]
    assert last["pair/inclusion_lowest"] < 0.5 < last["pair/inclusion_highest"] and "pair/success_brier" in last
    assert whole.history[1]["kl"] >= 0 and "paused" not in {each["stop"] for each in whole.samples}
    assert any(each.get("inclusion", 1) < 1 for each in whole.samples)


def test_a_step_that_finishes_nothing_changes_nothing(tiny):
    options = {"prefix": 1, "budget": 1e-6, "floor": 1e-6}
    run = make_run(tiny(), [{"pair": options}], group_size=2, prompts_per_step=1, temperature=0.01)
    before, metrics = weights(run), run.advance()
    assert metrics["pair/unfinished_share"] == 1 and torch.equal(before, weights(run))


def test_the_replay_matches_enumeration_with_autograd(tiny):
    step = bare_step(models=serve(folder := tiny("qwen2")), sampling=Sampling(max_new_tokens=6))
    (group,), plain = sample_groups(POOL[:1], 4, step), load_plain(folder)
    for rollout, reward in zip(group, (1, 0, 0, 1), strict=True):
        rollout.reward = reward
    (row,) = PairDesigns(prefix=2).measure([group], step)
    scores, chances = plain_scores(plain, group, [plain.lm_head.weight]), [0.5 if len(r) > 2 else 1 for r in group]
    target, rewards = pair_target([1, 0, 0, 1], scores), np.array([1, 0, 0, 1])
    error = unweighted = 0
    for drawn, chance in subsets(chances):
        error += chance * ((advantages(partly_finished(group, chances, drawn)) @ scores / 4 - target) ** 2).sum()
        unweighted += chance * (pair_target(rewards[drawn], scores[drawn]) if drawn.sum() > 1 else 0)
    expected = {"full/squared_norm": target @ target, "pair/squared_error": error, "pair/squared_bias": 0}
    expected["unweighted/squared_bias"] = ((unweighted - target) ** 2).sum()
    expected["pair/tokens"] = np.mean([(len(r) + min(len(r), 2)) / 2 for r in group])
    assert {name: row[f"designs/{name}"] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert row["designs/own_weight/squared_bias"] > 0.1 * target @ target > 0


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        *((name, "standardising, clipping") for name in ("grpo", "dapo", "gspo", "cispo", "dr_grpo", "rloo")),
        ("dynamic_sampling", "dropping or adding groups"),
        ("ptd_po", "another loss term"),
        ("kl", "another loss term"),
        ("ttrl", "a vote"),
        ("noisy_label", "a vote"),
    ],
)
def test_a_mix_that_voids_the_guarantee_is_refused_with_the_reason(other, cause):
    for methods in (["pair", other], [other, "pair"]):
        with pytest.raises(UserError, match=f"pair cannot run with {other}: .*{cause}.* voids pair's unbiased"):
            recipe_for(methods, TrainOptions())


@pytest.mark.parametrize("declared", [{"phase": Phase.REUSE}, {"phase": Phase.RESAMPLE}, {"reads": {ADVANTAGE}}])
def test_a_users_transform_is_refused_by_what_it_declares(declared):
    mine = type("Mine", (Transform,), {"__module__": __name__} | declared)
    with pytest.raises(UserError, match="voids pair's unbiased gradient"):
        compose({"mine": mine(), "pair": Pair()}, [])


@pytest.mark.parametrize("other", ["difficulty", "crs", "majority_labels", "reference_stats", "overlong", "intuitor"])
def test_selectors_rewards_and_logs_compose(other):
    assert recipe_for([other, "pair"], TrainOptions(minibatches=2)).all(PairLoss)


@pytest.mark.parametrize(
    ("options", "train", "fix"),
    [
        ({"budget": 0.05}, {}, "Raise budget, or lower floor"),
        ({}, {"max_new_tokens": 64}, "below train.max_new_tokens"),
        ({}, {"epochs": 2}, "Set train.epochs to 1"),
        ({}, {"group_size": 1}, "Raise train.group_size"),
    ],
)
def test_options_that_cannot_work_are_refused(options, train, fix):
    with pytest.raises(UserError, match=fix):
        recipe_for([{"pair": options}], TrainOptions(**train))
