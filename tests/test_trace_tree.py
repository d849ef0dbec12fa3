"""TRACE's allocations, trees and credit, and the lab's lookup tasks."""

from collections import Counter
from itertools import islice, pairwise, product

import numpy as np
import pytest
import torch
from support import POOL, bare_step, make_run, rewarded, serve, weights

from rlvrlab.core.environment import Episode, Interactive
from rlvrlab.core.episodes import begin, follow
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, Action, Call, Exchange, Grade, Problem, flatten
from rlvrlab.data import lookup
from rlvrlab.engines import lab_model
from rlvrlab.environments.lookup import Lookup
from rlvrlab.methods.exploration.trace_tree import GrowTrees
from rlvrlab.methods.exploration.trace_tree_allocation import continuation_counts, root_counts
from rlvrlab.methods.exploration.trace_tree_credit import TreeAdvantage, leaves_below, path
from rlvrlab.methods.exploration.trace_tree_predictor import Predictor
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions
from rlvrlab.verifiers.rewards import EpisodeGrade, Math

HOT = 4.0  # so that a random model ends its turns


def mixed(success, counts):
    return sum(1 - v**m - (1 - v) ** m for v, m in zip(success, counts, strict=True) if m)


def test_the_worked_allocation():
    assert root_counts([0.5, 0.9, 0.99], 8, 8) == [4, 4, 0]
    assert mixed([0.5, 0.9, 0.99], [4, 4, 0]) == pytest.approx(1.2188, abs=1e-4)
    assert root_counts([0.5] * 5, 20, 8) == [4] * 5


@pytest.mark.parametrize("seed", range(12))
def test_allocations_match_brute_force_and_spend_the_budget_exactly(seed):
    rng = np.random.default_rng(seed)
    success, outcomes, budget = rng.beta(0.4, 0.4, 4).round(2), rng.integers(2, size=4), int(rng.integers(2, 14))
    counts, allowed = root_counts(success, budget, 5), (0, 2, 3, 4, 5)
    best = max(mixed(success, each) for each in product(allowed, repeat=4) if sum(each) == budget)
    assert sum(counts) == budget and set(counts) <= set(allowed) and mixed(success, counts) == pytest.approx(best)

    def flips(each):
        return sum(1 - (v if r else 1 - v) ** k for v, r, k in zip(success, outcomes, each, strict=True))

    counts = continuation_counts(success, outcomes, 6)
    best = max(flips(each) for each in product(range(7), repeat=4) if sum(each) == 6)
    assert sum(counts) == 6 and flips(counts) == pytest.approx(best)


def worked_tree(*rewards):
    """Two rollouts of three two-token turns. The first has a fork after its first turn, and two after its second."""
    tree = rewarded(*rewards, length=6)
    for rollout, fork in zip(tree, (0, 0, 2, 4, 4), strict=True):
        rollout.exchanges = tuple(Exchange(Action(""), [], end, end) for end in (2, 4, 6))
        rollout.fork, rollout.parent = fork, tree[0] if fork else None
    TreeAdvantage().apply([tree], bare_step())
    return [rollout.channels[ADVANTAGE][rollout.fork :: 2] if rollout.reward is not None else [] for rollout in tree]


def test_each_edge_gets_its_local_and_its_global_gain():
    # V is 2/5 at the root, 1/2 after the first rollout's first turn, and 2/3 after its second.
    expected = [[0.2, 1 / 6 + 4 / 15, 1 / 3 + 0.6], [-0.8, -0.4, -0.4], [-0.9, -0.4], [1 / 3 + 0.6], [-2 / 3 - 0.4]]
    for edges, by_hand in zip(worked_tree(1, 0, 0, 1, 0), expected, strict=True):
        np.testing.assert_allclose(edges, by_hand, atol=1e-6)
    assert not np.concatenate(worked_tree(*[0.35] * 5)).any()
    np.testing.assert_allclose(worked_tree(1, None, None, 0, None)[0], [0, 0, 1])  # unscorable leaves take no part


class Walk(Episode):
    """Three turns. It is won if an even number of characters was said, and never on a problem that starts with 0."""

    def __init__(self, problem):
        self.heard, self.can_be_won = [], problem.id[0] != "0"

    def step(self, action):
        self.heard.append(action.text)
        return [{"role": "user", "content": "+"}] if len(self.heard) < 3 else []

    def grade(self):
        won = self.can_be_won and len("".join(self.heard)) % 2 == 0
        return Grade(float(won), won)


class Walking(Interactive):
    def reset(self, problem):
        return Walk(problem)


def grown(folder, part, steps=1, group_size=4):
    models, sampling = serve(folder), Sampling(max_new_tokens=24, temperature=HOT)
    for number in range(steps):
        step = bare_step(models=models, environment=Walking(), rewards=[EpisodeGrade()], sampling=sampling)
        step.stream, step.group_size = (number,), group_size
        batch = part.explore(POOL, step)
        grade(batch, step.rewards, step)
        trees = part.apply(batch, step)
    return trees, step


