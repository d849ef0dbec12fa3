"""What every registered method must do, at smoke size."""

import json
import re
from contextlib import chdir

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import ROOT, command, edit_params, run_stages, write_jsonl

from rlvrlab.core.files import remove_folder
from rlvrlab.pipeline import workspace
from rlvrlab.pipeline.listing import catalogue

METHODS = {row["key"]: row for row in catalogue()}
ARMS = [key for key, row in METHODS.items() if "arms" in row["under"]]
MERGES = {f"merged_{key}": key for key, row in METHODS.items() if "merges" in row["under"]}
CHANGE_NO_UPDATE = {"grpo", "reference_stats"}  # the one is the yardstick, and the other only logs
BUILDS_ON = {"hidden_align": "dapo"}  # and any other on grpo
ONLY_WHERE_VOTE_AND_GOLD_DIFFER = {"noisy_label", "majority_labels"}  # tests of their own arrange that
# Two updates a batch, or every ratio is 1. Responses of several lengths, or all averages agree.
TRAIN = {"steps": 3, "prompts_per_step": 4, "group_size": 4, "max_new_tokens": 12, "lr": 1e-4, "lora_rank": 0}
TRAIN |= {"minibatches": 2, "checkpoint_every": 1, "validate_every": 0}
# For methods whose defaults cannot act at this size, or on the lab's prompts.
OPTIONS = {"oc_grpo": {"template": " Hint: {hint}"}, "pair": {"prefix": 3}}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A workspace with an arm for each method that goes under arms, and a merge for each merger."""
    folder = tmp_path_factory.mktemp("contract") / "lab"
    workspace.create(folder, "lab", smoke=True)
    digits = [f"{a}{b}{c}" for a in "975" for b in "148" for c in "236"]
    rows = [(text, "".join(sorted(text))) for text in digits]
    write_jsonl(
        folder / "problems.jsonl",
        [
            {"prompt": f"sort {text}", "answer": gold, "demonstration": gold, "chosen": gold, "rejected": text}
            | {"paraphrase": f"sort {text[::-1]}", "hint": gold[0]}
            for text, gold in rows
        ],
    )
    edit_params(
        folder,
        warmup__data="lab",
        data__train="problems.jsonl",
        train=TRAIN,
        arms={key: {"methods": [{key: OPTIONS.get(key, {})}]} for key in ARMS},
        merges={name: {"method": key, "arms": ["grpo", "rloo"]} for name, key in MERGES.items()},
    )
    with chdir(folder):
        run_stages()
        trained = {key: weights(folder / f"models/{key}/0") for key in (*ARMS, *MERGES)}
        for last in folder.glob(".rlvrlab/scratch/train-*/*/checkpoint-3"):
            remove_folder(last)
        run_stages("train", "merge")
    return folder, trained


def weights(folder):
    tensors = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


@pytest.mark.parametrize("key", [*ARMS, *MERGES])
def test_a_method_runs_changes_the_update_and_resumes_exactly(lab, key):
    folder, trained = lab
    assert key in {row["model"] for row in json.loads((folder / "reports/summary.json").read_text())["results"]}
    assert trained[key].isfinite().all() and not torch.equal(trained[key], weights(folder / "models/base"))
    if key not in ONLY_WHERE_VOTE_AND_GOLD_DIFFER:
        assert torch.equal(trained[key], trained[BUILDS_ON.get(key, "grpo")]) == (key in CHANGE_NO_UPDATE)
    assert torch.equal(weights(folder / f"models/{key}/0"), trained[key])


def test_no_two_mergers_give_the_same_model(lab):
    assert len({lab[1][name].numpy().tobytes() for name in MERGES}) == len(MERGES)


@pytest.mark.parametrize("key", METHODS)
def test_a_method_is_explained(key):
    assert METHODS[key]["summary"]
    assert any(f"`{key}`" in page.read_text() for page in (ROOT / "docs").glob("*.md") if page.name != "results.md")


def test_the_catalogue_as_json(tmp_path):
    assert [row["key"] for row in json.loads(command(tmp_path, "rlvrlab", "methods", "--json").stdout)] == list(METHODS)


def test_the_method_on_the_docs_page_works(here):
    page = (ROOT / "docs/extending.md").read_text()
    code, params = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("python", "yaml"))
    assert len(code.splitlines()) < 30
    (here / "surprise.py").write_text(code)
    edit_params(here, arms=yaml.safe_load(params)["arms"], train__max_new_tokens=2, train__steps=6)
    run_stages()
    assert json.loads((here / "reports/summary.json").read_text())["counters"]["surprise"]["surprise/boosted"] > 0
    assert not torch.equal(weights(here / "models/surprise/0"), weights(here / "models/grpo/0"))
