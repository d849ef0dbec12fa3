"""PivotTrace: its signal, its thresholds and its routes."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import VOCABULARY, edit_params, load_plain, run_stages, save_tiny_model, serve

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem, flatten
from rlvrlab.core.seams import Buyer, Supervisor
from rlvrlab.data.labels import Desk
from rlvrlab.methods.selection.pivot_trace import PivotTrace
from rlvrlab.methods.selection.pivots import LongRangeAttention, find_pivots
from rlvrlab.methods.selection.triage import Thresholds
from rlvrlab.methods.supervision.majority import Ttrl
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions

UNTIL_SELECT = "prepare", "pin", "check", "profile", "select"
CONTEXT, FILLER, MARK = [0, 5, 6], VOCABULARY.index("a"), VOCABULARY.index("=")


def stored(responses, texts=None):
    """A row of the rollouts' table."""
    return {
        "context": CONTEXT,
        "tokens": responses,
        "logprobs": [[0.0] * len(tokens) for tokens in responses],
        "stops": ["finished"] * len(responses),
        "texts": texts or [""] * len(responses),
    }


def traces(folder, groups, **options):
    pool = [Problem(str(number), "") for number in range(len(groups))]
    table = {problem.id: stored(group) for problem, group in zip(pool, groups, strict=True)}
    context = Context(
        sampling=Sampling(), models=serve(folder), environment=None, stream=(), tables={"rollouts": table}
    )
    signal = LongRangeAttention(**options)
    signal.calibrate(iter(pool), context)
    return [row["trace"] for row in signal.measure(pool, context)]


def test_attention_planted_in_a_real_model_is_recovered_and_short_responses_score_zero(tmp_path):
    save_tiny_model(tmp_path, "qwen2", num_key_value_heads=4, max_position_embeddings=256, initializer_range=0.02)
    model = load_plain(tmp_path)
    model.model.embed_tokens.weight.data = torch.eye(len(VOCABULARY), 32)
    layer = model.model.layers[0].self_attn
    layer.q_proj.bias.data[11] = 4  # the second head's slowest-turning channel looks for the mark
    layer.k_proj.weight.data[11, MARK] = 1
    model.save_pretrained(tmp_path)

    marked = [MARK if place in (15, 48, 90) else FILLER for place in range(160)]
    groups = [[marked[:20], marked]] * 9 + [[[FILLER] * 200, marked]]  # the short ones must not blind calibration
    *short, found = traces(tmp_path, groups, heads=1)
    assert find_pivots(found, 95, 10) == [15, 48, 90]
    assert all(find_pivots(trace, 95, 10) == [] for trace in short)


def test_the_trace_is_the_windowed_mean_over_the_heads_that_look_furthest(tiny):
    rng, plain = np.random.default_rng(0), load_plain(tiny())
    responses = [rng.integers(3, 20, length).tolist() for length in (9, 14, 6, 11, 12, 7, 8, 10, 15, 13)]

    @torch.no_grad()
    def received(tokens):
        layers = plain(input_ids=torch.tensor([CONTEXT + tokens]), output_attentions=True).attentions
        heads = torch.cat(layers, dim=1)[0, :, 3:, 3:].numpy()
        return np.array([[head[t + 2 : t + 5, t].mean() for t in range(len(tokens) - 2)] for head in heads])

    chosen = np.mean([received(tokens).mean(1) for tokens in responses[:8]], axis=0).argsort()[-2:]
    measured = traces(tiny(), [[tokens * 2, tokens] for tokens in responses], window=(2, 5), heads=0.25)
    for trace, tokens in zip(measured, responses, strict=True):
        np.testing.assert_allclose(trace, received(tokens)[chosen].mean(0), atol=1e-5)


def test_a_pivot_is_high_prominent_and_apart():
    trace = np.zeros(400)
    trace[[50, 55, 120]] = 1.0, 0.9, 0.8  # the second is too near the first
    trace[200:220], trace[[201, 218]] = 0.7, (0.75, 0.71)  # the second barely rises from its plateau
    trace[300] = 0.5  # below the 95th percentile
    assert find_pivots(trace.tolist(), 95, 10) == [50, 120, 201]
    assert find_pivots([0.25] * 50, 95, 10) == []


def test_thresholds_on_worked_numbers():
    scores = np.arange(10.0)
    fitted = Thresholds.fit(scores, np.array([1, 0.9, 0.5, 0.6, 0.4, 0.3, 0.2, 0.2, 0.1, 0]), 2)
    assert fitted == Thresholds(easy=2.5, annotate=5.5, hopeless=7.5)  # exactly 0.7 and 0.2 are not below
    assert scores[fitted.retains(scores)].tolist() == [3, 4, 5, 6, 7]
    assert scores[fitted.annotates(scores)].tolist() == [6, 7]
    # Only probes outside the range fall below 0.3.
    assert Thresholds.fit(scores[:6], np.array([1, 1, 0.5, 0.5, 0.3, 0]), 2) == Thresholds(2.5, None, 4.5)
    missing = Thresholds.fit(scores, np.ones(10), 2)
    assert missing == Thresholds() and missing.annotates(scores).all()
    assert Thresholds.fit(np.full(3, 0.1), np.zeros(3), 3).retains(np.array([0.1])).all()


