from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import PROBLEM, bare_step, make_run, rewarded, weights

from rlvrlab.core.errors import UserError
from rlvrlab.core.images import Image
from rlvrlab.core.records import ADVANTAGE, OLD_LOGPROB, Action, Call, Exchange, Label, Origin, flatten
from rlvrlab.evaluation.summary import efficiency
from rlvrlab.methods.updates.rollout_replay import RolloutReplay
from rlvrlab.training.checkpoints import Checkpoints


def advantaged(*advantages):
    group = rewarded(*advantages)
    for rollout in group:
        rollout.channels[ADVANTAGE] = np.full(len(rollout), rollout.reward, np.float32)
    return group


def at_step(number):
    return replace(bare_step(), number=number, stream=(number,))


def trained(folder, scratch, methods, **train):
    run = make_run(folder, methods, **train)
    run.train(scratch)
    return run


def test_a_ratio_of_zero_is_grpo(tiny, tmp_path):
    arms = ["grpo"], [{"rollout_replay": {"ratio": 0}}], ["rollout_replay"]
    grpo, off, on = (weights(trained(tiny(), tmp_path / str(n), arm)) for n, arm in enumerate(arms))
    assert torch.equal(grpo, off) and not torch.equal(grpo, on)


def test_fresh_rollouts_all_stay_and_old_ones_keep_their_advantages():
    replay = RolloutReplay()
    replay.apply([advantaged(3, 0, -2, 0), advantaged(7, 5)], at_step(1))
    batch = replay.apply(fresh := [advantaged(0, 0, 0), advantaged(0, 0)], at_step(2))
    old = [rollout.channels[ADVANTAGE][0] for rollout in flatten(batch[2:])]
    assert batch[:2] == fresh and len(set(old)) == len(old) == 2 and set(old) <= {3, -2, 7, 5}
    assert len(flatten(replay.apply([advantaged(*[0] * 20)], at_step(3))[1:])) == 4  # no zero was stored


def test_age_ten_is_eligible_and_eleven_is_not_however_often_it_was_replayed():
    replay = RolloutReplay()
    replay.apply([advantaged(1)], at_step(1))
    ages = [[r.age for r in flatten(replay.apply([advantaged(0, 0)], at_step(n))[1:])] for n in range(2, 14)]
    assert ages == [*([age] for age in range(1, 11)), [], []]


def test_draws_follow_the_size_of_the_advantage():
    def shares(**options):
        replay, step = RolloutReplay(**options), at_step(2)
        replay.apply([group := advantaged(2, -1, 1)], at_step(1))
        pairs = Counter(tuple(group.index(old.rollout) for old in replay.draw(2, step)) for _ in range(8000))
        return [sum(n for pair, n in pairs.items() if pair[0] == first) / 8000 for first in range(3)], pairs

    first, pairs = shares()
    assert first == pytest.approx([0.5, 0.25, 0.25], abs=0.02)
    assert pairs[1, 0] / 8000 == pytest.approx(0.25 * 2 / 3, abs=0.02) and not pairs[0, 0]
    assert shares(priority=0)[0] == pytest.approx([1 / 3] * 3, abs=0.02)


def test_the_ratio_is_to_the_policy_that_sampled_and_clipping_is_logged_apart(tiny, tmp_path):
    run = trained(tiny(), tmp_path, ["rollout_replay"], lr=0.05, steps=5)
    for rollout, *_ in run.recipe.one(RolloutReplay).state_dict()["buffer"]:
        np.testing.assert_allclose(rollout.channels[OLD_LOGPROB], rollout.logprobs, atol=1e-4)
    last = run.history[-1]
    assert last["clip_share"] == 0 < last["reused/clip_share"] and last["sampler_gap"] < 1e-4 < last["reused/age"]


def test_a_checkpoint_keeps_rollouts_whole(tmp_path):
    problem = replace(
        PROBLEM, images=(Image("0" * 16, b"\x89PNG"), Image("1" * 16, "a.png")), extra={"k": [1, {"2": 3}]}
    )
    exchange = Exchange(Action("a", (Call("f", {"x": 1}),)), [{"role": "tool", "content": "1"}], 1, 2)
    group = [
        replace(r, problem=problem.with_label(Label("4", Origin.VOTED)), exchanges=(exchange,), context=(-(2**62), 5))
        for r in advantaged(1, -1)
    ]
    group[0].channels["ids"] = np.arange(6).reshape(3, 2)
    Checkpoints(tmp_path).save(1, {"rollouts": group})
    for before, after in zip(group, Checkpoints(tmp_path).load(1)["rollouts"], strict=True):
        np.testing.assert_equal(vars(after), vars(before))
        assert [image.source for image in after.problem.images] == [b"\x89PNG", "a.png"] and after.stop is before.stop


@pytest.mark.parametrize("other", ["sft", "dpo"])
def test_a_loss_without_a_ratio_is_refused(tiny, other):
    with pytest.raises(UserError, match="probability ratio"):
        make_run(tiny(), [other, "rollout_replay"])


def test_the_accuracy_efficiency_score():
    assert efficiency(0.1, -0.2) == pytest.approx(0.5) and efficiency(-0.1, -0.2) == pytest.approx(-0.3)
