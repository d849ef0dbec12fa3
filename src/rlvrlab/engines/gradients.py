"""Gradients of single responses, for a merger's calibration."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from torch import Tensor

from rlvrlab.core.records import Rollout
from rlvrlab.core.service import LOGPROBS_ONLY
from rlvrlab.engines.torch_model import TorchModel


class Gradients:
    def __init__(self, policy: TorchModel) -> None:
        self.policy = policy

    def backward(self, rollout: Rollout, temperature: float, receive: Callable[[str, Tensor], None]) -> None:
        """Each gradient is dropped as soon as it is received, so they are never all in memory."""

        def hand_over(name: str, weight: Tensor) -> None:
            assert weight.grad is not None
            receive(name, weight.grad)
            weight.grad = None

        logprobs_T = self.policy.forward([rollout], [rollout.context], temperature, LOGPROBS_ONLY)["logprobs"]
        with ExitStack() as hooks:
            for name, weight in self.policy.net.named_parameters():
                hooks.enter_context(weight.register_post_accumulate_grad_hook(partial(hand_over, name)))
            logprobs_T[logprobs_T.new_tensor(rollout.trainable).bool()].sum().backward()
        self.policy.ledger["policy/trained"] += len(rollout)

    def save(self, table: dict[str, Tensor], folder: Path) -> None:
        """As a checkpoint, because transformers stores some weights under other names and shapes than it runs."""
        for name in table:
            table[name] = table[name].bfloat16()
        self.policy.net.save_pretrained(folder, state_dict=table)
