from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import POOL, StartsLow, bare_step, gradient, load_plain, make_run, plain_logprobs, serve, trainer_for

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.grading import grade
from rlvrlab.core.options import Prompting, Sampling
from rlvrlab.core.records import ADVANTAGE, Grade, Problem, Rollout, flatten
from rlvrlab.core.seams import Reward
from rlvrlab.methods.baselines.advantages import Standardised
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.methods.exploration.guidance import GUIDED, Guidance
from rlvrlab.methods.exploration.oc_grpo import OcGrpo, ReplaceFailedGroups, ShortestGuidance, WeighOffContext, weights
from rlvrlab.methods.selection.rollouts import Rollouts

GUIDANCE = Guidance(template=" {hint}")
SOLVED = [replace(problem, demonstration="34567") for problem in POOL]


def test_the_worked_weights():
    ratios = np.log([0.1 / 0.5, 0.5 / 0.1, 1e-5])
    assert weights(ratios, "token", 0.01) == pytest.approx([0.2, 1, 0.01])
    assert weights(np.log([4, 0.5, 3]), "exact", 0.01) == pytest.approx([6, 6, 6])


@pytest.mark.parametrize("correction", ["token", "exact"])
def test_a_hint_that_changes_no_token_gives_grpo(tiny, correction):
    blind = Prompting(chat_template="{{ bos_token }}{{ messages[0].content[:4] }}")
    service = serve(tiny(), blind)
    trainer = service.trainer(trainer_for(tiny()).parametrisation, seed=0, lr=0.0)
    step = bare_step(models=service, rewards=[StartsLow()], sampling=Sampling(max_new_tokens=6))
    plain, guided = sample_groups(POOL, 6, step), GUIDANCE.sample([(p, "345") for p in POOL], [], 6, step)
    grade(plain, step.rewards, step)
    weigh = WeighOffContext(correction=correction, floor=0.01)
    plain, guided = Standardised().apply(plain, step), weigh.apply(Standardised().apply(guided, step), step)
    assert step.meter.counts["oc_grpo/weight"] > 20
    torch.testing.assert_close(*(gradient(trainer, batch, [Clipped()]) for batch in (plain, guided)), atol=1e-5, rtol=0)


def test_only_the_exact_mode_gives_the_unguided_gradient(tiny):
    """Over every two-token response, with a fixed baseline."""
    plain, service = load_plain(tiny()), serve(tiny())
    trainer = service.trainer(trainer_for(tiny()).parametrisation, seed=0, lr=0.0)
    unguided, guided = (0, 5, 6), (0, 5, 6, 9, 10)
    responses = list(product(range(plain.config.vocab_size), repeat=2))

    def scored(context):
        ids = torch.tensor([context + response for response in responses])
        return plain(input_ids=ids).logits[:, -3:-1].log_softmax(-1).gather(2, ids[:, -2:, None])[..., 0]

    advantages = torch.tensor([float(first % 3 == second % 2) - 0.3 for first, second in responses])
    (-(scored(unguided).sum(1).exp() * advantages).sum()).backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])

    def error(correction):
        rollouts = []
        for response, logprobs, advantage in zip(responses, scored(guided).detach(), advantages, strict=True):
            rollouts.append(
                replace(Rollout.single_turn(POOL[0], unguided, response, logprobs), sampling_context=guided)
            )
            chance = float(logprobs.sum().exp() * advantage) * len(responses)  # the mean becomes an expectation
            rollouts[-1].channels |= {ADVANTAGE: np.full(2, chance, np.float32), GUIDED: np.ones(2)}
        for part in OcGrpo(correction=correction).parts()[1:]:
            part.apply([rollouts], bare_step(models=service))
        return float((gradient(trainer, [rollouts], [Clipped(average="sum")]) - expected).norm() / expected.norm())

    assert error("exact") < 1e-4 and error("token") > 0.1 and error("none") > 0.1


class NeedsHint(Reward):
    """Right for low first digits, once the sampling prompt is `extra["needs"]` tokens longer than the training one."""

    def grade(self, batch, context):
        helped = [len(r.sampling_context) - len(r.context) >= r.problem.extra["needs"] for r in flatten(batch)]
        verdicts = [ok and grade.correct for ok, grade in zip(helped, StartsLow().grade(batch, context), strict=True)]
        return [Grade(float(verdict), verdict) for verdict in verdicts]


NEEDY = [replace(problem, extra={"needs": needs}) for problem, needs in zip(SOLVED, (0, 2, 4, 99), strict=False)]


def test_a_failed_group_gets_the_shortest_guidance_that_works_and_trains_without_it(tiny):
    step = bare_step(models=serve(tiny()), rewards=[NeedsHint()], sampling=Sampling(max_new_tokens=3, temperature=3))
    step = replace(step, group_size=32)
    grade(batch := sample_groups(NEEDY, 32, step), step.rewards, step)
    after = ReplaceFailedGroups(guidance=GUIDANCE).apply(batch, step)
    assert [new is old for new, old in zip(after, batch, strict=True)] == [True, False, False, True]
    policy, plain = step.models["policy"], load_plain(tiny())
    for group, old, text in ((after[1], batch[1], "0+1= 3"), (after[2], batch[2], "1+0= 345")):
        assert group[0].context == old[0].context and text + "a:" in policy.decode(group[0].sampling_context)
        sampled = plain_logprobs(plain, replace(group[0], context=group[0].sampling_context), 3)
        np.testing.assert_allclose(group[0].logprobs, sampled.detach(), atol=1e-4)


def test_the_fixed_variant_adds_guided_groups_beside_the_originals(tiny):
    step = bare_step(models=serve(tiny()), rewards=[NeedsHint()], sampling=Sampling(max_new_tokens=3, temperature=3))
    rows = Rollouts(samples=32).measure(NEEDY, step)
    step.tables = {"rollouts": {problem.id: row for problem, row in zip(NEEDY, rows, strict=True)}}
    table = ShortestGuidance(guidance=GUIDANCE, samples=32).compute(NEEDY, lambda b: grade(b, step.rewards, step), step)
    assert [row["hint"] for row in table.values()] == ["", "3", "345", ""]
    step.tables, batch = {"guidance": table}, sample_groups(NEEDY, 4, step)
    after = OcGrpo(variant="fixed", template=" {hint}").parts()[1].apply(batch, step)
    assert after[:4] == batch and [group[0].problem for group in after[4:]] == NEEDY[1:3]


def test_hints_are_shares_of_a_list_or_a_text_and_one_that_cannot_fit_is_skipped(tiny):
    step, steps = bare_step(models=serve(tiny())), Guidance(column="steps")
    listed = Problem("p", "1+2=", extra={"steps": [1, 2, 3, 4, 5]})
    assert [steps.hint(listed, level, step) for level in (0.2, 0.6, 1)] == ["1", "1 2 3", "1 2 3 4 5"]
    assert GUIDANCE.sample([(listed, "3" * 200)], [], 2, step) == [[]]
    assert "no problem has any" in ReplaceFailedGroups(guidance=steps).lacks(POOL)
    assert ReplaceFailedGroups(guidance=steps).lacks([*POOL, listed]) is None


def test_a_run_that_never_used_a_hint_says_so(tiny, tmp_path, capsys):
    make_run(tiny(), ["oc_grpo"], steps=1).train(tmp_path)
    assert "oc_grpo trained on no guided group" in capsys.readouterr().err
