"""Reads and ablates a model's attention heads, through hooks on each layer's output projection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import Rollout, TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY, Example, Head
from rlvrlab.engines.attention import attention_layers
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.packing import micro_batches
from rlvrlab.engines.probe import ForwardPath, Paths
from rlvrlab.engines.vision_inputs import note

Edit = Callable[[int, Tensor], Tensor]  # a layer's number and its heads' outputs, (tokens, heads, dim), to new ones


class TorchHeads:
    def __init__(
        self,
        paths: Paths,
        chat: Chat,
        micro_batch_tokens: int,
        inference: Callable[[], AbstractContextManager[None]],
        charge: Callable[[int], None],
    ) -> None:
        self.paths, self.chat, self.micro_batch_tokens = paths, chat, micro_batch_tokens
        self.inference, self.charge = inference, charge
        self.device: torch.device = paths.net.device
        self.projections = list(attention_layers(paths.net).values())
        self.shape = len(self.projections), getattr(paths.net.config.get_text_config(), "num_attention_heads", 0)
        if not all(self.shape):
            raise self._unreadable()

    def norms(self, contexts: Sequence[TokenIds]) -> np.ndarray:
        self.chat.check_fits(max(map(len, contexts), default=0), 0, "a prompt")
        norms_RLH = np.zeros((len(contexts), *self.shape), np.float32)
        seen: list[list[Tensor]] = [[] for _ in self.projections]

        def keep(layer: int, outputs_NHD: Tensor) -> Tensor:
            seen[layer].append(outputs_NHD.float().norm(dim=-1))
            return outputs_NHD

        path = self.paths.of(contexts)
        with self.inference(), self._editing(keep):
            for indices in micro_batches(contexts, contexts, self.micro_batch_tokens):
                places = path.visit([contexts[index] for index in indices])
                norms_NLH = torch.stack([torch.cat(calls) for calls in seen], dim=1).cpu().numpy()
                norms_RLH[indices] = [norms_NLH[tokens].mean(0) for tokens in places]
                for calls in seen:
                    calls.clear()
        self.charge(sum(map(len, contexts)))
        return norms_RLH

    def loss(self, examples: Sequence[Example], without: Sequence[Head] = ()) -> float:
        gates_LH = torch.ones(self.shape, device=self.device)
        for head in without:
            gates_LH[head] = 0
        path = self.paths.of([context + response for context, response in examples])
        with self.inference(), self._editing(partial(_gated, gates_LH)):
            return sum(map(float, self._loss_shares(path, examples)))

    def attribution(self, examples: Sequence[Example]) -> np.ndarray:
        gates_LH = torch.ones(self.shape, device=self.device, requires_grad=True)
        rise_LH = torch.zeros_like(gates_LH)
        path = self.paths.of([context + response for context, response in examples])
        with self.inference(), torch.enable_grad(), self._editing(partial(_gated, gates_LH)):
            for share in self._loss_shares(path, examples):
                rise_LH -= torch.autograd.grad(share, gates_LH)[0]  # zeroing moves a gate by -1
        return rise_LH.cpu().numpy()

    def attention(self, rollout: Rollout, weights_TK: np.ndarray) -> np.ndarray:
        context, response = rollout.context, tuple(rollout.tokens.tolist())
        note(rollout.images)
        self.chat.check_fits(len(context), len(response), "a prompt")
        with self.inference():
            weights = torch.as_tensor(weights_TK, dtype=torch.float32, device=self.device)
            sums = self.paths.of([context + response]).attention(context + response, weights)
        if len(sums) != len(self.projections):
            raise self._unreadable()
        self.charge(len(response))
        return torch.stack(sums).cpu().numpy()

    def _loss_shares(self, path: ForwardPath, examples: Sequence[Example]) -> Iterator[Tensor]:
        """Each micro-batch's part of the mean loss."""
        for context, response in examples:
            self.chat.check_fits(len(context), len(response), "an example's prompt")
        sequences = [context + response for context, response in examples]
        for indices in micro_batches(sequences, sequences, self.micro_batch_tokens):
            rows = [examples[index] for index in indices]
            lengths = [len(response) for _, response in rows]
            logprobs_T = path.score(rows, 1.0, LOGPROBS_ONLY)["logprobs"]
            self.charge(sum(lengths))
            yield -torch.stack([row.double().mean() for row in logprobs_T.split(lengths)]).sum() / len(examples)

    @contextmanager
    def _editing(self, edit: Edit) -> Iterator[None]:
        def hook(layer: int, projection: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            outputs_NHD = inputs[0].flatten(0, -2).unflatten(1, (self.shape[1], -1))
            return edit(layer, outputs_NHD).reshape(inputs[0].shape), *inputs[1:]

        with ExitStack() as hooks:
            for layer, projection in enumerate(self.projections):
                hooks.enter_context(projection.register_forward_pre_hook(partial(hook, layer)))
            yield

    def _unreadable(self) -> UserError:
        return UserError(
            f"a method reads attention heads, and {self.chat.name} ({type(self.paths.net).__name__}) has none that "
            "can be read. Choose a transformer, or a method that needs no heads, such as difficulty."
        )


def _gated(gates_LH: Tensor, layer: int, outputs_NHD: Tensor) -> Tensor:
    return outputs_NHD * gates_LH[layer, :, None].to(outputs_NHD.dtype)
