"""ExTra's novelty and regeneration, and the prefixes that problems can carry."""

import re
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import (
    POOL,
    PROBLEM,
    bare_step,
    gradient,
    load_plain,
    make_run,
    plain_logprobs,
    rewarded,
    serve,
    trainer_for,
    weights,
    with_advantages,
)

from rlvrlab import verify
from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.grading import measure
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import (
    ADVANTAGE,
    CORRECTION_CAP,
    ENTROPY,
    Action,
    Author,
    Exchange,
    Grade,
    Problem,
    Rollout,
    Stop,
    flatten,
)
from rlvrlab.core.seams import Reward
from rlvrlab.data import routes
from rlvrlab.engines import state
from rlvrlab.engines.embedding.embedder import Embedder
from rlvrlab.engines.embedding.encoders import Ngrams
from rlvrlab.methods.baselines.advantages import Standardised
from rlvrlab.methods.baselines.losses import Clipped
from rlvrlab.methods.forgetting.outcomes import success_rates
from rlvrlab.methods.recovery.latent_revise import _failure
from rlvrlab.methods.ties import extra_regeneration
from rlvrlab.methods.ties.distinct import Distinct
from rlvrlab.methods.ties.extra_novelty import NoveltyBonus
from rlvrlab.methods.ties.extra_regeneration import Regenerate
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

SOON = {"warmup_steps": 0, "boundary": "", "spacing": 1}


class Scripted:
    """Characters for tokens, and an embedder that puts a text on a circle, at the angle that it starts with."""

    def __getitem__(self, role):
        return SimpleNamespace(decode=lambda tokens: "".join(map(chr, tokens)), encode_text=lambda t: tuple(t.encode()))

    def embed(self, texts):
        angles = np.radians([float(re.match(r"\d*", text)[0] or 0) for text in texts])
        return np.stack([np.cos(angles), np.sin(angles)], 1)


def gap(degrees):
    return 1 - np.cos(np.radians(degrees))


def bonuses(part, *groups):
    """Each group is a problem's id, its responses' angles, and their rewards."""
    batch = [
        [replace(r, problem=Problem(id, id), text=str(a)) for r, a in zip(rewarded(*rewards), angles, strict=True)]
        for id, angles, rewards in groups
    ]
    step = replace(bare_step(models=Scripted()), group_size=3)
    before = [r.channels.get(ADVANTAGE, [0])[0] for r in flatten(Standardised().apply(batch, step))]
    return np.subtract([r.channels.get(ADVANTAGE, [0])[0] for r in flatten(part.apply(batch, step))], before).tolist()


def novelty(**options):
    return NoveltyBonus(**{"bonus": 0.1, "history": 16, "memory_mb": 1} | options)


def run_of(folder, *methods, **train):
    run = make_run(folder, methods, **train)
    run.service.embedder = Embedder(Ngrams())
    return run


@pytest.mark.parametrize(
    ("options", "is_same"),
    [
        ({"bonus": 0, "regenerate": 0}, True),
        (SOON | {"bonus": 0, "warmup_steps": 3}, True),
        (SOON | {"bonus": 0}, False),
        ({"regenerate": 0}, False),
    ],
)
def test_it_is_grpo_until_either_half_acts(tiny, options, is_same):
    plain, extra = run_of(tiny(), "grpo"), run_of(tiny(), {"extra": options})
    for _ in range(4):
        plain.advance(), extra.advance()
    assert torch.equal(weights(plain), weights(extra)) == is_same


def test_a_varied_all_right_group_gets_advantages_once_its_prompt_has_a_history():
    part = novelty()
    assert bonuses(part, ("a", [0, 10, 20], [1, 0, 1])) == [0, 0, 0]
    found = bonuses(part, ("a", [50, 110, 150], [1, 1, 1]), ("b", [50, 110, 150], [1, 1, 1]))
    assert found == pytest.approx([0.1 * gap(30), 0.1 * gap(40), 0.1 * gap(40), 0, 0, 0], abs=1e-4)


def test_duplicates_and_wrong_answers_earn_nothing_and_the_bonus_is_not_standardised():
    part = novelty()
    bonuses(part, ("a", [0, 13, 27], [0, 0, 0]))
    *none, novel = bonuses(part, ("a", [13, 77, 77, 170, 250, 250], [1, 1, 1, 0, None, 1]))
    assert none == [0] * 5 and novel == pytest.approx(0.1 * gap(80), abs=1e-4)