def triage(pool=None, **options):
    """Problem n has n pivots in 200 - n tokens, and is failed n // 5 times in 20."""
    pool = pool or [Problem(f"{n}", f"{n}", "right") for n in np.random.default_rng(0).permutation(100)]
    tables = {"rollouts": {}, "long_range_attention": {}}
    for n in range(100):
        texts = ["wrong"] * (n // 5) + ["right"] * (20 - n // 5)
        tables["rollouts"][f"{n}"] = stored([[FILLER] * (200 - n)] * 20, texts)
        tables["long_range_attention"][f"{n}"] = {"trace": [0, 1, 0] * n}
    purchased, graded = set(), set()

    def grade(batch):
        for rollout in flatten(batch):
            graded.add(rollout.problem.id)
            rollout.correct = rollout.text == rollout.problem.answer
            rollout.reward = float(rollout.correct)

    desk = Desk(pool, "arm", purchased)
    context = Context(sampling=Sampling(), models=None, environment=None, stream=(), tables=tables, desk=desk)
    selector = PivotTrace(**{"samples": 20, "spacing": 1, "probes": 20, "smoothing": 2} | options)
    kept = selector.select([problem.withheld() for problem in pool], grade, context)
    labelled, voted = ({int(p.id) for p in kept if p.is_unlabelled is wanted} for wanted in (False, True))
    assert graded <= purchased == set(map(str, labelled))
    logged = {key.partition("/")[2]: value for key, value in context.meter.values().items()}
    assert sum(logged[route] for route in ("probes", "annotate", "vote", "discard")) == 100
    return labelled, voted, logged


def test_routes_partition_the_pool_and_only_purchased_labels_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled, voted, logged = triage()
    probes = set(range(2, 100, 5))  # the first pairs below 0.7, 0.3 and 0.2: 32 and 37, 72 and 77, 82 and 87
    assert [logged[f"threshold_{name}"] for name in ("easy", "annotate", "hopeless")] == [34.5, 74.5, 84.5]
    assert labelled == probes | set(range(75, 85)) and voted == set(range(35, 75)) - probes
    assert [logged[route] for route in ("probes", "annotate", "vote", "discard")] == [20, 8, 32, 40]
    assert [logged["length_correlation"], logged["accuracy_correlation"]] == pytest.approx([-1, -1])

    scrambled = [Problem(f"{n}", f"{n}", "right" if n in probes else "wrong") for n in range(100)]
    assert triage(scrambled)[:2] == (labelled, voted)
    assert triage([replace(problem, answer="wrong") for problem in scrambled])[1] != voted


def test_a_cap_buys_the_most_uncertain_and_the_controls_rank_otherwise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled, voted, logged = triage(max_labels=23)
    assert labelled - set(range(2, 100, 5)) == {81, 83, 84} and 80 in voted and logged["over_cap"] == 5
    assert triage(max_labels=0)[:2] == (set(), set(range(100)))
    assert triage(rank_by="density")[2]["threshold_easy"] == pytest.approx((32 / 168 + 37 / 163) / 2)
    assert triage(rank_by="length")[2]["accuracy_correlation"] == pytest.approx(1)
    assert abs(triage(rank_by="random")[2]["length_correlation"]) < 0.3


def test_defaults_on_a_small_pool_of_short_responses_say_that_the_signal_is_flat(here, capsys):
    edit_params(here, arms={"arm": {"methods": ["pivot_trace"]}})
    run_stages(*UNTIL_SELECT)
    assert "signal is flat" in capsys.readouterr().err
    stats = json.loads(Path("data/selected/arm/stats.json").read_text())["stats"]
    assert (stats["selected"], stats["labels"], stats["origin/none"]) == (25, 7, 18)


def test_a_person_is_asked_for_the_probes_and_then_for_the_annotate_route(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/labels").mkdir(parents=True)
    pool, asked = [Problem(f"{n}", f"{n}") for n in range(100)], []
    monkeypatch.setattr("rlvrlab.data.label_sheets.key", lambda problem: problem.id.zfill(16))
    for _ in range(2):
        with pytest.raises(UserError, match=r"needs \d+ labels"):
            triage(pool)
        (request,) = (
            path for path in Path("data/to_label").glob("*.csv") if not Path("data/labels", path.name).exists()
        )
        rows = list(csv.DictReader(request.read_text(encoding="utf-8-sig").splitlines()))
        asked.append({int(row["prompt"]) for row in rows})
        answers = [f"{row['id']},{'' if row['prompt'] in ('2', '52', '80') else 'right'}\n" for row in rows]
        Path("data/labels", request.name).write_text("id,answer\n" + "".join(answers))
    assert asked == [set(range(2, 100, 5)), set(range(75, 85)) - {77, 82}]
    labelled, voted, _ = triage(pool)
    assert labelled == (asked[0] | asked[1]) - {2, 52, 80} and {52, 80} < voted and 2 not in voted


def test_it_votes_unless_another_method_makes_the_weak_labels():
    def supervisors(*methods):
        recipe = recipe_for(methods, TrainOptions())
        assert recipe.all(Buyer) == [PivotTrace()]
        return recipe.all(Supervisor)

    assert supervisors("pivot_trace") == [Ttrl()]
    assert supervisors("pivot_trace", {"ttrl": {"min_share": 0.5}}) == [Ttrl(min_share=0.5)]
