"""Reviews, the measurements of forgetting, and training in phases. Verdicts are scripted, and the model is real."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import bare_step, make_run, rewarded, serve, weights

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import remove_folder
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import Grade, Label, Origin, Problem, flatten
from rlvrlab.core.seams import Reward
from rlvrlab.engines.embedding.embedder import Embedder
from rlvrlab.engines.embedding.encoders import Ngrams
from rlvrlab.methods.forgetting.phases import Phases
from rlvrlab.methods.forgetting.remind import RandomReview, Remind
from rlvrlab.methods.forgetting.repair_window import Case, RepairWindow, mean_reviews
from rlvrlab.methods.forgetting.turnover import Turnover
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

POOL = [Problem(str(n), f"{n}+1=", str(n + 1), {"kind": "ab"[n % 2], "level": n % 3}) for n in range(200)]
OFTEN = {"every": 1, "share": 0.5}


class Scripted(Reward):
    """Right with the chance that `rate` gives for a problem's number and the step. None is unscorable."""

    rate: Callable

    def grade(self, batch, context):
        context.meter.add("scripted/calls", 1)
        rates = [(self.rate(int(r.problem.id), context.number), r.seed % 1000 / 1000) for r in flatten(batch)]
        return [Grade(None) if rate is None else Grade(float(draw < rate), draw < rate) for rate, draw in rates]


def mostly_solved(n, step):
    return 1 if n % 3 else 0.5


def step_at(number, prompts=4, **fields):
    return replace(bare_step(**fields), number=number, prompts=prompts, stream=(0, number))


def groups(outcomes):
    batch = [rewarded(*rewards) for _, rewards in outcomes]
    for (problem, _), group in zip(outcomes, batch, strict=True):
        for rollout in group:
            rollout.problem = POOL[problem] if isinstance(problem, int) else problem
    return batch


def play(part, number, outcomes=(), pool=POOL, prompts=4):
    """One step. Returns the numbers of the problems that it claimed."""
    step = step_at(number, prompts)
    claimed = part.claim(pool, prompts, step)
    part.observe(groups(outcomes), step)
    return [int(problem.id) for problem in claimed]


def queue(part):
    return list(map(int, part.state_dict()["queue"]))


def run_on(folder, methods, rate=mostly_solved, pool=POOL[:24], **train):
    small = {"prompts_per_step": 4, "max_new_tokens": 1, "validate_every": 0, "kl_every": 0}
    return make_run(folder, methods, pool=pool, rewards=[Scripted(rate=rate)], **small | train)


def drawn(run, steps):
    """The numbers of each step's problems."""
    taken = []
    for number in range(1, steps + 1):
        run.loop.run(step := run._step(number), 0.01)
        taken.append([int(group[0].problem.id) for group in step.sampled])
        assert len(flatten(step.sampled)) == len(taken[-1]) * step.group_size
        run.done += 1
    return taken


def test_scripted_outcomes_give_the_expected_queue():
    part, right, slip = Remind(admission=1, every=2, share=0.5), (1, 1), (1, 0)
    assert play(part, 1, [(0, right), (1, slip), (2, right), (3, right)]) == [] and queue(part) == [0, 2, 3]
    assert play(part, 2, [(3, right), (4, right), (0, slip), (2, right)]) == [0, 2] and queue(part) == [3, 4, 0]
    assert play(part, 3, [(4, slip), (2, right), (5, (None, None))]) == [] and queue(part) == [3, 4, 0, 2]
    assert play(part, 4, [(3, (None, None)), (4, (1, None))]) == [3, 4] and queue(part) == [0, 2, 3]


def test_a_quarter_of_solved_problems_are_admitted():
    play(part := Remind(), 1, [(n, (1, 1)) for n in range(200)])
    assert 32 < len(queue(part)) < 68  # three deviations about 50


@pytest.mark.parametrize("prompts", [1, 4, 7, 32, 128])
@pytest.mark.parametrize("part", [Remind(admission=1), RandomReview()])
def test_a_full_queue_gives_reviews_two_in_a_hundred_places(part, prompts):
    part = part.model_copy(deep=True)
    play(part, 1, [(n, (1, 1)) for n in range(200)])
    counts = [len(play(part, number, prompts=prompts)) for number in range(2, 101)]
    assert sum(counts) == 2 * prompts and sum(counts[3::5]) == sum(counts) and max(counts) < prompts / 10 + 1