def test_a_history_holds_the_latest_responses_and_a_steps_groups_do_not_see_each_other():
    part = novelty(history=3)
    for angles in ([90, 90, 90], [0, 0, 0]):
        bonuses(part, ("a", angles, [1, 1, 1]))
    assert bonuses(part, ("a", [90], [1]), ("a", [90], [1])) == pytest.approx([0.1, 0.1], abs=1e-4)


def test_full_memory_keeps_the_prompts_that_it_has():
    part = novelty(history=4, memory_mb=2 * (4 * 2 * 2) / 2**20)  # two histories
    for angle in (0, 90):
        found = bonuses(part, *((id, [angle, 270, 270], [1, 1, 1]) for id in "abc"))
    assert found[::3] == pytest.approx([0.1, 0.1, 0], abs=1e-4) and part.state_dict()["histories"].keys() == {"a", "b"}


def written(text, entropies=1.0, correct=False, problem=PROBLEM):
    rollout = Rollout.single_turn(problem, (0,), text.encode(), np.zeros(len(text)), text=text)
    rollout.channels[ENTROPY] = np.zeros(len(text), np.float32) + entropies
    return replace(rollout, reward=float(correct), correct=correct)


def claimed(part, *batch, pool=(PROBLEM,), number=1, room=8):
    step = replace(bare_step(models=Scripted()), number=number, prompts=8)
    part.observe(list(batch), step)
    return [bytes(problem.prefix).decode() for problem in part.claim(pool, room, step)]


@pytest.mark.parametrize(
    ("text", "options", "ends"),
    [
        ("ab\nc\ndef\ng\nhi\n.", {"spacing": 3}, [3, 9]),  # the last line break leaves only the end token
        ("a\n\nb\nc\n\nde", {"spacing": 1, "boundary": "\n\n"}, [3, 8]),
        ("ab--c---de", {"spacing": 1, "boundary": "---"}, [8]),
        ("a" * 50, {"spacing": 2, "boundary": ""}, list(range(2, 32, 2))),
        ("a", {"spacing": 1, "boundary": ""}, []),
    ],
)
def test_where_a_response_is_cut(text, options, ends):
    assert Regenerate(**options).cuts(written(text), chr) == ends


def test_an_episode_is_cut_only_in_its_first_turn():
    episode = replace(written("a\nbc.\nx\ny\nzz"), exchanges=(Exchange(Action(""), [], 5, 8),))
    assert Regenerate(spacing=1).cuts(episode, chr) == [2]


def test_the_surest_responses_surest_prefix_is_queued():
    # Its prefixes lie far apart, with mean entropies 3, 1.8 and 2.57. Its own mean, 2, is the group's lowest.
    surest = written("1\n2 \n3\n..", np.array([3, 3, 1, 1, 1, 4.5, 4.5, 0, 0]))
    models, step = Scripted(), bare_step()
    models.embed = lambda texts: np.eye(len(texts))
    part, step.models = Regenerate(warmup_steps=0, spacing=1), models
    part.observe([[written("7\n..", np.array([0, 0, 9, 9])), surest]], step)
    assert [bytes(problem.prefix) for problem in part.claim([PROBLEM], 2, step)] == [b"1\n2 \n"]


def test_a_prefix_is_judged_with_the_stored_ones_that_mean_the_same():
    part = Regenerate(warmup_steps=0, spacing=1)
    assert claimed(part, [written("90 x\n..", 2.0)]) == ["90 x\n"]
    assert claimed(part, [written("0 y\n..", 5.0)]) == ["90 x\n"]
    part, saved = Regenerate(warmup_steps=0, spacing=1), part.state_dict()
    part.load_state_dict(state.decode(*state.encode(saved)))
    assert claimed(part, [written("0 z\n..", 1.0)]) == ["90 x\n"]  # 1 and 5 average to 3
    assert claimed(part, [written("200\n..", 1.9)]) == ["200\n"]


def test_only_hard_ordinary_groups_after_the_warm_up_are_cut():
    def group(right, **fields):
        return [written("0\n..", correct=n < right, problem=replace(PROBLEM, **fields)) for n in range(4)]

    part, unjudged = Regenerate(warmup_steps=2, spacing=1), [replace(r, correct=None) for r in group(0)]
    assert not claimed(part, group(0), number=2)
    assert not claimed(part, group(2), group(0, prefix=(48,)), unjudged, number=3)
    assert len(claimed(part, group(0), group(1), number=3)) == 2
    assert not claimed(part, group(0), number=3, pool=POOL)  # its problem may no longer be drawn


def test_a_solved_group_of_one_is_not_hard():
    part, step = Regenerate(warmup_steps=0, spacing=1), replace(bare_step(models=Scripted()), group_size=1, prompts=8)
    part.observe([[written("1\n..", correct=True)], [written("2\n..")]], step)
    assert [bytes(problem.prefix) for problem in part.claim([PROBLEM], 8, step)] == [b"2\n"]


