"""One model in one role: it generates and scores, and charges the ledger for both."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from rlvrlab.core.options import Runtime, Sampling
from rlvrlab.core.records import ENTROPY, STEERED, Problem, Rollout, TokenIds, joined
from rlvrlab.core.service import (
    FROM_PARTNER,
    LOG_IMPORTANCE,
    LOGPROBS_ONLY,
    Keep,
    Ledger,
    Objective,
    Request,
    Scores,
    Want,
)
from rlvrlab.engines import cpu_linear, cpu_sampling, loading
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.chat_model import ChatModel
from rlvrlab.engines.devices import choose_dtype, precision, reuse_freed_memory
from rlvrlab.engines.embeddings import Embeddings
from rlvrlab.engines.heads import TorchHeads
from rlvrlab.engines.in_step import Reader, sample_in_step
from rlvrlab.engines.logits import Draft
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import micro_batches
from rlvrlab.engines.probe import ForwardPath, Paths
from rlvrlab.engines.vision import Vision, language_half
from rlvrlab.engines.vision_inputs import note


class TorchModel(ChatModel):
    partner: Callable[[str], "TorchModel"]  # the model in another role, which its service finds

    def __init__(self, role: str, model: Any, chat: Chat, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(role, chat, ledger)
        self.view: Callable[[], AbstractContextManager[None]] = nullcontext  # entered around every call
        self.make_room: Callable[[], None] = lambda: None  # called before it computes, for whatever shares its device
        self.version = 0  # of its weights
        self._memory: Memory | None = None

        # Dropout stays off, in training too: sampler and trainer must be one distribution.
        model.eval()
        self.net = model.get_base_model() if hasattr(model, "peft_config") else model
        self.device: torch.device = self.net.device
        self.dtype = choose_dtype(runtime, self.device)
        self.micro_batch_tokens = runtime.micro_batch_tokens or loading.micro_batch_tokens(self.net)
        self._budget_is_set = runtime.micro_batch_tokens is not None
        self.rollouts_at_once = loading.rollouts_at_once(self.net)
        if self.device.type == "cpu" and self.dtype == torch.float32:
            cpu_linear.speed_up(self.net)
        if self.device.type == "cpu" and self.net.num_parameters() >= loading.SMALL_MODEL:
            reuse_freed_memory()
        if runtime.activation_checkpointing:
            loading.recompute_activations(self.net)
        self.vision = Vision(self.net, chat.images) if chat.images else None
        self.sample_batch_tokens = runtime.sample_batch_tokens or loading.sample_batch_tokens(self.net, self.dtype)
        self.paths = Paths(self.net, self.sample_batch_tokens, self.dtype, self.vision)

    def precision(self) -> AbstractContextManager[Any]:
        self.make_room()
        return precision(self.device, self.dtype)

    def budget_for(self, contexts: Iterable[TokenIds]) -> int:
        """Tokens in a micro-batch. The default leaves room beside a long prompt, or its group could not share it."""
        return self.micro_batch_tokens + (0 if self._budget_is_set else max(map(len, contexts), default=0))

    @property
    def heads(self) -> TorchHeads:
        def charge(tokens: int) -> None:
            self.ledger[f"{self.role}/scored"] += tokens

        return TorchHeads(self.paths, self.chat, self.micro_batch_tokens, self._inference, charge)

    @contextmanager
    def remembering(self) -> Iterator[None]:
        outer = self._memory
        self._memory = outer or Memory(self.sample_batch_tokens)
        try:
            yield
        finally:
            self._memory = outer

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Rollout]:
        drafts = [self._draft(request, sampling.max_new_tokens) for request in requests]
        contexts = [request.context for request in requests]
        self._note_images([request.problem for request in requests], contexts)
        roles = [partner.role if (partner := request.steering.partner) else None for request in requests]
        for role in dict.fromkeys(roles):
            own = [place for place, each in enumerate(roles) if each == role]
            sample = self._sample if role is None else partial(self._sample_with, self.partner(role))
            sample([requests[place] for place in own], [drafts[place] for place in own], sampling)
        self.ledger[f"{self.role}/generated"] += sum(len(draft.tokens) for draft in drafts)
        return [self._rollout(request, draft) for request, draft in zip(requests, drafts, strict=True)]

    def _sample(self, requests: list[Request], drafts: list[Draft], sampling: Sampling) -> None:
        contexts, memory = [request.context for request in requests], self._memory
        path = self.paths.of(contexts)
        with self._decoding(path, self._copies()), ExitStack() as stack:
            if any(softs := [request.steering.soft for request in requests]):
                contexts = stack.enter_context(self._embeddings.softened(contexts, softs))
                memory = None  # the ids of soft places mean nothing to another call
            path.sample(contexts, drafts, sampling, self.stop_ids, memory)

    def _sample_with(
        self, partner: "TorchModel", requests: list[Request], drafts: list[Draft], sampling: Sampling
    ) -> None:
        contexts = [request.context for request in requests]
        partner._note_images([request.problem for request in requests], contexts)
        for context, draft in zip(contexts, drafts, strict=True):
            partner.chat.check_fits(len(context), len(draft.uniforms), f"a context for the {partner.role}")
        own, other = self._reader(contexts), partner._reader(contexts)
        if partner is self:
            other.memory = None  # which takes one writer at a time
        with self.precision():  # so that weights are cast once
            sample_in_step(own, other, contexts, drafts, sampling, self.stop_ids)
        self.ledger[f"{partner.role}/scored"] += sum(len(draft.tokens) for draft in drafts)

    def _reader(self, contexts: Sequence[TokenIds]) -> Reader:
        path = self.paths.of(contexts)
        return Reader(path, partial(self._decoding, path, self._copies()), self._memory)

    def _copies(self) -> dict[torch.nn.Module, Any]:
        return self._memory.weights if self._memory else {}

    @contextmanager
    def _decoding(self, path: ForwardPath, copies: dict[torch.nn.Module, Any]) -> Iterator[None]:
        fused = self._fusable if path is self.paths.shared else []
        with (
            self._inference(),
            cpu_sampling.folded(language_half(self.net) if self.vision else self.net, fused, copies),
        ):
            yield

    @cached_property
    def _fusable(self) -> list[torch.nn.Module]:
        return cpu_sampling.fusable(self.net.get_decoder())

    def score(
        self,
        rollouts: Sequence[Rollout],
        contexts: Sequence[TokenIds] | None = None,
        want: Want = LOGPROBS_ONLY,
        temperature: float = 1.0,
    ) -> list[Scores]:
        self.require_policys_vocabulary()
        contexts = [rollout.context for rollout in rollouts] if contexts is None else contexts
        sequences = [(*context, *r.tokens.tolist()) for context, r in zip(contexts, rollouts, strict=True)]
        for context, rollout in zip(contexts, rollouts, strict=True):
            self.chat.check_fits(len(context), len(rollout), f"a context for the {self.role}")
        scores: list[Scores] = [{} for _ in rollouts]
        with self._inference():
            for indices in micro_batches(sequences, contexts, self.budget_for(contexts)):
                own = [rollouts[index] for index in indices]
                for name, values in self.forward(own, [contexts[i] for i in indices], temperature, want).items():
                    for index, piece in zip(indices, values.cpu().split(list(map(len, own))), strict=True):
                        scores[index][name] = piece.numpy()
        self.ledger[f"{self.role}/scored"] += sum(map(len, rollouts))
        return scores

    def forward(
        self, rollouts: Sequence[Rollout], contexts: Sequence[TokenIds], temperature: float, want: Want
    ) -> dict[str, torch.Tensor]:
        """One micro-batch's scores, end to end, with gradient if that is on."""
        rows = [(context, tuple(r.tokens.tolist())) for context, r in zip(contexts, rollouts, strict=True)]
        at = {f"at/{name}": joined(rollouts, name).astype(np.int64) for name in want.at}
        self._note_images([rollout.problem for rollout in rollouts], contexts, rollouts)
        path = self.paths.of([context + response[:-1] for context, response in rows] if self.vision else ())
        with self.precision():
            return path.score(rows, temperature, want, at)

    def last_states(self, rollouts: Sequence[Rollout]) -> np.ndarray:
        sequences = [(*rollout.context, *rollout.tokens.tolist()) for rollout in rollouts]
        contexts = [rollout.context for rollout in rollouts]
        states: dict[int, np.ndarray] = {}
        self._note_images([rollout.problem for rollout in rollouts], sequences, rollouts)
        path = self.paths.of(sequences)
        with self._inference():
            for indices in micro_batches(sequences, contexts, self.budget_for(contexts)):
                states_RLD = path.last_states([sequences[index] for index in indices])
                states |= zip(indices, states_RLD.float().cpu().numpy(), strict=True)
        self.ledger[f"{self.role}/scored"] += sum(map(len, rollouts))
        return np.array([states[index] for index in range(len(rollouts))])

    def input_gradients(
        self, objectives: Sequence[Objective], temperature: float = 1.0, keep: Keep | None = None
    ) -> list[tuple[float, np.ndarray]]:
        self.require_policys_vocabulary()
        rows = [(each.context, response) for each in objectives for response, _ in each.responses]
        for context, response in rows:
            self.chat.check_fits(len(context), len(response), f"a context for the {self.role}")
        contexts = [each.context for each in objectives]
        self._note_images([each.problem for each in objectives], contexts)
        path = self.paths.of([context + response for context, response in rows])
        with self._inference():
            results = self._embeddings.gradients(path, objectives, temperature, keep, self.budget_for(contexts))
        in_contexts = sum(max(0, len(each.context) - each.soft.start) for each in objectives)
        self.ledger[f"{self.role}/scored"] += in_contexts + sum(len(response) for _, response in rows)
        return results

    def lowest_tokens(self, directions_ND: np.ndarray) -> np.ndarray:
        with self._inference():
            return self._embeddings.lowest(np.asarray(directions_ND))

    @cached_property
    def _embeddings(self) -> Embeddings:
        return Embeddings(self.net, self.chat)

    def _note_images(
        self, problems: Sequence[Problem], contexts: Sequence[TokenIds], rollouts: Sequence[Rollout] = ()
    ) -> None:
        """A stored context comes without a call to `encode`, and another model's may not suit this one."""
        observed = [image for rollout in rollouts for image in rollout.observed_images]
        images = {*observed, *(image for problem in problems for image in problem.images)}
        if self.vision:
            note(images)
        elif observed or (images and min(map(min, contexts)) < 0):
            raise self.chat.cannot_see()

    @contextmanager
    def _inference(self) -> Iterator[None]:
        with torch.no_grad(), self.precision(), self.view():
            yield

    def _draft(self, request: Request, limit: int) -> Draft:
        stream = np.random.default_rng(request.seed).random(request.written + self.room(request, limit))
        return Draft(stream[request.written :].tolist(), request.steering)

    def _rollout(self, request: Request, draft: Draft) -> Rollout:
        rollout = self.rollout(request, draft.tokens, draft.logprobs, len(draft.uniforms))
        rollout.channels[ENTROPY] = np.array(draft.entropies, np.float32)
        if draft.steered:
            steered = np.array(draft.steered, np.float32)
            rollout.channels[STEERED] = np.pad(steered, (0, len(rollout) - len(steered)))
        if request.steering.partner:
            rollout.channels[FROM_PARTNER] = np.array(draft.from_partner, np.float32)
            rollout.channels[LOG_IMPORTANCE] = np.array(draft.log_importance, np.float32)
        return rollout