def test_places_that_found_no_problem_are_not_saved_up():
    part = Remind(admission=1, **OFTEN)
    for number in range(1, 9):
        play(part, number, [(n, (1, 1)) for n in range(20)] if number == 8 else ())
    assert play(part, 9) == [0, 1]


def test_a_review_takes_the_pools_label_and_waits_while_its_problem_is_not_eligible():
    part, voted = Remind(admission=1, **OFTEN), POOL[1].with_label(Label("7", Origin.VOTED, step=1))
    play(part, 1, [(0, (1, 1)), (voted, (1, 1))])
    step = step_at(2)
    assert part.claim(POOL[1:], 4, step) == [POOL[1]]
    part.observe(groups([(voted, (1, 1)), (replace(voted, prompt="reworded"), (0, 0))]), step)
    assert queue(part) == [0]


def test_a_group_with_a_given_opening_is_neither_fresh_nor_a_review():
    part, opened = Remind(admission=1, **OFTEN), [replace(problem, prefix=(5, 6)) for problem in POOL[:2]]
    play(part, 1, [(0, (1, 1))])
    assert play(part, 2, [(opened[0], (1, 1)), (opened[1], (1, 1)), (0, (1, 0))]) == [0] and queue(part) == [0]


def test_the_control_reviews_any_problem_seen_and_no_other():
    play(part := RandomReview(**OFTEN), 1, [(0, (0, 0)), (1, (1, 1)), (2, (1, 0)), (3, (0, 0))])
    counts = Counter(n for number in range(2, 202) for n in set(play(part, number)))
    assert counts.keys() == {0, 1, 2, 3} and counts.total() == 400 and min(counts.values()) > 78


def test_reviews_defer_problems_and_add_no_rollout(tiny):
    plain = drawn(run_on(tiny(), ["grpo"]), 5)
    ours = drawn(run_on(tiny(), [{"remind": OFTEN | {"admission": 1}}]), 5)
    assert list(map(len, ours)) == [4] * 5
    fresh = ours[0] + [n for step in ours[1:] for n in step[:2]]
    assert fresh == [n for step in plain for n in step][:12]
    assert [n for step in ours[1:] for n in step[2:]][:4] == [n for n in fresh if n % 3][:4]


@pytest.mark.parametrize("method", [{"remind": OFTEN | {"admission": 0}}, {"turnover": {"every": 1, "samples": 2}}])
def test_without_admission_or_with_turnover_training_is_exactly_the_baselines(tiny, tmp_path, method):
    plain, ours = run_on(tiny(), ["grpo"]), run_on(tiny(), [method])
    plain.train(tmp_path / "plain")
    ours.train(tmp_path / "ours")
    assert torch.equal(weights(plain), weights(ours)) and plain.service.ledger == ours.service.ledger
    assert all(theirs.items() <= own.items() for theirs, own in zip(plain.history, ours.history[-4:], strict=True))


def test_reviews_and_regenerated_groups_share_a_batch_and_its_refills(tiny):
    extra = {"extra": {"warmup_steps": 0, "boundary": "", "spacing": 1, "regenerate": 1}}
    methods = [{"remind": OFTEN | {"admission": 1}}, extra, "dynamic_sampling"]
    run = run_on(tiny(), methods, lambda n, step: n % 2, POOL, max_new_tokens=5)
    run.service.embedder = Embedder(Ngrams())
    solved = [n for n in drawn(run, 1)[0] if n % 2]
    run.loop.run(step := run._step(2), 0.01)
    problems = [group[0].problem for group in step.sampled]
    assert [bool(problem.prefix) for problem in problems] == [False] * 3 + [True] + [False] * 12
    assert [int(problem.id) for problem in problems[1:3]] == solved[:2] and step.meter.values()["remind/retired"] == 2


def test_groups_that_dapo_drops_and_refills_are_queued_and_reviewed_once(tiny):
    run = run_on(tiny(), ["dapo", {"remind": OFTEN | {"admission": 1}}], lambda n, step: 1, POOL)
    first, second = run.advance(), run.advance()
    assert (first["dynamic_sampling/kept_groups"], first["remind/queue"]) == (0, 16)
    assert (second["remind/retired"], second["remind/admitted"], second["remind/queue"]) == (2, 14, 28)


