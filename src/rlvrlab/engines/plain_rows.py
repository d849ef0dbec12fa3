"""The general forward path: the model's own `forward` and `generate`, on rows without padding."""

from collections.abc import Sequence
from contextlib import ExitStack
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, StoppingCriteriaList

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import Example, Want
from rlvrlab.engines.attention import attention_layers
from rlvrlab.engines.logits import Draft, Ids, concatenate, extend, layer_output, token_scores, wanted_ids
from rlvrlab.engines.memory import Memory


class PlainRows:
    def __init__(self, net: Any, sample_batch_tokens: int) -> None:
        self.net = net
        self.sample_batch_tokens = sample_batch_tokens

    def score(
        self, rows: Sequence[Example], temperature: float, want: Want, at: Ids | None = None
    ) -> dict[str, Tensor]:
        wanted = {name: torch.as_tensor(ids, device=self.net.device) for name, ids in wanted_ids(rows, at).items()}
        pieces, start = [], 0
        for context, response in rows:
            ids, count = torch.tensor([context + response[:-1]], device=self.net.device), len(response)
            only_response = (
                {"logits_to_keep": count} if "logits_to_keep" in signature(self.net.forward).parameters else {}
            )
            output = self.net(input_ids=ids, use_cache=False, output_hidden_states=bool(want.hidden), **only_response)
            each = torch.arange(count, device=ids.device)
            own = {name: values[start : start + count] for name, values in wanted.items()}
            pieces.append(token_scores(output.logits[0, -count:], each, own, temperature, want))
            for layer in want.hidden:
                pieces[-1][f"hidden/{layer}"] = layer_output(output.hidden_states, layer)[0, -count:].float()
            start += count
        return concatenate(pieces)

    def last_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        states = []
        for sequence in sequences:
            ids = torch.tensor([sequence], device=self.net.device)
            output = self.net.base_model(input_ids=ids, use_cache=False, output_hidden_states=True)
            states.append(torch.stack([layer[0, -1] for layer in output.hidden_states[1:]]))
        return torch.stack(states)

    def visit(self, sequences: Sequence[TokenIds]) -> list[np.ndarray]:
        for sequence in sequences:
            self.net.base_model(input_ids=torch.tensor([sequence], device=self.net.device), use_cache=False)
        ends = np.cumsum(list(map(len, sequences)))
        return np.split(np.arange(ends[-1]), ends[:-1])

    def attention(self, sequence: TokenIds, weights_TK: Tensor) -> list[Tensor]:
        """From the model's own eager attention, which makes one whole layer's weights at a time."""
        sums: list[Tensor] = []

        def reduce(layer: Any, inputs: Any, outputs: tuple[Any, ...]) -> None:
            for attention in outputs[1:]:
                if isinstance(attention, Tensor) and attention.shape[2:] == (len(sequence),) * 2:
                    sums.append((attention[0, :, len(sequence) - len(weights_TK) :] * weights_TK).sum(1))

        with ExitStack() as stack:
            stack.callback(self.net.set_attn_implementation, self.net.config._attn_implementation)
            self.net.set_attn_implementation("eager")
            for layer in attention_layers(self.net):
                stack.enter_context(layer.register_forward_hook(reduce))
            self.visit([sequence])
        return sums

    def sample(
        self,
        contexts: Sequence[TokenIds],
        drafts: Sequence[Draft],
        sampling: Sampling,
        stop_ids: frozenset[int],
        memory: Memory | None = None,
    ) -> None:
        """Leaves `memory` empty: such a model's cache is its own affair."""
        by_length: dict[int, list[int]] = {}
        for index, context in enumerate(contexts):
            by_length.setdefault(len(context), []).append(index)
        # The checkpoint's own defaults (top_k, repetition_penalty, ...) would change the distribution.
        defaults = self.net.generation_config
        self.net.generation_config = GenerationConfig(max_new_tokens=sampling.max_new_tokens, do_sample=False)
        try:
            for length, indices in by_length.items():
                size = max(1, self.sample_batch_tokens // (length + sampling.max_new_tokens))
                for start in range(0, len(indices), size):
                    wave = indices[start : start + size]
                    ids = torch.tensor([contexts[index] for index in wave], device=self.net.device)
                    chooser = _Chooser([drafts[index] for index in wave], sampling, stop_ids)
                    self.net.generate(
                        input_ids=ids,
                        attention_mask=torch.ones_like(ids),
                        logits_processor=LogitsProcessorList([chooser]),
                        stopping_criteria=StoppingCriteriaList([chooser.is_done]),
                    )
        finally:
            self.net.generation_config = defaults


class _Chooser(LogitsProcessor):
    """Samples our way, then leaves greedy `generate` no other token to pick."""

    def __init__(self, drafts: list[Draft], sampling: Sampling, stop_ids: frozenset[int]) -> None:
        self.drafts, self.sampling, self.stop_ids = drafts, sampling, stop_ids

    def is_done(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        return input_ids.new_tensor([draft.is_done(self.stop_ids) for draft in self.drafts]).bool()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        live = [row for row, draft in enumerate(self.drafts) if not draft.is_done(self.stop_ids)]
        if live:
            extend([[self.drafts[row]] for row in live], scores[live], self.sampling)
        chosen = input_ids.new_tensor([[draft.tokens[-1]] for draft in self.drafts])
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)
