"""Advantages, rewards and dynamic sampling."""

import numpy as np
import pytest
from support import bare_step, make_run, rewarded

from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import grade, measure
from rlvrlab.core.meter import Meter
from rlvrlab.core.records import ADVANTAGE, Grade, flatten, is_tied
from rlvrlab.core.seams import Reward
from rlvrlab.methods.baselines.advantages import Centred, LeaveOneOut, Standardised
from rlvrlab.methods.baselines.dapo import DynamicSampling, Overlong

BASELINES = [Standardised(), Centred(), LeaveOneOut()]


def advantages(baseline, *groups):
    batch = baseline.apply(list(groups), bare_step())
    return [[r.channels[ADVANTAGE][0] if ADVANTAGE in r.channels else None for r in group] for group in batch]


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        (Standardised(), [3**0.5, *[-(3**-0.5)] * 3]),
        (Centred(), [0.75, -0.25, -0.25, -0.25]),
        (LeaveOneOut(), [1, -1 / 3, -1 / 3, -1 / 3]),
    ],
)
def test_worked_numbers(baseline, expected):
    assert advantages(baseline, rewarded(1, 0, 0, 0))[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("size", [1, 3, 7, 10])
def test_equal_rewards_and_groups_of_one_give_exactly_zero(baseline, size):
    assert advantages(baseline, rewarded(*[0.35] * size)) == [[0.0] * size]


@pytest.mark.parametrize("baseline", BASELINES)
def test_order_other_groups_and_uneven_groups_change_nothing(baseline):
    (alone,) = advantages(baseline, rewarded(1, 0.2, 0))
    assert advantages(baseline, rewarded(5, 1), rewarded(0, 0.2, 1), rewarded(3))[1] == pytest.approx(alone[::-1])


@pytest.mark.parametrize("baseline", BASELINES)
def test_an_unscorable_rollout_is_left_out_and_counted_apart(baseline):
    (without,) = advantages(baseline, rewarded(1, 0))
    assert advantages(baseline, rewarded(1, None, 0), rewarded(None)) == [[without[0], None, without[1]], [None]]
    meter = Meter()
    measure([rewarded(1, None, 0, None)], meter)
    assert (meter.values()["accuracy"], meter.values()["unscorable_share"]) == (0.5, 0.5)
    measure([rewarded(None, 1), rewarded(None, None), rewarded(0, 0), rewarded(None, 0)], meter := Meter())
    assert meter.values()["unscorable_groups_share"] == 0.25


def test_overlong_falls_linearly_over_the_buffer():
    batch = [rewarded(0, length=length) for length in (3, 6, 7, 9, 10)]
    scores = [given.score for given in Overlong(buffer=0.4).grade(batch, bare_step())]
    assert scores == pytest.approx([0, 0, -0.25, -0.75, -1])


def test_dynamic_sampling_keeps_whole_groups_and_refills_only_what_is_missing():
    refills, asked = [[rewarded(1, 1), rewarded(0, 1, 0)], [rewarded(1, 0)]], []
    step = bare_step(collect=lambda step, count: asked.append(count) or refills.pop(0))
    kept = DynamicSampling().apply([rewarded(0, 0), rewarded(1, 0, 0, 1), rewarded(1, None)], step)
    assert asked == [2, 1] and [len(group) for group in kept] == [4, 3, 2]


def test_dynamic_sampling_gives_up_after_its_refills():
    step = bare_step(collect=lambda step, count: [rewarded(0, 0) for _ in range(count)])
    assert DynamicSampling(max_refills=2).apply([rewarded(0, 0)], step) == []
    assert step.meter.values()["dynamic_sampling/refills"] == 2


def test_metrics_are_taken_before_dynamic_sampling(tiny):
    run = make_run(tiny(), ["dapo"], group_size=2, prompts_per_step=6)
    step = run._step(1)
    run.loop.run(step, lr=0.01)
    assert len(step.sampled) > 6
    assert step.meter.values()["tied_share"] == pytest.approx(np.mean([is_tied(group) for group in step.sampled]))
    assert step.meter.values()["accuracy"] == pytest.approx(np.mean([r.correct for r in flatten(step.sampled)]))


class Scripted(Reward):
    grades: list

    def grade(self, batch, context):
        return self.grades


def test_rewards_add_up_by_weight_and_the_first_verdict_stands():
    (group,) = batch = [rewarded(0, 0)]
    first, second = [Grade(1.0, True, "3"), Grade(0.0, False)], [Grade(-1.0, False), Grade(None)]
    grade(batch, [Scripted(grades=first, weight=2), Scripted(grades=second, weight=0.5)], bare_step())
    assert [(rollout.reward, rollout.answer) for rollout in group] == [(1.5, "3"), (0.0, None)]
    assert group[0].correct is True


def test_shaping_alone_makes_nothing_scorable():
    batch = [rewarded(0, 0, length=10)]
    grade(batch, [Scripted(grades=[Grade(None), Grade(1.0)]), Overlong()], bare_step())
    assert [rollout.reward for rollout in batch[0]] == [None, 0.0]


def test_one_failure_is_unscorable_and_many_stop_the_run():
    broken = Grade(None, feedback="KeyError: 'x'", failed=True)
    batch = [rewarded(*[0] * 6)]
    grade(batch, [Scripted(grades=[broken] + [Grade(1.0)] * 5)], bare_step())
    assert [rollout.reward for rollout in batch[0]] == [None] + [1.0] * 5
    with pytest.raises(UserError, match=r"failed on 3 of 6 .* KeyError"):
        grade(batch, [Scripted(grades=[broken] * 3 + [Grade(1.0)] * 3)], bare_step())
    with pytest.raises(UserError, match="NaN"):
        grade(batch, [Scripted(grades=[Grade(float("nan"))] * 6)], bare_step())