@pytest.mark.parametrize(
    "method",
    [
        {"remind": OFTEN | {"admission": 0.7}},
        {"random_review": OFTEN},
        {"repair_window": {"every": 1, "samples": 2, "delays": [0, 2], "share": 0.5}},
    ],
)
def test_a_resumed_run_is_an_unbroken_one(tiny, tmp_path, method):
    methods = [method, {"phases": {"column": "kind", "values": ["a", "b", "a"]}}, {"turnover": {"every": 2}}]
    runs = [run_on(tiny(), methods, lambda n, t: 1 if t < 2 else n % 4 / 3, POOL[:12], steps=6) for _ in range(2)]
    options = runs[0].options.model_copy(update={"checkpoint_every": 4})
    for run in runs:
        run.options = options
        run.train(tmp_path)
        remove_folder(tmp_path / "checkpoint-6")
    assert any(metrics["review/share"] for metrics in runs[0].history[5:])
    assert runs[0].history == runs[1].history and torch.equal(*map(weights, runs))


def watched(folder, part, rate, steps, pool=POOL, prompts=8, claims=None):
    """Each step's metrics, from 0. A part that revisits has its claims added to `claims`."""
    fields = {"models": serve(folder), "rewards": [Scripted(rate=rate)], "sampling": Sampling(max_new_tokens=1)}
    history = []
    for number in range(steps + 1):
        step = step_at(number, prompts, progress=number / steps, **fields)
        if number and claims is not None:
            claims += [(int(problem.id), number) for problem in part.claim(pool, prompts, step)]
        part.watch(pool, step)
        history.append({name.partition("/")[2]: value for name, value in step.meter.values().items()})
    return history


