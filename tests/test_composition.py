"""Methods from four seams in one arm, through the real stages."""

import json

import pytest
from support import edit_params, run_stages, save_tiny_model, write_jsonl

from rlvrlab.core.files import remove_folder

LUCKY = """
from rlvrlab.core.records import Grade, flatten
from rlvrlab.core.seams import Reward

class Lucky(Reward):
    def grade(self, batch, context):
        verdicts = [r.text[:1] in tuple("0123") for r in flatten(batch)]
        return [Grade(float(right), right) for right in verdicts]
"""
FIRED = "oc_grpo/guided_groups", "oc_grpo/weight", "rollout_replay/replayed", "hidden_align/prompts", "reused/age"


def compose(folder, variant):
    save_tiny_model(folder / "tiny", max_position_embeddings=512)  # room for the probes of crs
    (folder / "lucky.py").write_text(LUCKY)
    rows = [{"question": f"{a}+{b}=", "answer": "1", "demonstration": "34567"} for a in range(8) for b in range(5)]
    write_jsonl(folder / "data/raw/train.jsonl", rows[:28])
    methods = [
        {"crs": {"share": 0.5, "probes": 2}},
        {"oc_grpo": {"template": " {hint}", "variant": variant, "samples": 4}},
        {"rollout_replay": {"max_age": 3}},
        {"hidden_align": {"markers": list("0123456789"), "weight": 1}},
    ]
    train = {"steps": 6, "prompts_per_step": 4, "group_size": 6, "max_new_tokens": 4, "temperature": 4.0}
    train |= {"lr": 1e-3, "lora_rank": 2, "minibatches": 2, "checkpoint_every": 3}
    edit_params(folder, rewards=["lucky.py:Lucky"], train=train, arms={"all": {"methods": methods}})


def outputs(folder):
    return {file.name: file.read_bytes() for file in (folder / "models/all/0").iterdir()}


@pytest.mark.parametrize("variant", ["adaptive", "fixed"])
def test_each_method_acts_and_the_arm_resumes_exactly(here, capsys, variant):
    compose(here, variant)
    run_stages()
    summary, unbroken = json.loads((here / "reports/summary.json").read_text()), outputs(here)
    assert summary["selection"]["all"]["selected"] < summary["selection"]["all"]["pool"]
    assert all(summary["counters"]["all"][name] > 0 for name in FIRED)
    remove_folder(next(here.glob(".rlvrlab/scratch/train-*/*/checkpoint-6")))
    run_stages("train")
    assert "resuming after step 3" in capsys.readouterr().err and outputs(here) == unbroken
