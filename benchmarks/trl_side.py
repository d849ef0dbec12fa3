"""A workload on TRL's GRPOTrainer."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import mean

import torch
from datasets import Dataset
from peft import LoraConfig
from timing import clock
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workloads import GROUP, LR, MODEL, RANK, Row, Workload

PAGE = 32  # tokens. Continuous batching shares only whole pages of a prompt


class Enough(Exception):
    """Ends a trial."""


def trainer_for(
    workload: Workload, rows: list[Row], scratch: Path, micro_batch: int, sampler: str, seed: int = 0
) -> GRPOTrainer:
    def reward(completions, answer, **kwargs):
        return [workload.reward(gold, turns[0]["content"]) for turns, gold in zip(completions, answer, strict=True)]

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    longest = max(len(tokenizer.apply_chat_template(row["prompt"])["input_ids"]) for row in rows)
    pages = workload.prompts * GROUP * ((longest + workload.new_tokens) // PAGE + 2)
    on_a_cpu = (
        {} if torch.cuda.is_available() else {"max_batch_tokens": 256}
    )  # its attention there is dense over a batch
    config = GRPOConfig(
        output_dir=str(scratch),
        seed=seed,
        max_steps=workload.steps,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=workload.prompts * GROUP // micro_batch,
        num_generations=GROUP,
        max_completion_length=workload.new_tokens,
        shuffle_dataset=False,
        learning_rate=LR,
        lr_scheduler_type="constant",
        loss_type="grpo",
        beta=0.0,
        bf16=False,
        activation_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=not torch.cuda.is_available(),
        use_transformers_continuous_batching=sampler == "continuous",
        # Left alone, its cache would take half of the machine's memory, and count against it.
        transformers_continuous_batching_config={"page_size": PAGE, "num_blocks": 2 * pages} | on_a_cpu,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    return GRPOTrainer(
        model=MODEL,
        reward_funcs=reward,
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
    )


def try_sampler(trainer: GRPOTrainer, limit: float | None) -> dict:
    """Times the first step's sampling alone. Past `limit` seconds it has no time."""
    generate = trainer._generate_single_turn

    def timed(*args, **kwargs):
        started = clock()
        try:
            ThreadPoolExecutor().submit(generate, *args, **kwargs).result(limit)
        except TimeoutError:
            raise Enough(None) from None
        raise Enough(clock() - started)

    trainer._generate_single_turn = timed
    return {"seconds": _trial(trainer)}


def try_micro_batch(trainer: GRPOTrainer) -> dict:
    """One forward and backward pass over responses of full length, which nothing has to sample."""
    backward = trainer.accelerator.backward

    def once(*args, **kwargs):
        backward(*args, **kwargs)
        raise Enough(True)

    response = [100] * trainer.max_completion_length
    trainer._generate_single_turn = lambda prompts, *_, **__: ([response] * len(prompts), None, None)
    trainer.accelerator.backward = once
    return {"fits": _trial(trainer)}


def _trial(trainer: GRPOTrainer) -> object:
    try:
        trainer.train()
    except Enough as result:
        return result.args[0]
    raise RuntimeError("this version of TRL never reached the trial")


def train(trainer: GRPOTrainer, is_enough: Callable[[Callable[[Path], None]], bool]) -> dict:
    """`is_enough` is asked after each step, off the clock, and is given a way to save the adapter."""
    seconds, sampling, generate = [], [], trainer._generate_single_turn

    def timed(*args, **kwargs):
        started = clock()
        result = generate(*args, **kwargs)
        sampling.append(clock() - started)
        return result

    class Clock(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            self.started = clock()

        def on_step_end(self, args, state, control, **kwargs):
            seconds.append(clock() - self.started)
            control.should_training_stop |= is_enough(trainer.model.save_pretrained)

    trainer._generate_single_turn = timed
    trainer.add_callback(Clock())
    trainer.train()
    logs = [log for log in trainer.state.log_history if "frac_reward_zero_std" in log]
    return {
        "seconds": seconds,
        "sampling_seconds": sampling,
        "tied_share": mean(log["frac_reward_zero_std"] for log in logs),
        "response_tokens": mean(log["completions/mean_length"] for log in logs),
        "version": version("trl"),
    }
