"""CRS and its controls."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from scipy.stats import spearmanr, zscore
from support import ROOT, VOCABULARY, edit_params, load_plain, run_stages, save_tiny_model, serve, write_jsonl
from test_heads import plain_loss, plain_norms, scale_head

from rlvrlab.core.environment import Environment
from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling, parse
from rlvrlab.core.parts import Context
from rlvrlab.core.records import Problem
from rlvrlab.data import lab
from rlvrlab.data.tables import read_problems, read_table
from rlvrlab.methods.selection import probes
from rlvrlab.methods.selection.controls import RandomSubset
from rlvrlab.methods.selection.crs import Crs, circuit_scores
from rlvrlab.methods.selection.head_discovery import HeadContrasts
from rlvrlab.methods.selection.ranking import slice_of

UNTIL_SELECT = "prepare", "pin", "check", "profile", "select"
EXAMPLES = [
    {"prompt": f"{d}{d}{d}{d}", "response": f"{d}{d}", "control_prompt": "a b ", "control_response": "=+="}
    for d in "3456789"
]
CRITICAL, SILENT = (1, 2), (0, 3)


def context_for(folder):
    return Context(sampling=Sampling(), models=serve(folder), environment=Environment(), stream=())


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """One head copies the digits that it sees to the output. The others do little, and one does nothing."""
    folder = save_tiny_model(tmp_path_factory.mktemp("planted"), num_key_value_heads=4, initializer_range=0.02)
    model, digits = load_plain(folder), [VOCABULARY.index(digit) for digit in "3456789"]
    model.model.embed_tokens.weight.data = torch.eye(len(VOCABULARY), 32)
    layer, slots = model.model.layers[CRITICAL[0]].self_attn, slice(8 * CRITICAL[1], 8 * CRITICAL[1] + 8)
    layer.v_proj.weight.data[slots] = torch.eye(32)[[*digits, 31]]
    layer.o_proj.weight.data[:, slots] = 0.2 * torch.eye(32)[[*digits, 31]].T
    scale_head(model, *SILENT, 0).save_pretrained(folder)
    return folder


def test_discovery_ranks_a_planted_head_first_and_gives_a_silent_one_zero(planted):
    survey, context = HeadContrasts(examples=EXAMPLES, shortlist="all"), context_for(planted)
    contrasts = {(row["layer"], row["head"]): row["contrast"] for row in survey.survey(context).values()}
    assert len(contrasts) == 8 and max(contrasts, key=contrasts.get) == CRITICAL
    assert contrasts[SILENT] == 0

    plain, (reasoning, controls) = load_plain(planted), survey.matched_examples(context)
    without = scale_head(plain, *CRITICAL, 0)
    on_reasoning, on_controls = (plain_loss(without, each) - plain_loss(plain, each) for each in (reasoning, controls))
    assert contrasts[CRITICAL] == pytest.approx(on_reasoning - on_controls, abs=1e-4)


def test_the_shortlist_finds_the_planted_head_and_a_real_ablation_confirms_it(planted):
    full, short = (
        dict(HeadContrasts(examples=EXAMPLES, heads=1, shortlist=size).survey(context_for(planted)))
        for size in ("all", 2)
    )
    assert len(short) == 2 and "1.2" in short
    assert all(row == full[id] for id, row in short.items())


def test_generated_probes_are_right_and_matched_in_length(tiny):
    made = list(islice(probes.generated(), 64))
    assert len({probe.prompt for probe in made}) == 64
    for probe in made:
        first, second, end = (step.partition(", ")[2] or step for step in probe.response[:-1].split(". "))
        assert all(eval(step.replace("=", "==")) for step in (first, second))
        assert first.split()[-1] == second.split()[0] and second.split()[-1] == end.split()[-1]
        assert not any(map(str.isdigit, probe.control_prompt + probe.control_response))
    context = context_for(tiny())
    reasoning, controls = HeadContrasts(probes=5).matched_examples(context)
    whole = [len(context.models["policy"].encode_text(probe.response)) for probe in made[:5]]
    assert [len(response) for _, response in reasoning] == [len(response) for _, response in controls] == whole


def test_the_presets_probes_are_worked_training_problems_of_the_lab():
    arms = yaml.safe_load((ROOT / "experiments/crs.yaml").read_text())["arms"]
    assert arms["lowest"]["methods"][0]["crs"]["examples"] == [
        {
            "prompt": row["question"],
            "control_prompt": row["question"] + lab.HINT + " ".join(map(str, row["steps"])),
            "response": row["demonstration"],
        }
        for row in islice(lab.problems("train", tiers=[2, 3, 4]), 12)
    ]


def test_the_default_share_is_46_heads_of_qwen_7b():
    class Qwen:
        shape = 28, 28

    assert Crs().kept(Qwen) == 46
    with pytest.raises(UserError, match="has 784"):
        Crs(heads=800).kept(Qwen)


def test_a_score_is_the_mean_z_score_and_a_constant_head_adds_nothing():
    norms = np.array([[1, 30, 5], [3, 10, 5 + 1e-7], [1, 10, 5], [3, 30, 5]])
    np.testing.assert_allclose(circuit_scores(norms), [0, 0, -2 / 3, 2 / 3], atol=1e-12)


def test_selection_follows_plain_transformers_whatever_the_batches_and_gold_and_never_generates(here):
    rows = [{"question": "3" * (n % 7) + f"{n}+{n % 4}=", "answer": "1"} for n in range(20, 50)]
    write_jsonl(here / "data/raw/train.jsonl", rows)
    write_jsonl(here / "other.jsonl", [row | {"answer": "2"} for row in reversed(rows)])
    write_jsonl(here / "probes.jsonl", EXAMPLES)
    options = {"examples": "probes.jsonl", "heads": 2, "share": 0.2}
    arms = {way: {"methods": [{"crs": options | {"direction": way}}]} for way in ("lowest", "middle", "highest")}
    arms["other"] = arms["lowest"] | {"data": {"train": "other.jsonl"}, "runtime": {"micro_batch_tokens": 1}}
    arms["shortest"] = {"methods": [{"by_length": {"share": 0.2}}]}
    edit_params(here, arms=arms, data__validation=0)
    run_stages(*UNTIL_SELECT)

    pool, plain = read_problems(Path("data/prepared/train/problems.parquet")), load_plain(here / "tiny")
    survey = read_table(next(Path("data/profiles").glob("*head_contrasts*/table.parquet")))
    heads = [(row["layer"], row["head"]) for row in sorted(survey.values(), key=lambda row: row["contrast"])[-2:]]
    policy = serve(here / "tiny")["policy"]
    prompts = [policy.encode([{"role": "user", "content": problem.prompt}]) for problem in pool]
    scores = zscore([plain_norms(plain, prompt)[tuple(zip(*heads, strict=True))] for prompt in prompts]).mean(1)
    ranked = [pool[index].id for index in np.argsort(scores)]

    def kept(arm):
        return {problem.id for problem in read_problems(Path(f"data/selected/{arm}/problems.parquet"))}

    assert kept("lowest") == kept("other") == set(ranked[:6])
    assert (kept("middle"), kept("highest")) == (set(ranked[12:18]), set(ranked[24:]))
    lengths = {problem.id: len(prompt) for problem, prompt in zip(pool, prompts, strict=True)}
    assert sorted(map(lengths.get, kept("shortest"))) == sorted(lengths.values())[:6]
    stats = json.loads(Path("data/selected/lowest/stats.json").read_text())["stats"]
    assert stats["crs/length_correlation"] == pytest.approx(spearmanr(scores, list(lengths.values())).statistic)
    charged = {key for file in Path("data").glob("*/*/cost.json") for key in json.loads(file.read_text())["ledger"]}
    assert charged == {"profile/policy/scored"}


def test_random_subsets_and_ties_owe_nothing_to_the_pools_order():
    pool = [Problem(str(number), "") for number in range(200)]
    first, again, other = (
        {problem.id for problem in RandomSubset(seed=seed).select(problems, None, None)}
        for seed, problems in ((0, pool), (0, pool[::-1]), (1, pool))
    )
    assert len(first) == 20 and first == again != other
    assert slice_of(pool, np.zeros(200), "lowest", 0.1).max() > 100
    assert len(slice_of(pool, np.zeros(200), "middle", 1)) == 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no probes"),
        ("\n{oops", "line 2 is not JSON"),
        ('{"prompt": "a", "response": "b"}', "line 1: control_prompt: Field required"),
        ('{"promt": "a"}', "Did you mean 'prompt'"),
        ("[1]", "line 1: "),
    ],
)
def test_a_bad_probe_file_is_explained(tmp_path, text, message):
    (tmp_path / "probes.jsonl").write_text(text)
    with pytest.raises(UserError, match=message):
        probes.read(tmp_path / "probes.jsonl")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 2.5}, "whole number"),
        ({"examples": []}, "a list of probes"),
        ({"examples": [{"prompt": "a", "response": "b"}]}, "control_prompt: this key is required"),
        ({"share": 0}, "greater than 0"),
        ({"shortlist": "some"}, r"crs.shortlist: .* or all"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        parse(Crs, options, "crs")
