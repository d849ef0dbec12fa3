import numpy as np
import pytest
import torch
from scipy import stats
from support import (
    StartsLow,
    bare_step,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    rewarded,
    sample,
    trainer_for,
    weights,
)

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import ADVANTAGE, Grade, flatten
from rlvrlab.core.seams import LossTerm
from rlvrlab.methods.forgetting.bbg import Bbg
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions


def gated(batch, step=None, **options):
    for part in Bbg(**options).parts():
        batch = part.apply(batch, step or bare_step())
    return batch


def group(right, size):
    return rewarded(*[1] * right, *[0] * (size - right))


def utility(right, size, k=16):
    return stats.beta(right + 1, size - right + 1).expect(lambda p: k * (1 - p) ** (k - 1))


def advantages(batch):
    return [float(rollout.channels[ADVANTAGE][0]) for rollout in flatten(batch)]


def test_groups_of_eight_get_the_published_shares():
    step, batch = bare_step(), [group(right, 8) for right in range(9)]
    kept = gated(batch, step)
    assert kept == batch[:4]
    shares = [-each[-1].channels[ADVANTAGE][0] / 4 for each in kept]
    assert shares == pytest.approx([0.671, 0.233, 0.074, 0.021], abs=5e-4)
    assert step.meter.values()["bbg/kept_share"] == 4 / 9
    assert step.meter.values()["bbg/zero_success_weight"] == pytest.approx(shares[0])


def test_uneven_groups_are_weighed_by_the_posterior_expectation():
    counts = [(0, 1), (1, 1), (0, 3), (2, 5), (0, 16), (3, 16), (5, 64)]
    expected = np.array([utility(*each) for each in counts])
    per_rollout = [
        weight * (0.3 if place < right else -1)
        for (right, size), weight in zip(counts, expected / expected.mean(), strict=True)
        for place in range(size)
    ]
    assert advantages(gated([group(*each) for each in counts])) == pytest.approx(per_rollout, rel=1e-5)


def test_unscorable_rollouts_and_groups_without_verdicts_take_no_part():
    mixed, unjudged = rewarded(None, 1, 0, None), rewarded(0.5, 0)
    unjudged[0].correct = None
    kept = gated([mixed, unjudged, rewarded(None, None), group(1, 2)])
    assert len(kept) == 2 and advantages([mixed[1:3], kept[1]]) == pytest.approx([0.3, -1] * 2)
    assert not any(ADVANTAGE in rollout.channels for rollout in (mixed[0], mixed[3], *unjudged))


def test_zero_success_only_keeps_the_groups_that_all_failed():
    batch = [group(0, 8), group(1, 8), group(0, 8)]
    assert gated(batch, zero_success_only=True) == batch[::2] and advantages(batch[::2]) == [-1] * 16


def test_with_k_of_one_and_no_threshold_it_is_weighted_reinforce(tiny):
    ungated = {"k": 1, "threshold": 0}
    assert advantages(gated([group(1, 2), group(4, 5)], **ungated)) == pytest.approx([0.3, -1, *[0.3] * 4, -1])
    runs = [make_run(tiny(), [method]) for method in ("w_reinforce", {"bbg": ungated}, "bbg")]
    for run in runs * 2:
        run.advance()
    assert torch.equal(weights(runs[0]), weights(runs[1])) and not torch.equal(weights(runs[0]), weights(runs[2]))


def test_an_all_wrong_group_has_the_gradient_of_its_mean_log_probability(tiny):
    trainer, plain = trainer_for(tiny()), load_plain(tiny())
    wrong, right = sample(trainer.policy, size=8)
    for rollout in wrong + right:
        rollout.reward, rollout.correct = float(rollout in right), rollout in right
    ours = gradient(trainer, gated([wrong, right]), recipe_for(["bbg"], TrainOptions()).all(LossTerm))
    torch.stack([plain_logprobs(plain, rollout).mean() for rollout in wrong]).mean().backward()
    assert ours.norm() > 0.1
    torch.testing.assert_close(ours, torch.cat([p.grad.flatten() for p in plain.parameters()]), atol=1e-4, rtol=1e-3)


class WrongThenRight(StartsLow):
    def grade(self, batch, context):
        return [Grade(float(context.number > 1), context.number > 1)] * len(flatten(batch))


def test_a_step_that_keeps_no_group_moves_no_weight(tiny):
    run = make_run(tiny(), ["bbg"], rewards=[WrongThenRight()], weight_decay=0.1)
    assert run.advance()["grad_norm"] > 0
    before = weights(run)
    assert run.advance()["bbg/empty_batch"] == 1 and torch.equal(weights(run), before)


class PartialCredit(StartsLow):
    def grade(self, batch, context):
        return [Grade(0.5)] * len(flatten(batch))


def test_rewards_without_verdicts_stop_the_first_step(tiny):
    with pytest.raises(UserError, match="correct_at"):
        make_run(tiny(), ["bbg"], rewards=[PartialCredit()]).advance()


@pytest.mark.parametrize(
    "methods, reason",
    [
        (["bbg", "dynamic_sampling"], "dropping tied groups"),
        (["bbg", "dapo"], "cannot run with dapo"),
        (["bbg", "dr_grpo"], "both set the advantage"),
        (["oc_grpo", "bbg"], "sampled again with help"),
        (["bbg", {"eapo": {"teacher": "reference"}}], "another model helps"),
        (["bbg", "tandem_rl"], "another model helps"),
        (["w_reinforce", "length_penalty"], "verdicts alone"),
        ([{"bbg": {"k": 1, "threshold": 0.2}}], "largest share is 0.111"),
    ],
)
def test_what_would_undo_it_is_refused(methods, reason):
    with pytest.raises(UserError, match=reason):
        recipe_for(methods, TrainOptions())


def test_it_takes_groups_of_one_and_other_losses(tiny):
    metrics = make_run(tiny(), ["bbg", "cispo", "kl"], group_size=1).advance()
    assert metrics["bbg/kept_share"] == 1 and metrics["grad_norm"] > 0
