"""What both sides of the step benchmark are given."""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import add, mul
from pathlib import Path
from zlib import crc32

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP, RANK, LR = 8, 16, 3e-4
GSM8K = Path(__file__).resolve().parents[2] / "shared/data/gsm8k_train_2000.jsonl"
LONG_PROMPT_TOKENS = 1000

Row = dict  # "prompt", as messages, and "answer"


def ends_with(gold: str, response: str) -> float:
    return float(re.findall(r"\d+", response)[-1:] == [gold])


def never_tied(gold: str, response: str) -> float:
    """rlvrlab skips tied groups. A small model ties nearly all of a hard task's, which would flatter it."""
    return ends_with(gold, response) + crc32(response.encode()) / 2**36


def verified(gold: str, response: str) -> float:
    from rlvrlab import verify

    return float(verify(gold, response).correct)


@dataclass(frozen=True)
class Workload:
    rows: Callable[[int, int], list[Row]]  # from a count and a seed, in the order that both sides take them
    reward: Callable[[str, str], float]
    new_tokens: int
    steps: int
    prompts: int = 4
    held_out: Callable[[], Sequence[Row]] = field(default=list)


def asked(question: str, answer: object, system: str | None = None) -> Row:
    opening = [{"role": "system", "content": system}] if system else []
    return {"prompt": [*opening, {"role": "user", "content": question}], "answer": str(answer)}


def sums(count: int, seed: int) -> list[Row]:
    """Easy enough that most groups hold both outcomes."""
    rng = random.Random(seed)
    drawn = [(rng.randint(2, 9), rng.choice([("+", add), ("*", mul)]), rng.randint(2, 9)) for _ in range(count)]
    return [asked(f"Work out this sum for me. What is {a} {sign} {b}?", op(a, b)) for a, (sign, op), b in drawn]


def _gsm8k() -> list[dict]:
    if GSM8K.exists():
        return list(map(json.loads, GSM8K.read_text().splitlines()))
    from datasets import load_dataset

    return list(load_dataset("openai/gsm8k", "main", split="train[:2000]"))


def gsm8k(count: int, seed: int) -> list[Row]:
    chosen = random.Random(seed).sample(_gsm8k(), count)
    return [asked(row["question"], row["answer"].rpartition("####")[2].strip().replace(",", "")) for row in chosen]


def long_prompts(count: int, seed: int) -> list[Row]:
    """Worked examples, then a question. Each prompt has other examples, so only a group's samples share them."""
    from transformers import AutoTokenizer

    tokenizer, rng, examples, rows = AutoTokenizer.from_pretrained(MODEL), random.Random(seed), _gsm8k(), []
    for row in gsm8k(count, seed):
        question = "\n\nNow answer this. " + row["prompt"][0]["content"]
        bare = tokenizer.apply_chat_template(asked(question, "")["prompt"], add_generation_prompt=True)["input_ids"]
        worked = "\n\n".join(f"{each['question']}\n{each['answer']}" for each in rng.sample(examples, 20))
        rows.append(asked(tokenizer.decode(tokenizer.encode(worked)[: LONG_PROMPT_TOKENS - len(bare)]) + question, ""))
        rows[-1]["answer"] = row["answer"]
    return rows


def default_task(split: str, limit: int) -> list[Row]:
    """As in the default params.yaml."""
    from rlvrlab.data.arithmetic import word_problems

    template, system = "Question: {}\nAnswer with just the number.", "Solve the problem."
    return [asked(template.format(p["question"]), p["answer"], system) for p in islice(word_problems(split), limit)]


def default_pool(count: int, seed: int) -> list[Row]:
    rng, pool = random.Random(seed), default_task("train", 120)
    return [row for _ in range(0, count, len(pool)) for row in rng.sample(pool, len(pool))][:count]


WORKLOADS = {
    "step": Workload(sums, ends_with, new_tokens=32, steps=4),
    "gsm8k": Workload(gsm8k, never_tied, new_tokens=256, steps=1),
    "long_prompt": Workload(long_prompts, never_tied, new_tokens=32, steps=1),
    "accuracy": Workload(default_pool, verified, new_tokens=32, steps=30, held_out=lambda: default_task("test", 150)),
}
