"""Gradient steps for the policy."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import CORRECTION_CAP, OLD_LOGPROB, Batch, flatten
from rlvrlab.core.rows import Rows
from rlvrlab.core.seams import LossTerm, Parametrisation
from rlvrlab.core.service import LOGPROBS_ONLY
from rlvrlab.engines.logits import Diverged
from rlvrlab.engines.packing import micro_batches
from rlvrlab.engines.torch_model import TorchModel


class Trainer:
    def __init__(self, policy: TorchModel, model: Any, parametrisation: Parametrisation, **optimizer: Any) -> None:
        self.policy, self.model, self.parametrisation = policy, model, parametrisation
        self.parameters = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        self.optimizer = parametrisation.optimizer(model, **optimizer)

    def fix_old_logprobs(self, batch: Batch, terms: Sequence[LossTerm], sampling: Sampling) -> None:
        """Records the ratio's denominator for a later update, while the weights are still the sampler's."""
        if self.policy.dtype == torch.float32:  # here the sampler's own values are the trainer's, to rounding
            for rollout in flatten(batch):
                if rollout.is_on_policy and CORRECTION_CAP not in rollout.channels:
                    rollout.channels.setdefault(OLD_LOGPROB, rollout.logprobs)
        if any(OLD_LOGPROB not in rollout.channels for rollout in flatten(batch)):
            # Packed exactly as the update will be: in bfloat16, another packing moves ratios past narrow clips.
            with torch.no_grad():
                for rows in self._forward(batch, terms, sampling, Meter()):
                    _note_first_sight(rows)
                    self.policy.ledger["policy/scored"] += len(rows.logprobs_T)

    def train_step(
        self,
        batch: Batch,
        terms: Sequence[LossTerm],
        sampling: Sampling,
        meter: Meter,
        lr: float,
        max_grad_norm: float | None,
        first: bool = True,
    ) -> None:
        """One optimiser step. `first` says that the weights have not moved since the batch was sampled."""
        loss = self.backward(batch, terms, sampling, meter, first)
        norm = float(torch.nn.utils.clip_grad_norm_(self.parameters.values(), max_grad_norm or torch.inf))
        if not np.isfinite([loss, norm]).all():
            raise Diverged("the loss or its gradient is NaN or infinite")
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()
        self.policy.version += 1
        self.optimizer.zero_grad()
        meter.mean("loss", loss)
        meter.mean("grad_norm", norm)

    def backward(
        self, batch: Batch, terms: Sequence[LossTerm], sampling: Sampling, meter: Meter, first: bool = True
    ) -> float:
        """Leaves the loss's gradient on the parameters, and returns the loss."""
        self.optimizer.zero_grad()
        denominators = [term.denominator(batch, sampling) for term in terms]
        total = 0.0
        for rows in self._forward(batch, terms, sampling, meter):
            if first:
                _note_first_sight(rows)
            loss = rows.logprobs_T.new_zeros(())
            for term, denominator in zip(terms, denominators, strict=True):
                if denominator and any(map(term.needs, rows.rollouts)):
                    loss = loss + term.values(rows).sum() / denominator
            if loss.requires_grad:
                loss.backward()
            total += loss.item()
            self.policy.ledger["policy/trained"] += len(rows.logprobs_T)

        for tensor in self.parameters.values():
            if tensor.grad is None:  # as it would be had no row been skipped, so that momentum carries on
                tensor.grad = torch.zeros_like(tensor)
        return total

    def _forward(self, batch: Batch, terms: Sequence[LossTerm], sampling: Sampling, meter: Meter) -> Iterator[Rows]:
        """The rollouts that some term needs, a micro-batch at a time."""
        needed = [(number, r) for number, group in enumerate(batch) for r in group if any(t.needs(r) for t in terms)]
        groups, rollouts = [number for number, _ in needed], [rollout for _, rollout in needed]
        sequences = [(*rollout.context, *rollout.tokens.tolist()) for rollout in rollouts]
        want = reduce(or_, (term.want() for term in terms), LOGPROBS_ONLY)
        bound = {index for index, r in enumerate(rollouts) if any(t.whole_groups and t.needs(r) for t in terms)}
        for indices in micro_batches(sequences, groups, self.policy.micro_batch_tokens, bound):
            own = [rollouts[index] for index in indices]
            outputs = self.policy.forward(own, [rollout.context for rollout in own], sampling.temperature, want)
            yield Rows(own, [groups[index] for index in indices], outputs, meter)
            outputs.clear()  # or any graph that the loss did not use would outlive its micro-batch

    def state_dict(self) -> dict[str, Any]:
        weights = {name: tensor.detach() for name, tensor in self.parameters.items()}
        return {"weights": weights, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with torch.no_grad():
            for name, tensor in self.parameters.items():
                tensor.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])
        self.policy.version += 1

    def export(self, folder: Path) -> None:
        """Writes a folder that plain transformers or PEFT loads."""
        folder.mkdir(parents=True, exist_ok=True)
        self.parametrisation.export(self.model, folder)
        self.policy.chat.save(folder)


def _note_first_sight(rows: Rows) -> None:
    """Logs the sampler/trainer gap, and takes the trainer's values as the ratio's denominator."""
    ends = np.cumsum([len(rollout) for rollout in rows.rollouts])
    for rollout, logprobs in zip(
        rows.rollouts, np.split(rows.logprobs_T.detach().cpu().numpy(), ends[:-1]), strict=True
    ):
        rollout.channels.setdefault(OLD_LOGPROB, logprobs)
        if rollout.is_on_policy:
            rows.meter.mean("sampler_gap", np.abs(logprobs - rollout.logprobs)[rollout.trainable])