def test_the_queue_the_store_and_a_steps_places_are_bounded(monkeypatch):
    monkeypatch.setattr(extra_regeneration, "MOST_QUEUED", 9)
    monkeypatch.setattr(extra_regeneration, "MOST_STORED", 3)
    part = Regenerate(warmup_steps=0, spacing=1, regenerate=5)
    groups = [[written(f"{30 * n}\n-\n..", np.array([20.0 - n] * len(f"{30 * n}\n") + [20] * 4))] for n in range(12)]
    assert claimed(part, *groups) == ["90\n", "120\n", "150\n", "180\n"]  # half of the step's eight
    assert claimed(part, room=1) == ["210\n"] and len(claimed(part)) == 4 and not claimed(part)
    (stored,) = part.state_dict()["prefixes"].values()
    assert len(stored["vectors"]) == 3 and bytes(stored["tokens"].tolist()) == b"300\n-\n330\n-\n"


@pytest.mark.parametrize("by_torch", [0, 1], ids=["vllm", "torch and then vllm"])
def test_entropy_is_scored_where_the_sampler_gives_none(tiny, by_torch):
    step = bare_step(models=serve(tiny()), sampling=Sampling(max_new_tokens=6, temperature=0.7))
    (group,) = sample_groups([PROBLEM], 3, step)
    bare = [Rollout.single_turn(PROBLEM, r.context, r.tokens[:by_torch], r.logprobs[:by_torch]) for r in group]
    for own, r in zip(bare, group, strict=True):
        own.channels |= {ENTROPY: r.channels[ENTROPY][:by_torch]} if by_torch else {}
        caps = {CORRECTION_CAP: np.full(len(r) - by_torch, 2.0)}
        own.append(r.tokens[by_torch:], r.logprobs[by_torch:], Author.POLICY, caps)
    for rollout, scored in zip(group, extra_regeneration._entropies(bare, step).values(), strict=True):
        assert scored == pytest.approx(rollout.channels[ENTROPY], abs=1e-4)


def test_a_prefix_is_graded_and_counts_towards_the_limit_but_is_not_generated_or_trained(tiny):
    step = bare_step(models=(service := serve(tiny())), sampling=Sampling(max_new_tokens=6))
    batch = sample_groups([replace(PROBLEM, prefix=(5, 14, 6))], 6, step)
    group, plain = with_advantages(batch)[0], load_plain(tiny())
    assert all(r.text.startswith("1 2") and r.tokens[:3].tolist() == [5, 14, 6] for r in group)
    assert {len(r) for r in group if r.stop is Stop.TRUNCATED} == {6}
    assert service.ledger["policy/generated"] == sum(len(r) - 3 for r in group)
    measure(batch, step.meter)
    entropies = np.concatenate([r.channels[ENTROPY][3:] for r in group])
    assert step.meter.values()["entropy"] == pytest.approx(entropies.mean())

    trainer = trainer_for(tiny())
    (-sum(float(r.channels[ADVANTAGE][0]) * plain_logprobs(plain, r)[3:].mean() for r in group) / 6).backward()
    expected = torch.cat([dict(plain.named_parameters())[name].grad.flatten() for name in trainer.parameters])
    assert torch.allclose(gradient(trainer, batch, [Clipped(average="sequence")]), expected, atol=1e-4)


class EndsLikeGold(Reward):
    """Right when the last character's code and the answer agree modulo 3."""

    def grade(self, batch, context):
        verdicts = [ord(r.text[-1:] or " ") % 3 == int(r.problem.answer) % 3 for r in flatten(batch)]
        return [Grade(float(verdict), verdict) for verdict in verdicts]


def test_regenerated_groups_keep_their_sources_answer_and_the_batch_its_size(tiny):
    run, answers = run_of(tiny(), {"extra": SOON}, rewards=[EndsLikeGold()]), {p.id: p.answer for p in POOL}
    seen, regenerated, ordinary = set(), 0, []
    for number in range(1, 6):
        run.loop.run(step := run._step(number), 1e-3)
        assert list(map(len, step.sampled)) == [4] * 3
        for first, *others in step.sampled:
            problem = first.problem
            assert all(r.problem is problem for r in others) and problem.answer == answers[problem.id]
            assert not problem.prefix or (problem.id, problem.prefix) in seen
            regenerated += bool(problem.prefix)
            ordinary += [problem.id] * (not problem.prefix)
        seen |= {(r.problem.id, tuple(r.tokens[:n].tolist())) for r in flatten(step.sampled) for n in range(len(r))}
    assert regenerated > 1 and sorted(ordinary[:6]) == sorted(answers)  # no problem of the epoch was skipped


