"""A workload on rlvrlab, with the arithmetic that it needs counted."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import torch
from timing import clock
from workloads import GROUP, LR, MODEL, RANK, Row, Workload, never_tied

from rlvrlab.core.options import Prompting, Runtime, Sampling
from rlvrlab.core.recipe import Recipe
from rlvrlab.core.records import ADVANTAGE, Grade, Problem, Rollout, flatten
from rlvrlab.core.seams import Curriculum, Reward, Transform
from rlvrlab.core.service import Request
from rlvrlab.engines.packing import PrefixTree
from rlvrlab.engines.service import Service
from rlvrlab.engines.source import pin
from rlvrlab.pipeline.recipes import recipe_for
from rlvrlab.training.options import TrainOptions
from rlvrlab.training.run import Run

HELD_OUT_SAMPLES = 2


def serve(folder: Path) -> Service:
    return Service({"policy": folder}, Prompting(), Runtime(dtype="float32", engine="torch"))


def problems_of(rows: list[Row]) -> list[Problem]:
    return [Problem(str(number), row["prompt"], row["answer"]) for number, row in enumerate(rows)]


def train(
    workload: Workload,
    rows: list[Row],
    scratch: Path,
    is_enough: Callable[[Callable[[Path], None]], bool],
    seed: int,
    endless: bool = False,
) -> dict:
    """`is_enough` is asked after each step, off the clock. `endless` responses never stop early, and never tie."""
    reward = never_tied if endless else workload.reward
    sampled: list[Rollout] = []

    class Scored(Reward):
        def grade(self, batch, context):
            return [Grade(reward(rollout.problem.answer, rollout.text)) for rollout in flatten(batch)]

    class InOrder(Curriculum):
        def choose(self, pool, count, step):
            return list(pool[(step.number - 1) * count : step.number * count])

    class Noted(Transform):
        def apply(self, batch, step):
            sampled[:] = flatten(batch)
            return batch

    pin(MODEL, scratch)
    options = TrainOptions(
        steps=workload.steps,
        prompts_per_step=workload.prompts,
        group_size=GROUP,
        max_new_tokens=workload.new_tokens,
        lr=LR,
        lora_rank=RANK,
        kl_every=0,
    )
    recipe = recipe_for(["grpo"], options, rewards=[Scored()])
    parts = [InOrder() if isinstance(part, Curriculum) else part for part in recipe.parts]
    run = Run(Recipe([*parts, Noted()]), options, serve(scratch), seed, problems_of(rows))

    if endless:
        run.service["policy"].stop_ids = frozenset()
    spent: Counter[str] = Counter()
    _time(run.service["policy"], "generate", spent, "sampling")
    _time(run.trainer, "train_step", spent, "training")
    seconds, flops = [], Counter()
    while not run.is_over():
        started = clock()
        run.advance()
        seconds.append(clock() - started)
        flops["sampling"] += _flops(run, sampled, passes=1)
        flops["training"] += _flops(run, [r for r in sampled if r.channels[ADVANTAGE].any()], passes=2)
        if is_enough(run.trainer.export):
            break
    return {
        "seconds": seconds,
        "tied_share": mean(step["tied_share"] for step in run.history),
        "prompt_tokens": mean(step["length/prompt"] for step in run.history),
        "response_tokens": mean(step["length/response"] for step in run.history),
        "phases": {name: {"seconds": spent[name], "gflop": flops[name] / 1e9} for name in spent},
    }


def _time(owner: object, method: str, spent: Counter, name: str) -> None:
    call = getattr(owner, method)

    def timed(*args, **kwargs):
        started = clock()
        result = call(*args, **kwargs)
        spent[name] += clock() - started
        return result

    setattr(owner, method, timed)


def _flops(run: Run, rollouts: list[Rollout], passes: int) -> float:
    """The least that these rollouts need: each distinct prefix once, and nothing twice.

    Under LoRA, the backward pass repeats each frozen weight's product once, and attention's and the adapter's twice.
    """
    if not rollouts:
        return 0.0
    net = run.trainer.policy.net
    config, head = net.config, net.get_output_embeddings().weight.numel()
    adapter = sum(tensor.numel() for tensor in run.trainer.parameters.values())
    body = sum(tensor.numel() for tensor in net.parameters()) - adapter - head  # the embedding is tied to the head
    tree = PrefixTree.of([(*r.context, *r.tokens[:-1].tolist()) for r in rollouts])
    predicting = {node for path, r in zip(tree.paths, rollouts, strict=True) for node in path[len(r.context) - 1 :]}
    attention = 2 * config.num_hidden_layers * config.hidden_size * float((tree.positions + 1).sum())
    frozen = body * len(tree.tokens) + head * len(predicting)
    return 2 * (frozen + attention if passes == 1 else 2 * frozen + 3 * (attention + adapter * len(tree.tokens)))


def matrix_throughput() -> float:
    """GFLOP/s of one large float32 product, at its best of several tries and of PyTorch's libraries."""
    on_gpu = torch.cuda.is_available()
    size, products = (8192 if on_gpu else 2048), [torch.mm]
    left, right = torch.randn(2, size, size, device="cuda" if on_gpu else "cpu")
    if not on_gpu and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(right, size)
        products.append(lambda inputs, _: torch.ops.mkldnn._linear_pointwise(inputs, packed, None, "none", [], ""))
    seconds = []
    for product in products * 5:
        started = clock()
        product(left, right)
        seconds.append(clock() - started)
    return 2 * size**3 / min(seconds) / 1e9


def accuracy(workload: Workload, name: str, scratch: Path) -> float:
    """Either side's adapter on the held-out problems, sampled with the same random numbers."""
    pin(name, scratch)
    model, problems = serve(scratch)["policy"], problems_of(list(workload.held_out())) * HELD_OUT_SAMPLES
    requests = [Request(problem, model.encode(problem.prompt), seed) for seed, problem in enumerate(problems)]
    rollouts = model.generate(requests, Sampling(max_new_tokens=workload.new_tokens))
    return mean(workload.reward(rollout.problem.answer, rollout.text) for rollout in rollouts)
