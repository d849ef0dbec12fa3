"""Trains SmolVLM through `dvc repro`, from a JSONL file and image files, and reports what the steps did and cost.

    python benchmarks/vision.py FOLDER

It makes FOLDER a workspace. The problems are too few to say whether the model learns.
"""

import argparse
import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import yaml

from rlvrlab.data import shapes
from rlvrlab.pipeline import workspace
from rlvrlab.tracking import store

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PARAMS = {
    "model": MODEL,
    "data": {"train": "data/raw/train.jsonl", "eval": {"test": "data/raw/test.jsonl"}, "validation": 0},
    "prompt": {"image_options": {"do_image_splitting": False}},
    "train": {"steps": 3, "prompts_per_step": 4, "group_size": 8, "max_new_tokens": 16, "lr": 1e-4, "kl_every": 1},
    "evaluate": {"samples": 4},
    "headroom": {"problems": 0},
    "arms": {"grpo": {"methods": ["grpo", "watch.py:Watch"]}},
}
WATCH = """
from rlvrlab.core.seams import Supervisor

class Watch(Supervisor):
    "Writes a line for each call of the vision encoder."

    def eligible(self, pool, step):
        def note(*_):
            with open("encodings.txt", "a") as file:
                print("encoded", file=file)

        if step.number == 1:
            step.models["policy"].net.get_encoder("image").register_forward_hook(note)
        return pool
"""


def write_problems(folder: Path, split: str, count: int) -> None:
    lines = []
    for number, row in enumerate(islice(shapes.problems(split, size=192, words=True), count)):
        (folder / (name := f"{split}-{number}.png")).write_bytes(row["images"][0])
        lines.append(json.dumps({"question": row["question"], "image": name, "answer": row["answer"]}) + "\n")
    (folder / f"{split}.jsonl").write_text("".join(lines))


def report(folder: Path) -> None:
    import torch
    from mlflow import MlflowClient
    from peft import PeftModel
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    arm, client = folder / "models/grpo/0", MlflowClient(store.uri(folder))
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    run = next(run for run in runs if "seconds" in run.data.metrics)
    for name in ("seconds", "sampler_gap", "grad_norm", "kl", "reward", "tokens/generated"):
        print(name, [float(f"{point.value:.3g}") for point in client.get_metric_history(run.info.run_id, name)])
    print("encodings", len((folder / "encodings.txt").read_text().splitlines()))

    processor = AutoProcessor.from_pretrained(arm)
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32), arm)
    content = [{"type": "image"}, {"type": "text", "text": "How many shapes are there?"}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    image = Image.open(folder / "data/raw/test-0.png")
    inputs = processor(text=text, images=[image], do_image_splitting=False, return_tensors="pt")
    with torch.no_grad():
        after = model(**inputs).logits[0, -1]
        with model.disable_adapter():
            before = model(**inputs).logits[0, -1]
    ups = [weight for name, weight in model.named_parameters() if "lora_B" in name]
    print(f"adapted layers {len(ups)}, changed {sum(bool(weight.any()) for weight in ups)}")
    print(f"under plain PEFT, the next token's logits moved by up to {(after - before).abs().max():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    workspace.create(folder)
    (folder / "data/raw").mkdir(parents=True, exist_ok=True)
    write_problems(folder / "data/raw", "train", 12)
    write_problems(folder / "data/raw", "test", 6)
    (folder / "watch.py").write_text(WATCH)
    (folder / "params.yaml").write_text(yaml.safe_dump(PARAMS, sort_keys=False))
    for command in (["rlvrlab", "plan", "--quiet"], ["dvc", "repro"]):
        subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True)
    report(folder)


if __name__ == "__main__":
    main()
