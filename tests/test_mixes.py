"""Methods that were written for one turn of text, on episodes, forks, partners and images."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import POOL, bare_step, edit_params, make_run, run_stages, serve, write_jsonl
from tiny_vision import PROBLEMS, picture, save_vision_model

from rlvrlab.core.environment import Episode, Interactive
from rlvrlab.core.episodes import advance, begin, finish, sample_groups
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import flatten
from rlvrlab.data.tables import read_problems
from rlvrlab.engines import vision_inputs
from rlvrlab.methods.baselines.dapo import DynamicSampling, Overlong
from rlvrlab.methods.reference.length_penalty import LengthPenalty
from rlvrlab.methods.selection.rollouts import Rollouts, stored_group
from rlvrlab.methods.supervision.co_rewarding import ExchangeMajorities
from rlvrlab.methods.supervision.confidence import Emrl, Intuitor
from rlvrlab.methods.supervision.noisy_label import CorruptLabels
from rlvrlab.methods.updates.ptd_po import TEACHER_IDS, PtdPo
from rlvrlab.verifiers.rewards import Math

UNLABELLED = [problem.withheld() for problem in POOL]
HOT = Sampling(max_new_tokens=30, temperature=4)


class Echo(Episode):
    def __init__(self, says, images):
        self.message = {"role": "user", "content": says} | ({"images": images} if images else {})

    def step(self, action):
        return [self.message]


class Talks(Interactive):
    columns = frozenset({"state"})
    says: str = "ab" * 10
    shows: bool = False
    max_turns: int = 3

    def reset(self, problem):
        return Echo(self.says, [picture(5)] * self.shows)


def step_in(folder, environment=None, **fields):
    return bare_step(models=serve(folder), environment=environment or Talks(), sampling=HOT, **fields)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("seeing"), "idefics3")


def test_a_length_penalty_charges_for_no_observation(tiny):
    step = step_in(tiny())
    batch = sample_groups(POOL[:2], 4, step)
    assert any(len(rollout) > 30 for rollout in flatten(batch))
    expected = [-rollout.trainable.sum() / 30 for rollout in flatten(batch)]
    assert [given.score for given in LengthPenalty().grade(batch, step)] == pytest.approx(expected)


@pytest.mark.parametrize("reward", [Emrl(), Intuitor()])
def test_confidence_covers_a_whole_response_whoever_wrote_it(tiny, reward):
    step = step_in(tiny())
    (whole,), (root,), (shared,) = (begin(UNLABELLED[:1], 1, step)[0] for _ in range(3))
    advance([root], step)
    advance([shared], step, role="reference")
    fork = root.branch(root.seed)
    finish([whole, fork, shared], step)
    scores = reward.scores([whole, fork, shared], step)
    assert len(whole.exchanges) > 1 and scores == pytest.approx([scores[0]] * 3, abs=1e-4)


def test_the_arms_own_dapo_is_the_only_one(tiny):
    recipe = make_run(tiny(), ["hidden_align", {"dapo": {"overlong_weight": 0, "max_refills": 0}}]).recipe
    assert (recipe.one(Overlong).weight, recipe.one(DynamicSampling).max_refills) == (0, 0)


def test_a_corrupted_problem_keeps_its_environments_state(tiny):
    pool = [replace(problem, answer="777", extra={"state": 1, "gold": 2}) for problem in POOL]
    step = step_in(tiny(), rewards=[Math()])
    rows = [row | {"texts": ["5"] * 4, "stops": ["finished"] * 4} for row in Rollouts(samples=4).measure(pool, step)]
    step.tables = {"rollouts": {problem.id: row for problem, row in zip(pool, rows, strict=True)}}
    corrupted = CorruptLabels(share=1, samples=4).select(pool, None, step)
    assert all((problem.answer, problem.extra) == ("5", {"state": 1}) for problem in corrupted)


def test_an_episode_too_long_for_the_teacher_is_not_tutored(tiny):
    step = step_in(
        tiny(), Talks(says="ab" * 22), tables={"hints": {problem.id: {"text": "u" * 30} for problem in POOL}}
    )
    batch = sample_groups(POOL, 1, step)
    for rollout in flatten(batch):
        rollout.correct, rollout.reward = False, 0.0
    PtdPo(template=" {hint}").parts()[1].apply(batch, step)
    tutored = {len(rollout): TEACHER_IDS in rollout.channels for rollout in flatten(batch)}
    assert tutored[min(tutored)] and not tutored[max(tutored)]


def test_a_paraphrase_keeps_the_image(seeing):
    problem = PROBLEMS[0].withheld()
    step = bare_step(models=serve(seeing), rewards=[Math()], tables={"paraphrases": {problem.id: {"text": "2+1="}}})
    original, twin = ExchangeMajorities().supervise(sample_groups([problem], 2, step), step)
    shown = [[id for id in group[0].context if id < 0] for group in (original, twin)]
    assert shown[0] == shown[1] != [] and original[0].context != twin[0].context


def test_a_paraphrases_group_stays_flat_among_trees(tiny):
    methods = [{"co_rewarding": {}}, "trace_tree"]
    run = make_run(
        tiny(),
        methods,
        pool=UNLABELLED,
        rewards=[Math()],
        environment=Talks(),
        **HOT.model_dump(include={"max_new_tokens", "temperature"}),
    )
    run.tables = {"paraphrases": {problem.id: {"text": "2+1="} for problem in POOL}}
    assert run.advance()["trace_tree/forks"] > 0


def test_a_stored_episode_keeps_its_images_for_a_fresh_process(seeing, monkeypatch):
    step = step_in(seeing, Talks(says="<image>", shows=True))
    (row,) = Rollouts(samples=4).measure(PROBLEMS[:1], step)
    step.tables = {"rollouts": {PROBLEMS[0].id: json.loads(json.dumps(row))}}
    rollout = max(stored_group(PROBLEMS[0], 4, step), key=lambda rollout: rollout.tokens.min() < 0)
    assert rollout.tokens.min() < 0 and rollout.images[-1].content() == picture(5).content()
    monkeypatch.setattr(vision_inputs, "_SEEN", vision_inputs.Recent(2**30))
    paid = step.models["policy"].heads.attention(rollout, np.ones((len(rollout), len(rollout.context) + len(rollout))))
    np.testing.assert_allclose(paid.sum(-1), len(rollout), rtol=1e-4)


@pytest.mark.parametrize("prompt", ["guess", [{"role": "user", "content": "guess"}]])
def test_one_prompt_in_many_states_is_many_problems(here, prompt):
    (here / "tools.py").write_text("def ask(x: int) -> int:\n    'Asks.'\n    return x\n")
    for split, states in {"train": [*range(20), 3], "test": range(18, 24)}.items():
        write_jsonl(here / f"data/raw/{split}.jsonl", [{"prompt": prompt, "answer": "1", "state": n} for n in states])
    edit_params(here, environment={"tools": {"functions": ["tools.py:ask"], "keep_columns": ["state"]}})
    run_stages("prepare")
    tables = "train/problems", "train/validation", "eval-test/problems"
    pool, validation, test = (
        [p.extra["state"] for p in read_problems(here / f"data/prepared/{t}.parquet")] for t in tables
    )
    assert sorted(pool + validation) == list(range(18)) and test == list(range(18, 24))
