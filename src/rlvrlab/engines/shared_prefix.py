"""The default forward path: each distinct prefix is computed once, in sampling and in scoring."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY, Example, Want
from rlvrlab.engines.attention import Layout, Tree, Watched
from rlvrlab.engines.decoding import Decoding
from rlvrlab.engines.logits import (
    CHUNK_ELEMENTS,
    Draft,
    Ids,
    NextLogits,
    concatenate,
    layer_output,
    logprobs_by_slope,
    token_scores,
    wanted_ids,
)
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import PrefixTree
from rlvrlab.engines.vision import Vision
from rlvrlab.engines.waves import Size, Wave


class SharedPrefix:
    def __init__(self, net: Any, sample_batch_tokens: int, vision: Vision | None = None) -> None:
        self.net, self.vision = net, vision
        self.device: torch.device = net.device
        self.sample_batch_tokens = sample_batch_tokens
        vocabulary = net.get_input_embeddings().weight.shape[0]
        self.chunk_rows = max(1, CHUNK_ELEMENTS[self.device.type] // vocabulary)

    def hidden_states(self, tokens: Any, positions: Any, layout: Layout, whole: Sequence[TokenIds] = ()) -> Tensor:
        hidden_ND: Tensor = self._forward(tokens, positions, layout, whole).last_hidden_state[0]
        return hidden_ND

    def _forward(self, tokens: Any, positions: Any, layout: Layout, whole: Sequence[TokenIds], **options: Any) -> Any:
        """`whole` are the sequences that the tokens come from, for their images."""
        ids, places = (torch.as_tensor(row, device=self.device)[None] for row in (tokens, positions))
        options |= {"position_ids": places, "use_cache": False, "layout": layout}
        if self.vision is None:
            return self.net.base_model(input_ids=ids, **options)
        if whole and tokens.min() < 0:
            return self.net.get_decoder()(inputs_embeds=self.vision.embed(tokens, self.vision.encode(whole)), **options)
        return self.net.get_decoder()(input_ids=ids, **options)

    def _logits(self, hidden_RD: Tensor) -> Tensor:
        logits_RV: Tensor = self.net.get_output_embeddings()(hidden_RD)
        return self.vision.without_placeholders(logits_RV) if self.vision else logits_RV

    def score(
        self, rows: Sequence[Example], temperature: float, want: Want, at: Ids | None = None
    ) -> dict[str, Tensor]:
        """Scores each (context, response) row's response tokens, laid end to end."""
        sequences = [context + response[:-1] for context, response in rows]
        tree = PrefixTree.of(sequences)
        every_layer = bool(want.hidden - {-1})
        output = self._forward(
            tree.tokens, tree.positions, Tree(tree, self.device), sequences, output_hidden_states=every_layer
        )
        predictors_T = np.concatenate([path[len(row[0]) - 1 :] for path, row in zip(tree.paths, rows, strict=True)])
        nodes_U, row_T = np.unique(predictors_T, return_inverse=True)
        ids = wanted_ids(rows, at)

        def score_chunk(hidden: Tensor, places: np.ndarray) -> dict[str, Tensor]:
            row, own = (
                self._tensor(row_T[places] % self.chunk_rows),
                {k: self._tensor(v[places]) for k, v in ids.items()},
            )
            return token_scores(self._logits(hidden), row, own, temperature, want)

        head = self.net.get_output_embeddings()
        is_plain = type(head) is nn.Linear and not any(tensor.requires_grad for tensor in head.parameters())
        needs_only_slopes = is_plain and replace(want, hidden=frozenset()) == LOGPROBS_ONLY
        needs_only_slopes &= torch.is_grad_enabled() and not torch.is_autocast_enabled(self.device.type)
        pieces, taken = [], []
        for number, chunk in enumerate(output.last_hidden_state[0, self._tensor(nodes_U)].split(self.chunk_rows)):
            taken.append(places := np.flatnonzero(row_T // self.chunk_rows == number))
            if needs_only_slopes:
                row, token = self._tensor(row_T[places] % self.chunk_rows), self._tensor(ids["logprobs"][places])
                pieces.append(
                    {"logprobs": logprobs_by_slope(chunk, self._logits, head.weight, row, token, temperature)}
                )
                continue
            # All but the last chunk's logits are made again in the backward pass, so they never pile up.
            keep = not torch.is_grad_enabled() or (number + 1) * self.chunk_rows >= len(nodes_U)
            pieces.append(
                score_chunk(chunk, places) if keep else checkpoint(score_chunk, chunk, places, use_reentrant=False)
            )
        order_T = self._tensor(np.concatenate(taken).argsort())
        scores = {name: values[order_T] for name, values in concatenate(pieces).items()}
        for layer in want.hidden:
            states = output.last_hidden_state if layer == -1 else layer_output(output.hidden_states, layer)
            scores[f"hidden/{layer}"] = states[0].index_select(0, self._tensor(predictors_T)).float()
        return scores

    def last_states(self, sequences: Sequence[TokenIds]) -> Tensor:
        tree = PrefixTree.of(sequences)
        output = self._forward(
            tree.tokens, tree.positions, Tree(tree, self.device), sequences, output_hidden_states=True
        )
        last_R = self._tensor(np.array([path[-1] for path in tree.paths]))
        return torch.stack([layer[0, last_R] for layer in output.hidden_states[1:]], dim=1)

    def visit(self, sequences: Sequence[TokenIds]) -> list[np.ndarray]:
        """Runs the layers, for their hooks. Returns where each sequence's tokens are among all that those saw."""
        tree = PrefixTree.of(sequences)
        self._forward(tree.tokens, tree.positions, Tree(tree, self.device), sequences)
        return tree.paths

    def attention(self, sequence: TokenIds, weights_TK: Tensor) -> list[Tensor]:
        """Each layer's weighted sum of the attention that the last T tokens pay: (heads, K)."""
        tree = PrefixTree.of([sequence])
        layout = Watched(tree, weights_TK)
        self._forward(tree.tokens, tree.positions, layout, [sequence])
        return layout.sums

    def sample(
        self,
        contexts: Sequence[TokenIds],
        drafts: Sequence[Draft],
        sampling: Sampling,
        stop_ids: frozenset[int],
        memory: Memory | None = None,
    ) -> None:
        self._decoding().sample(contexts, drafts, sampling, stop_ids, memory)

    def follow(self, wave: Wave, size: Size, stop_ids: frozenset[int], memory: Memory | None) -> Iterator[NextLogits]:
        return self._decoding().follow(wave, size, stop_ids, memory)

    def _decoding(self) -> Decoding:
        return Decoding(self.hidden_states, self._logits, self.chunk_rows, self.sample_batch_tokens, self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)
