"""LatentRevise: its steps against plain transformers, and what it hands to training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    PROBLEM,
    VOCABULARY,
    StartsLow,
    bare_step,
    load_plain,
    make_run,
    plain_logprobs,
    serve,
    weights,
)
from test_embeddings import logprobs_given
from test_episodes import Counting

from rlvrlab.core.errors import UserError
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import ADVANTAGE, OLD_LOGPROB, Grade, Problem, Rollout, flatten
from rlvrlab.core.seams import Reward
from rlvrlab.core.service import Request, Soft
from rlvrlab.methods.recovery.latent_revise import RECOVERED, SELF_CORRECTION, LatentRevise
from rlvrlab.methods.recovery.revision import Revision, heaviest, leaks

CONTEXT, FAILURE = (0, 5, 15, 6, 16), (9, 14, 10, 11, 15, 12, 13, 8, 1)
CUE, GOLD = (18, 16), (7,)  # "a=" and "3"


class EndsInGold(Reward):
    def grade(self, batch, context):
        verdicts = [rollout.text[-1:] == rollout.problem.answer for rollout in flatten(batch)]
        return [Grade(float(verdict), verdict) for verdict in verdicts]


def failed(tokens=FAILURE, problem=PROBLEM, reward=0.0):
    rollout = Rollout.single_turn(problem, CONTEXT, tokens, [0.0] * len(tokens))
    rollout.reward, rollout.correct = reward, None if reward is None else reward >= 1
    return rollout


def step_for(folder, reward=None):
    return bare_step(models=serve(folder), rewards=[reward or StartsLow()], sampling=Sampling(max_new_tokens=9))


def revised(step, **options):
    revision = Revision(cue="a=", **options)
    return revision.revise([revision.objective(failed(), step.models["policy"])], [0], step)[0]


def loss(plain, inputs_PD):
    gold, rest = (
        logprobs_given(plain, CONTEXT + FAILURE[:4], response, len(CONTEXT), inputs_PD, 1.0)
        for response in (CUE + GOLD, FAILURE[4:])
    )
    return -gold[len(CUE) :].mean() + 0.5 * rest.mean()


def rebuilt(plain, soft):
    table = plain.get_input_embeddings()(torch.arange(len(VOCABULARY))).detach()
    return torch.einsum("pkd,pk->pd", table[soft.ids_PK], table.new_tensor(soft.weights_PK))


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_ten_steps_match_brute_force_and_their_weights_rebuild_the_prefix(tiny, kind):
    soft, plain = revised(step_for(tiny(kind))), load_plain(tiny(kind))
    table = plain.get_input_embeddings()(torch.arange(len(VOCABULARY))).detach()
    inputs = table[list(FAILURE[:4])]
    for number in range(1, 11):
        (slopes,) = torch.autograd.grad(loss(plain, inputs.requires_grad_()), inputs)
        best = [min(range(3, len(VOCABULARY)), key=lambda token, s=slope: s @ table[token]) for slope in slopes]
        assert soft.ids_PK[:, number].tolist() == best
        inputs = 0.9 * inputs.detach() + 0.1 * table[best]
    torch.testing.assert_close(rebuilt(plain, soft), inputs)
    assert (soft.weights_PK >= 0).all() and soft.weights_PK.sum(1) == pytest.approx(1)
    assert tuple(soft.ids_PK[:, 0]) == FAILURE[:4] and soft.weights_PK[:, 0] == pytest.approx(0.349, abs=5e-4)


def test_a_small_step_lowers_the_loss_and_further_than_a_random_one(tiny):
    step, plain = step_for(tiny()), load_plain(tiny())
    start, down, astray = (
        loss(plain, rebuilt(plain, revised(step, steps=1, **options))).item()
        for options in ({"gamma": 0}, {"gamma": 0.01}, {"gamma": 0.01, "direction": "random"})
    )
    assert down < min(start, astray) - 0.01
    objective = Revision(cue="a=").objective(failed(), step.models["policy"])
    assert step.models["policy"].input_gradients([objective])[0][0] == pytest.approx(start, abs=1e-4)


def test_the_prefix_is_capped_and_an_answer_may_merge_with_its_cue(tiny):
    policy = serve(tiny())["policy"]
    objective = Revision(cue="=1", max_prefix=2).objective(failed(problem=replace(PROBLEM, answer="23")), policy)
    (answer, gold), (rest, _) = objective.responses
    assert len(objective.soft) == 2 and rest == FAILURE[2:]
    assert [VOCABULARY[token] for token in answer] == ["=", "12", "3"] and gold.tolist() == [0, -0.5, -0.5]
    assert Revision(cue="=" * 125).objective(failed(), policy) is None


def test_the_stored_token_is_the_heaviest_in_all():
    soft = Soft(0, np.array([[5, 6, 7, 6], [5, 6, 7, 8]]), np.array([[0.4, 0.25, 0.1, 0.25]] * 2))
    assert heaviest(soft) == (6, 5)


def test_gamma_zero_is_plain_resampling_after_the_prefix(tiny):
    step = step_for(tiny())
    (recover, _), group = LatentRevise(gamma=0, reuse="sft").parts(), [failed((5, *FAILURE[1:]))]
    (found,) = recover.recover([group], step).values()  # its first token makes every sample right
    assert step.models.ledger.keys() == {"policy/generated"}
    seeds = [seed_of(0, RECOVERED, PROBLEM.id, 0, number) for number in range(8)]
    requests = [Request(PROBLEM, (*CONTEXT, 5, *FAILURE[1:4]), seed, written=4) for seed in seeds]
    plain = step.models["policy"].generate(requests, step.sampling)
    assert [r.tokens.tolist() for r in found] == [[5, *FAILURE[1:4], *r.tokens] for r in plain]


def test_continuations_follow_the_mixture_without_cue_or_gold(tiny):
    step, plain, seen = step_for(tiny()), load_plain(tiny()), []

    class Watching(StartsLow):
        def grade(self, batch, context):
            seen.extend(replace(rollout) for rollout in flatten(batch))
            return super().grade(batch, context)

    step.rewards = [Watching()]
    LatentRevise(cue="a=").parts()[0].apply([[failed()]], step)
    generated = sum(len(rollout) - 4 for rollout in seen)
    assert len(seen) == 8 and step.models.ledger == {"policy/scored": 10 * (4 + 3 + 5), "policy/generated": generated}
    soft = revised(step)
    for rollout in seen:
        assert tuple(rollout.tokens[:4]) == heaviest(soft) and rollout.context == CONTEXT
        expected = logprobs_given(plain, CONTEXT + FAILURE[:4], rollout.tokens[4:], 5, rebuilt(plain, soft), 1.0)
        np.testing.assert_allclose(rollout.logprobs[4:], expected.detach(), atol=1e-3)


def test_a_prefix_that_newly_spells_the_answer_is_dropped_unsampled(tiny, monkeypatch):
    assert leaks("1 2", "a+b", "a12") and leaks("12", "12 ab", "12 12") and not leaks("12", "12+1", "u12")
    step = step_for(tiny())
    monkeypatch.setattr(step.models["policy"], "lowest_tokens", lambda slopes: np.full(len(slopes), GOLD[0]))
    batch = [[failed()]]
    assert LatentRevise(cue="a=").parts()[0].apply(batch, step) == batch
    assert step.meter.values()["latent_revise/leaked_share"] == 1 and not step.models.ledger["policy/generated"]


def test_one_member_of_each_failed_group_with_a_label_is_replaced(tiny):
    step, right = step_for(tiny()), (5, *FAILURE[1:])
    batch = [
        [failed(reward=None), failed((5,)), failed(right, reward=-0.5), failed()],
        [failed(right), failed(reward=1.0)],
        [failed(right, PROBLEM.withheld())],
        [failed(right, reward=None)],
        [failed()],  # no continuation can mend its first token
    ]
    before = [list(group) for group in batch]
    after = LatentRevise(gamma=0).parts()[0].apply(batch, step)
    assert batch == before and after[1:] == batch[1:]
    assert [a is b for a, b in zip(after[0], batch[0], strict=True)] == [True, True, False, True]
    new = after[0][2]
    assert new.correct and not new.is_on_policy and new.trainable.tolist() == [False] * 4 + [True] * (len(new) - 4)
    logged = step.meter.values()
    assert logged["latent_revise/recovery_rate"] == 0.5 and logged["latent_revise/failed_length"] == 9


def test_a_right_response_that_another_reward_could_not_score_is_not_kept(tiny):
    class FailsOnTheFirst(Reward):
        def grade(self, batch, context):
            return [Grade(None, failed=not place) for place in range(len(flatten(batch)))]

    step = step_for(tiny())
    step.rewards.append(FailsOnTheFirst())
    (found,) = LatentRevise(gamma=0).parts()[0].recover([[failed((5, *FAILURE[1:]))]], step).values()
    assert [rollout.reward for rollout in found] == [1] * 7


@pytest.mark.parametrize("reuse", ["replace", "sft"])
def test_only_recovered_continuations_are_raised_and_under_the_stored_prefix(tiny, reuse):
    methods = [{"latent_revise": {"cue": "a=", "reuse": reuse, "samples": 24, "sft_weight": 3}}]
    run = make_run(tiny(), methods, rewards=[EndsInGold()], lora_rank=0, lr=0, max_grad_norm=None, group_size=2)
    updates, train_step, start, plain = [], run.trainer.train_step, weights(run), load_plain(tiny())
    run.trainer.train_step = lambda batch, *rest: updates.append(flatten(batch)) or train_step(batch, *rest)
    metrics, (rollouts,) = run.advance(), updates
    recovered = [rollout for rollout in rollouts if RECOVERED in rollout.channels]
    assert recovered and all(rollout.correct for rollout in recovered)
    assert len(rollouts) == 6 + len(recovered) * (reuse == "sft") and torch.equal(weights(run), start)

    total = 0
    for rollout in rollouts:
        logprobs = plain_logprobs(plain, rollout)
        if rollout in recovered:
            np.testing.assert_allclose(rollout.channels[OLD_LOGPROB], logprobs.detach(), atol=1e-3)
        is_imitated = reuse == "sft" and rollout in recovered
        weight = 3 / len(rollouts) if is_imitated else rollout.channels[ADVANTAGE][-1] / 6
        total = total - weight * logprobs[rollout.trainable].mean()
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(total, list(plain.parameters()))])
    assert metrics["grad_norm"] == pytest.approx(expected.norm().item(), rel=1e-3)


def test_sft_recovers_the_groups_that_dynamic_sampling_dropped(tiny):
    methods = ["dapo", "kl", "rollout_replay", {"latent_revise": {"cue": "a=", "reuse": "sft", "steps": 2}}]
    run = make_run(tiny(), methods, rewards=[EndsInGold()], group_size=2, minibatches=2)
    metrics, _ = run.advance(), run.advance()
    assert metrics["latent_revise/failed_groups"] > 3 and metrics["latent_revise/recovered_groups"]


def test_self_corrections_are_whole_phrases():
    assert all(map(SELF_CORRECTION.search, ["Wait, no.", "let me double-check", "That's wrong", "I made a mistake"]))
    assert not any(map(SELF_CORRECTION.search, ["the waiter has 3", "factually 4", "a checkerboard"]))


def test_what_it_cannot_work_with_is_refused_and_idling_is_reported(tiny, tmp_path, capsys):
    with pytest.raises(UserError, match="episode's turns"):
        make_run(tiny(), ["latent_revise"], environment=Counting())
    with pytest.raises(UserError, match="no sampled failure"):
        make_run(tiny(), ["sft", "latent_revise"])
    for reuse in ("replace", "sft"):
        with pytest.raises(UserError, match="whole responses"):
            make_run(tiny(), [{"dpo": {"pairs": "rollouts"}}, {"latent_revise": {"reuse": reuse}}])
    (part,), (control,) = LatentRevise().parts(), LatentRevise(gamma=0).parts()
    assert "gamma" in part.idle({"latent_revise/failed_groups"})
    assert "cue" not in control.idle({"latent_revise/failed_groups"})
    assert "answer column" in part.lacks([Problem("code", "write it")]) and not part.lacks([PROBLEM.withheld()])
    make_run(tiny(), ["latent_revise"], steps=1, max_new_tokens=1).train(tmp_path)
    assert "latent_revise revised nothing" in capsys.readouterr().err
