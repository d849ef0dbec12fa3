"""BV-Blend against worked numbers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import POOL, bare_step, make_run, rewarded, weights

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import ADVANTAGE, Problem
from rlvrlab.core.service import Ledger
from rlvrlab.engines.embedding.embedder import Embedder
from rlvrlab.engines.embedding.encoders import Ngrams
from rlvrlab.methods.ties.bv_blend import BlendedBaseline, PromptClusters
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

TABLES = {"clusters": {"a": {"cluster": 0}, "b": {"cluster": 0}, "c": {"cluster": 1}}}


def group(id, *rewards, **fields):
    return [replace(rollout, problem=Problem(id, id, **fields)) for rollout in rewarded(*rewards)]


def knowing(*moments, **options):
    part = BlendedBaseline(**options)
    part.load_state_dict({"moments": {0: list(moments)}})
    return part


def advantages(part, *batch, step=None):
    step = step or bare_step(tables=TABLES, sampled=list(batch))
    part.apply(list(batch), step)
    return [[float(r.channels[ADVANTAGE][0]) if ADVANTAGE in r.channels else None for r in each] for each in batch]


def test_unseen_clusters_give_grpos_advantages():
    for options in ({}, {"weight": 0.5}):
        mixed, tied = advantages(BlendedBaseline(**options), group("a", 1, 0, 0, 0), group("b", 0.35, 0.35, 0.35))
        assert mixed == pytest.approx([3**0.5, *[-(3**-0.5)] * 3], abs=1e-5) and tied == [0, 0, 0]


def test_a_first_step_is_grpos_and_a_second_is_not(tiny):
    plain, blended = (make_run(tiny(), [method]) for method in ("grpo", "bv_blend"))
    blended.tables = {"clusters": {problem.id: {"cluster": 0} for problem in POOL}}
    for is_same in (True, False):
        plain.advance(), blended.advance()
        assert torch.equal(weights(plain), weights(blended)) == is_same


def test_an_all_wrong_group_in_a_half_solved_cluster():
    step = bare_step(tables=TABLES, sampled=[wrong := group("a", 0, 0, 0, 0)])
    assert advantages(knowing(0.5, 0.5, 8), wrong, step=step) == [pytest.approx([-0.4346] * 4, abs=1e-4)]
    metrics = {"weight": 0.1889, "nonzero_share": 1, "nonzero_share_under_grpo": 0, "tied_advantage": 0.4346}
    assert step.meter.values() == pytest.approx({f"bv_blend/{k}": v for k, v in metrics.items()}, abs=1e-4)


def test_a_fixed_weight_with_an_unscorable_rollout_and_a_group_of_one():
    # b = 0.5 x 0.2 + 0.5 x 0.5, and s^2 = 0.5 x 0.16 + 0.5 x 0.25. Alone: b = 0.6, and s^2 = 0.08.
    mixed, alone, none = advantages(
        knowing(0.2, 0.2, 8, weight=0.5), group("a", 1, None, 0), group("b", 1), group("b", None)
    )
    assert mixed == pytest.approx([0.65 / 0.205**0.5, None, -0.35 / 0.205**0.5])
    assert alone == pytest.approx([0.4 / 0.08**0.5]) and none == [None]


def test_a_cluster_that_always_ties_gives_zero_and_a_bounded_surprise():
    assert advantages(knowing(0.35, 0.35**2, 8), group("a", 0.35, 0.35, 0.35)) == [[0, 0, 0]]
    assert advantages(knowing(0, 0, 8, weight=1), group("a", 1, 1)) == [pytest.approx([10, 10])]


def test_moments_start_from_a_prior_and_then_follow_each_step():
    part = BlendedBaseline()
    advantages(part, group("a", 1, 0), group("b", 0, 0, None), group("c", 2, 2))
    assert part.state_dict()["moments"] == {0: [0.25, 0.3125, 8], 1: [2, 4.25, 8]}
    advantages(part, group("a", 1, 3))
    assert part.state_dict()["moments"] == {0: pytest.approx([1.825, 4.53125, 2.6]), 1: [2, 4.25, 8]}


def test_the_order_of_groups_changes_nothing():
    rng = np.random.default_rng(0)
    groups = [(id, *rng.random(size)) for id, size in zip("abcabc", (2, 3, 4, 5, 1, 3), strict=True)]
    forward, backward = knowing(0.5, 0.4, 8), knowing(0.5, 0.4, 8)
    for _ in range(2):
        one = advantages(forward, *(group(*each) for each in groups))
        assert one == advantages(backward, *(group(*each) for each in groups[::-1]))[::-1]
        assert forward.state_dict() == backward.state_dict()


def test_unknown_aided_and_added_groups_get_grpos_and_leave_no_trace():
    part, added = knowing(0.5, 0.5, 8), group("a", 1, 1)
    hinted = [replace(rollout, sampling_context=(9,)) for rollout in group("a", 1, 1)]
    sampled = [group("unknown", 1, 1), group("a", 1, 1, prefix=(5,)), hinted]
    assert advantages(part, *sampled, added, step=bare_step(tables=TABLES, sampled=sampled)) == [[0, 0]] * 4
    assert part.state_dict()["moments"] == {0: [0.5, 0.5, 8]}


def test_a_group_that_was_replaced_still_counts_in_the_history():
    part = BlendedBaseline()
    advantages(part, group("a", 1, 1), step=bare_step(tables=TABLES, sampled=[group("a", 0, 0)]))
    assert part.state_dict()["moments"] == {0: [0, 0.25, 8]}


def clustered(texts, clusters):
    context = bare_step(models=SimpleNamespace(embed=lambda texts: Embedder(Ngrams()).embed(texts, Ledger())))
    table = PromptClusters(clusters=clusters).compute([Problem(*each) for each in texts.items()], None, context)
    return {id: row["cluster"] for id, row in table.items()}


def test_like_prompts_share_a_cluster_in_any_order():
    texts = {f"{kind}{n}": f"{words} {n}" for kind, words in (("s", "sum the digits"), ("w", "who won")) for n in "123"}
    found = clustered(texts, 2)
    assert found["s1"] == found["s2"] == found["s3"] != found["w1"] == found["w2"] == found["w3"]
    assert clustered(dict(reversed(texts.items())), 2) == found


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_there_are_no_more_clusters_than_distinct_prompts():
    found = clustered({"a": "<image> count", "b": "<image> count", "c": "add"}, 16)
    assert found["a"] == found["b"] != found["c"] and clustered({"a": "one"}, 16) == {"a": 0}


@pytest.mark.parametrize("other", ["dapo", "dynamic_sampling"])
def test_a_filter_of_tied_groups_is_refused(other):
    with pytest.raises(UserError, match="learns from the tied groups"):
        recipe_for([other, "bv_blend"], TrainOptions())


def test_it_warns_if_it_never_acted():
    assert "no tied group" in BlendedBaseline().idle({"bv_blend/weight"})
    assert not BlendedBaseline().idle({"bv_blend/tied_advantage"})