def test_turnover_counts_what_was_scripted(tiny):
    solved = [{0, 1, 2}, {1, 2, 3, 4}, {0, 4}]

    def rate(n, step):
        return None if (n, step) == (1, 4) else n in solved[step // 2]

    assert watched(tiny(), Turnover(every=2, samples=2), rate, 4, POOL[:6]) == [
        {"mastered": 3},
        {},
        {"mastered": 4, "acquired": 2, "lost": 1, "noise": 0, "retention": 2 / 3},
        {},
        {"mastered": 3, "acquired": 1, "lost": 2, "noise": 0, "retention": 3 / 5},
    ]


def test_an_unchanged_model_loses_what_the_noise_says_and_the_counts_add_up(tiny):
    history = watched(tiny(), Turnover(every=1, problems=100, samples=4), lambda n, step: 0.6, 5)
    for before, now in pairwise(history):
        assert now["acquired"] - now["lost"] == now["mastered"] - before["mastered"]
    looks_mastered = 0.6**4 + 4 * 0.6**3 * 0.4
    for name in "lost", "noise":
        mean = np.mean([metrics[name] for metrics in history[1:]])
        assert mean == pytest.approx(100 * looks_mastered * (1 - looks_mastered), abs=5)


def test_the_probe_is_the_same_in_any_order_and_has_only_trusted_labels():
    assert Turnover(problems=5).probed(POOL) == Turnover(problems=5).probed(POOL[::-1]) != POOL[:5]
    weak = [POOL[0].withheld(), POOL[1].with_label(Label("2", Origin.VOTED))]
    assert Turnover().probed([*weak, POOL[2]]) == [POOL[2]]
    with pytest.raises(UserError, match="gold or bought"):
        Turnover().probed(weak)


def test_the_repair_window_counts_reviews_after_each_delay(tiny):
    claims = []

    def rate(n, step):
        """All are lost at step 2. Two reviews mend a problem if they begin at once, and none does later."""
        own = [number for problem, number in claims if problem == n]
        return step < 2 or own == [3, 4]

    part = RepairWindow(every=2, samples=2, delays=[0, 3, 50], patience=4, share=1)
    history = watched(tiny(), part, rate, 10, POOL[:6], claims=claims)
    assert Counter(number for _, number in claims) == dict.fromkeys([3, 4, 6, 7, 8, 9], 2)
    assert history[2]["lost"] == 6 and not any("delay" in name for metrics in history[:-1] for name in metrics)
    assert {name: value for name, value in history[-1].items() if value} == {
        "delay_0/regained": 2,
        "delay_0/reviews": 2,
        "delay_3/censored": 2,
        "delay_3/reviews": 4,
    }


def test_a_case_that_mends_by_itself_or_finds_no_place_is_told_apart(tiny):
    claims, part = [], RepairWindow(every=1, samples=2, delays=[1], share=0.25)
    history = watched(tiny(), part, lambda n, t: t == 0 or (n == 0 and t > 1), 4, POOL[:6], claims=claims)
    assert len(claims) == 4 and len(dict(claims)) == 2 and history[3]["crowded_out"] == 3
    assert [history[-1][f"delay_1/{name}"] for name in ("regained", "unaided", "censored")] == [1, 1, 5]
    assert "delay_1/reviews" not in history[-1]


def test_sampling_noise_alone_makes_no_case(tiny):
    pool, options = POOL[:24], {"every": 1, "samples": 16}
    cases = watched(tiny(), RepairWindow(**options), lambda n, step: 0.75, 4, pool, claims=[])
    counts = watched(tiny(), Turnover(**options), lambda n, step: 0.75, 4, pool)
    assert sum(metrics["lost"] for metrics in cases[1:]) == 0 < 10 < sum(metrics["lost"] for metrics in counts[1:])


def test_censored_cases_count_for_as_long_as_they_were_followed():
    cases = [Case(0, 0, reviews, bool(regained)) for reviews, regained in [(0, 1), (1, 0), (2, 1), (2, 1), (4, 0)]]
    # Still lost after 0, 1, 2 and 3 reviews: 4/5, 4/5, then a third of that twice.
    assert mean_reviews(cases, 4) == pytest.approx(2 * 4 / 5 + 2 * 4 / 15)
    assert mean_reviews(cases[:2], 4) is None


def test_an_arm_has_one_schedule_of_reviews():
    with pytest.raises(UserError, match="both set the schedule of reviews"):
        recipe_for(["remind", "repair_window"], TrainOptions())


def test_remind_refuses_stored_responses():
    with pytest.raises(UserError, match="do not show what the policy solves"):
        recipe_for(["remind", "sft"], TrainOptions())


def test_phases_come_in_order_and_one_that_returns_goes_on_with_its_epoch(tiny):
    phases = {"phases": {"column": "level", "values": [0, ["1", 2], 0]}}
    steps = drawn(run_on(tiny(), [phases], pool=POOL[:48], steps=6), 6)
    assert sorted(steps[0] + steps[1] + steps[4] + steps[5]) == list(range(0, 48, 3))
    assert {n % 3 for n in steps[2] + steps[3]} == {1, 2}


def test_the_queue_outlives_a_phase(tiny):
    methods = [{"phases": {"column": "kind", "values": ["a", "b"]}}, {"remind": OFTEN | {"admission": 1}}]
    steps = drawn(run_on(tiny(), methods, lambda n, step: 1, steps=2), 2)
    assert [n % 2 for n in steps[0] + steps[1]] == [0, 0, 0, 0, 1, 1, 0, 0]


def test_phases_name_what_the_data_lacks():
    assert "Did you mean 'kind'" in Phases(column="kinds", values=["a"]).lacks(POOL)
    assert "kind is 'c'. Choose from: a, b." in Phases(column="kind", values=["a", ["b", "c"]]).lacks(POOL)
    part = Phases(column="kind", values=["a", "b"])
    assert part.lacks(POOL) is None and part.columns == {"kind"}
    with pytest.raises(UserError, match="left no problem whose kind is b"):
        part.choose(POOL[::2], 1, bare_step())
    part.choose(POOL, 1, bare_step())
    assert "no step for b" in part.idle(set())


def test_a_part_that_never_acted_says_why(tiny, tmp_path, capsys):
    run_on(tiny(), ["remind", "turnover"], lambda n, step: 0, steps=1).train(tmp_path)
    warnings = capsys.readouterr().err
    assert "remind queued no problem" in warnings and "the run was shorter" in warnings