@pytest.mark.parametrize("allocation", ["learned", "uniform", "oracle"])
def test_budgets_are_exact_forks_leave_their_siblings_alone_and_each_edge_trains_once(tiny, allocation):
    trees, step = grown(tiny(), GrowTrees(allocation=allocation, oracle_samples=3))
    assert sum(rollout.parent is None for rollout in flatten(trees)) == 4 * len(POOL)
    for tree in trees:
        roots = [rollout for rollout in tree if rollout.parent is None]
        assert len(tree) == len(roots) * (3 if any(len(path(root)) > 2 for root in roots) else 1)
        assert all(r.episode.heard == [exchange.action.text for exchange in r.exchanges] for r in tree)

        below, children = leaves_below({rollout: rollout.reward for rollout in tree}), {}
        trained = Counter()
        for rollout in tree:
            nodes = path(rollout)
            for parent, child in pairwise(nodes):
                children.setdefault(parent, set()).add(child)
                trained[child] += bool(rollout.trainable[parent[1] : child[1]].any())
                assert rollout.tokens[: child[1]].tolist() == child[0].tokens[: child[1]].tolist()
        assert set(trained.values()) == {1}
        for parent, own in children.items():
            values, leaves = [np.mean(below[child]) for child in own], [len(below[child]) for child in own]
            assert np.average(values, weights=leaves) == pytest.approx(np.mean(below[parent]))
    ledger = step.models.ledger
    assert ledger["policy/generated"] == sum(rollout.trainable.sum() for rollout in flatten(trees))
    assert bool(ledger["policy/simulated"]) == (allocation == "oracle")
    assert bool(ledger["reference/scored"]) == (allocation == "learned")
    assert step.meter.values()["trace_tree/forks"] > len(POOL)


@pytest.mark.parametrize(("allocation", "steps"), [("learned", 4), ("oracle", 1)])
def test_rollouts_leave_the_problems_that_are_never_won(tiny, allocation, steps):
    trees, _ = grown(tiny(), GrowTrees(allocation=allocation), steps, group_size=2)
    assert sum(r.parent is None and r.problem.id[0] == "0" for r in flatten(trees)) < 4  # their even share


def test_the_predictor_starts_at_a_half_and_finds_a_logistic_truth():
    rng, predictor = np.random.default_rng(0), Predictor()
    states = rng.normal(5, 30, (1500, 4))
    truth = 1 / (1 + np.exp(-(states[:, 0] - states[:, 1]) / 30 + 1))
    assert (predictor.predict(states) == 0.5).all()
    predictor.learn(states[:1000], rng.binomial(4, truth[:1000]) / 4)
    assert np.abs(predictor.predict(states[1000:]) - truth[1000:]).mean() < 0.02


def test_a_run_on_episodes_resumes_exactly(tiny, tmp_path):
    def run(steps):
        options = {"max_new_tokens": 24, "temperature": HOT, "validate_every": 0, "steps": steps}
        return make_run(tiny(), ["trace_tree"], environment=Walking(), rewards=[EpisodeGrade()], **options)

    whole, resumed = run(3), run(3)
    before = weights(whole)
    whole.train(tmp_path / "whole")
    run(2).train(tmp_path / "broken")
    resumed.train(tmp_path / "broken")
    assert torch.equal(weights(whole), weights(resumed)) and not torch.equal(weights(whole), before)
    assert whole.history == resumed.history and whole.history[-1]["sampler_gap"] < 1e-4


class Terse(Walk):
    def grade(self):
        won = len(self.heard) > 1 and len(self.heard[1]) < 2
        return Grade(float(won), won)


class Tersely(Interactive):
    def reset(self, problem):
        return Terse(problem)


@pytest.mark.slow
def test_it_learns_what_only_a_middle_turn_earns(tiny):
    options = {"max_new_tokens": 24, "temperature": HOT, "validate_every": 0, "kl_every": 0, "lora_rank": 0}
    run = make_run(tiny(), ["trace_tree"], environment=Tersely(), rewards=[EpisodeGrade()], **options)
    accuracy = [run.advance()["accuracy"] for _ in range(24)]
    assert np.mean(accuracy[-4:]) > np.mean(accuracy[:4]) + 0.3, accuracy


def test_with_one_turn_it_only_allocates_roots_and_says_so(tiny, tmp_path, capsys):
    run = make_run(tiny(), ["trace_tree"], steps=1, validate_every=0)
    run.train(tmp_path)
    assert run.history[-1]["trace_tree/forks"] == 0 and "no episode had a second turn" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("methods", "train", "error"),
    [
        (["trace_tree", "grpo"], {}, "for independent samples"),
        (["trace_tree", "dynamic_sampling"], {}, "would get no forks"),
        (["trace_tree"], {"group_size": 1}, "Raise train.group_size"),
        ([{"trace_tree": {"max_roots": 4}}], {"group_size": 8}, "max_roots is below"),
    ],
)
def test_what_cannot_work_is_refused(methods, train, error):
    with pytest.raises(UserError, match=error):
        recipe_for(methods, TrainOptions(**train))


def test_lookup_tasks_are_held_out_by_key_and_only_the_right_calls_solve_them(tmp_path):
    train, test = (list(islice(lookup.problems(split), 500)) for split in ("train", "test"))
    assert not {row["table"][0][0] for row in train} & {row["table"][0][0] for row in test}
    lab_model.build(tmp_path, 16, 1, [])
    step, row = bare_step(models=serve(tmp_path), environment=Lookup()), test[2]
    problem, ((first, reference), (second, _)) = Problem("p", row["question"], row["answer"], row), row["table"]
    assert [first, second] == ["".join(sorted(digits)) for digits in (row["question"].split()[1], reference)]
    (right, wrong), decode = begin([problem], 2, step)[0], step.models["policy"].chat.tokenizer.decode
    follow(right, Lookup().demonstrate(problem), step)
    follow(wrong, [Action("", (Call("get", {"k": reference}),))], step)
    grade([[right]], [Math()], step)
    assert right.correct and wrong.exchanges[0].observation == [{"role": "tool", "content": "?"}]
    assert decode(right.tokens).startswith(f"@get k={first};<|end|><|tool|>{reference}<|assistant|>@get k={second};")
