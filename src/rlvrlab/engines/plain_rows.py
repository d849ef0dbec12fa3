"""The general forward path: the model's own `forward` and `generate`, on rows without padding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from inspect import signature
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, StoppingCriteriaList

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import Example, Want
from rlvrlab.engines.attention import attention_layers
from rlvrlab.engines.logits import Draft, Ids, NextLogits, concatenate, extend, layer_output, token_scores, wanted_ids
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.vision import Vision
from rlvrlab.engines.waves import Size, Wave


class PlainRows:
    def __init__(self, net: Any, sample_batch_tokens: int, vision: Vision | None = None) -> None:
        self.net, self.vision = net, vision
        self.sample_batch_tokens = sample_batch_tokens

    def _inputs(self, sequences: Sequence[TokenIds]) -> Callable[[Sequence[TokenIds]], dict[str, Any]]:
        """Gives the model's inputs for any of the sequences that have one length. Each image is encoded once."""
        if self.vision:
            return partial(self.vision.own_inputs, encodings=self.vision.encode(sequences))
        return lambda rows: {"input_ids": torch.tensor(rows, device=self.net.device)}

    def _allowed(self, logits: Tensor) -> Tensor:
        return self.vision.without_placeholders(logits) if self.vision else logits

    def _last(self, count: int) -> dict[str, int]:
        """Asks for the logits of just that many positions, where the model can leave the others out."""
        return {"logits_to_keep": count} if "logits_to_keep" in signature(self.net.forward).parameters else {}

    def score(
        self, rows: Sequence[Example], temperature: float, want: Want, at: Ids | None = None
    ) -> dict[str, Tensor]:
        wanted = {name: torch.as_tensor(ids, device=self.net.device) for name, ids in wanted_ids(rows, at).items()}
        pieces, start = [], 0
        inputs = self._inputs([context + response[:-1] for context, response in rows])
        for context, response in rows:
            row, count = inputs([context + response[:-1]]), len(response)
            output = self.net(**row, use_cache=False, output_hidden_states=bool(want.hidden), **self._last(count))
            each = torch.arange(count, device=self.net.device)
            own = {name: values[start : start + count] for name, values in wanted.items()}
            pieces.append(token_scores(self._allowed(output.logits[0, -count:]), each, own, temperature, want))
            for layer in want.hidden:
                pieces[-1][f"hidden/{layer}"] = layer_output(output.hidden_states, layer)[0, -count:].float()
            start += count
        return concatenate(pieces)

    def last_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        states, inputs = [], self._inputs(sequences)
        for sequence in sequences:
            output = self.net.base_model(**inputs([sequence]), use_cache=False, output_hidden_states=True)
            states.append(torch.stack([layer[0, -1] for layer in output.hidden_states[1:]]))
        return torch.stack(states)

    def visit(self, sequences: Sequence[TokenIds]) -> list[np.ndarray]:
        inputs = self._inputs(sequences)
        for sequence in sequences:
            self.net.base_model(**inputs([sequence]), use_cache=False)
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
            language_model = self.net.get_decoder() if self.vision else self.net
            stack.callback(language_model.set_attn_implementation, language_model.config._attn_implementation)
            language_model.set_attn_implementation("eager")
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
                    rows = [contexts[index] for index in wave]
                    inputs = self._inputs(rows)(rows)
                    chooser = _Chooser([drafts[index] for index in wave], sampling, stop_ids, self._allowed)
                    self.net.generate(
                        **inputs,
                        attention_mask=torch.ones_like(inputs["input_ids"]),
                        logits_processor=LogitsProcessorList([chooser]),
                        stopping_criteria=StoppingCriteriaList([chooser.is_done]),
                    )
        finally:
            self.net.generation_config = defaults

    def follow(self, wave: Wave, size: Size, stop_ids: frozenset[int], memory: Memory | None) -> Iterator[NextLogits]:
        """As `Decoding.follow`, for contexts of one length. A model that returns no cache reads every token again."""

        def logits(logits_RV: Tensor, drafts: Sequence[Draft]) -> Tensor:
            return self._allowed(logits_RV[[rows[draft] for draft in drafts]])

        contexts = [context for context, drafts in wave.items() for _ in drafts]
        rows = {draft: row for row, draft in enumerate(chain(*wave.values()))}
        read, last = self._inputs(contexts), self._last(1)
        inputs, sequences = read(contexts), list(map(list, contexts))
        if hasattr(self.net.base_model, "rope_deltas"):  # Qwen-VL would shift text by the last call's images
            self.net.base_model.rope_deltas = None
        while not all(draft.is_done(stop_ids) for draft in rows):
            output = self.net(**inputs, use_cache=True, **last)
            yield partial(logits, output.logits[:, -1])
            for sequence, draft in zip(sequences, rows, strict=True):
                sequence.append(draft.tokens[-1])
            if "cache" in output:
                ids = inputs["input_ids"].new_tensor([each[-1:] for each in sequences])
                inputs = {"input_ids": ids, "cache": output["cache"]}
            else:
                inputs = read(list(map(tuple, sequences)))


class _Chooser(LogitsProcessor):
    """Samples our way, then leaves greedy `generate` no other token to pick."""

    def __init__(
        self, drafts: list[Draft], sampling: Sampling, stop_ids: frozenset[int], allowed: Callable[[Tensor], Tensor]
    ) -> None:
        self.drafts, self.sampling, self.stop_ids, self.allowed = drafts, sampling, stop_ids, allowed

    def is_done(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        return input_ids.new_tensor([draft.is_done(self.stop_ids) for draft in self.drafts]).bool()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        live = [row for row, draft in enumerate(self.drafts) if not draft.is_done(self.stop_ids)]
        if live:
            extend([[self.drafts[row]] for row in live], self.allowed(scores[live]), self.sampling)
        chosen = input_ids.new_tensor([[draft.tokens[-1]] for draft in self.drafts])
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)