@pytest.mark.parametrize(
    "methods",
    [
        [{"extra": SOON}, "rollout_replay"],
        [{"extra": SOON}, "dapo"],
        [{"extra": SOON}, "trace_tree"],
        [{"extra": SOON}, "tandem_rl"],
        [{"extra": SOON | {"bonus": 0}}, {"pair": {"prefix": 2}}],
    ],
    ids=lambda methods: str(methods[1])[:20],
)
def test_it_composes_and_resumes_exactly(tiny, tmp_path, methods):
    whole, resumed = (run_of(tiny(), *methods, rewards=[EndsLikeGold()], validate_every=0) for _ in range(2))
    while whole.done < 2 or not whole.recipe.one(Regenerate).state_dict()["queue"]:
        assert whole.advance()["step"] < 10
    state.save([whole.state_dict(), whole.trainer.state_dict()], tmp_path)
    own, trainers = state.load(tmp_path)
    resumed.load_state_dict(own), resumed.trainer.load_state_dict(trainers)
    for _ in range(2):
        whole.advance(), resumed.advance()
    assert torch.equal(weights(whole), weights(resumed)) and whole.history == resumed.history
    fired = {name for metrics in whole.history[-2:] for name, value in metrics.items() if value}
    assert "extra/regenerated_groups" in fired and ("extra/bonus_share" in fired or "bonus" in methods[0]["extra"])


@pytest.mark.parametrize(
    ("methods", "said"),
    [
        (["extra", "sft"], "stored responses"),
        (["extra", "when2think"], "how a response opens"),
        (["extra", "ttrl"], "independent votes"),
        (["extra", "pair"], "reshaping the advantages"),
        ([{"extra": {"history": 4}}], "Raise history"),
        ([{"extra": {"spacing": 99}}], "Lower spacing"),
    ],
)
def test_what_cannot_work_is_refused(methods, said):
    with pytest.raises(UserError, match=said):
        recipe_for(methods, TrainOptions(group_size=8, max_new_tokens=100))


def test_other_methods_take_no_regenerated_group_for_the_problems_own():
    own, regenerated = ([written("abc", problem=replace(PROBLEM, prefix=prefix))] for prefix in ((), (97,)))
    assert success_rates([own]) == {"p": 0} and success_rates([regenerated]) == {}
    assert _failure(own) is own[0] and _failure(regenerated) is None


def test_each_half_says_why_it_never_acted():
    assert "came back" in novelty().idle(set()) and "verdicts" in novelty().idle({"extra/history_ready_share"})
    assert "warmup_steps" in Regenerate().idle(set()) and "boundary" in Regenerate().idle({"extra/hard_groups"})
    assert not novelty().idle({"extra/bonus_share"}) and not Regenerate().idle({"extra/regenerated_groups"})


def test_distinct_counts_texts_and_right_ones():
    group = [written(text, correct=text != "no") for text in ("a b", "a\n b", "b a", "no", "no")]
    rows = Distinct().measure([group, [replace(rollout, correct=None) for rollout in group]], None)
    assert rows == [{"distinct/responses": 3, "distinct/solutions": 2}, {"distinct/responses": 3}]


def test_routes_are_valid_varied_and_held_out_in_every_order():
    train, test = (list(routes.problems(split, [3])) for split in ("train", "test"))
    assert len(train) + len(test) == 9**3 and not {*map(_digits, train)} & {*map(_digits, test)}
    assert {row["demonstration"][0] == row["question"][4] for row in train} == {True, False}
    for row in islice(routes.problems("train"), 60):
        lines = [tuple(map(int, line)) for line in re.findall(r"(\d+)\+(\d)=(\d+)\n", row["demonstration"])]
        assert all(a + b == c for a, b, c in lines) and [a for a, _, _ in lines[1:]] == [c for *_, c in lines[:-1]]
        assert tuple(sorted([lines[0][0], *(b for _, b, _ in lines)])) == _digits(row)
        assert row["answer"] == str(lines[-1][2]) and verify(row["answer"], row["demonstration"]).correct


def _digits(row):
    return tuple(sorted(map(int, row["question"][4:])))


@pytest.mark.parametrize("order", [1, -1])
def test_the_bonus_comes_before_an_importance_weight_in_any_order(order):
    parts = recipe_for(["oc_grpo", "extra"][::order], TrainOptions()).parts
    names = [type(part).__name__ for part in parts]
    assert names.index("Standardised") < names.index("NoveltyBonus") < names.index("WeighOffContext")
