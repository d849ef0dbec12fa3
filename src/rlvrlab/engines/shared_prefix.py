"""The default forward path: each distinct prefix is computed once, in sampling and in scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY, Example, Want
from rlvrlab.engines.attention import Layout, Tree, Watched
from rlvrlab.engines.kv_cache import Cache, Decode, DecodeAfterPrompts, Prefill, Resume
from rlvrlab.engines.logits import (
    CHUNK_ELEMENTS,
    Draft,
    Ids,
    concatenate,
    extend,
    layer_output,
    logprobs_by_slope,
    token_scores,
    wanted_ids,
)
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import PrefixTree, micro_batches
from rlvrlab.engines.vision import Vision
from rlvrlab.engines.waves import Wave, waves

# A token's activations take several times the room of its keys and values, so a full cache fills in pieces.
PREFILL_PIECES, LEAST_PREFILL = 8, 1024


@dataclass
class Prefix:
    """Drafts whose tokens are the same so far. Its place in the list of prefixes is its cache slot."""

    context: TokenIds
    prompt: int  # the context's place in the wave
    drafts: list[Draft]
    length: int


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
        # Attention in two parts has its scores in the compute type, and bfloat16 is too coarse for them.
        may_share = not torch.is_autocast_enabled(self.device.type)
        for wave, size in waves(contexts, drafts, self.sample_batch_tokens, may_share):
            self._sample_wave(wave, size.cache(), sampling, stop_ids, memory)

    def _prefill(
        self, contexts: list[TokenIds], cache: Cache, memory: Memory | None
    ) -> tuple[Tensor, dict[TokenIds, np.ndarray]]:
        """Each context's last state, and the rows in memory of those that it had room for."""
        states, remembered = [], {}
        pieces = micro_batches(contexts, contexts, max(LEAST_PREFILL, self.sample_batch_tokens // PREFILL_PIECES))
        for slots in pieces:
            own = [contexts[slot] for slot in slots]
            if memory:
                layout: Prefill = Resume(own, slots, cache, memory, self.device)
            else:
                layout = Prefill(PrefixTree.of(own), slots, cache, self.device)
            hidden_ND = self.hidden_states(layout.tree.tokens, layout.tree.positions, layout, own)
            states.append(hidden_ND[self._tensor(np.array([path[-1] for path in layout.tree.paths]))])
            remembered |= layout.rows
        return torch.cat(states)[self._tensor(np.concatenate(pieces).argsort())], remembered

    def _sample_wave(
        self,
        by_context: Wave,
        cache: Cache,
        sampling: Sampling,
        stop_ids: frozenset[int],
        memory: Memory | None,
    ) -> None:
        hidden_RD, remembered = self._prefill(list(by_context), cache, memory)
        prefixes = [
            Prefix(context, place, by_context[context], len(context)) for place, context in enumerate(by_context)
        ]
        lengths = list(map(len, by_context))
        while True:
            for start in range(0, len(prefixes), self.chunk_rows):
                rows = slice(start, start + self.chunk_rows)
                logits_RV = self._logits(hidden_RD[rows])
                extend([prefix.drafts for prefix in prefixes[rows]], logits_RV, sampling)
            if memory:
                _remember(prefixes, remembered, cache, memory, stop_ids)
            prefixes = _branch(prefixes, cache, stop_ids)
            if not prefixes:
                return
            tokens = [prefix.drafts[0].tokens[-1] for prefix in prefixes]
            positions = [prefix.length - 1 for prefix in prefixes]
            step: Layout
            if cache.prompts:
                decoded = positions[0] - len(prefixes[0].context)
                step = DecodeAfterPrompts(cache, [prefix.prompt for prefix in prefixes], lengths, decoded, self.device)
            else:
                step = Decode(cache, positions, self.device)
            hidden_RD = self.hidden_states(tokens, positions, step)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)


def _remember(
    prefixes: list[Prefix],
    remembered: dict[TokenIds, np.ndarray],
    cache: Cache,
    memory: Memory,
    stop_ids: frozenset[int],
) -> None:
    """Saves what was decoded for the drafts that are about to give up their slots."""
    leaving = [
        (slot, prefix)
        for slot, prefix in enumerate(prefixes)
        if prefix.length > len(prefix.context) and any(draft.is_done(stop_ids) for draft in prefix.drafts)
    ]
    leaving = [(slot, prefix) for slot, prefix in leaving if prefix.context in remembered]
    places = [
        (slot, position - cache.start(prefix.context))
        for slot, prefix in leaving
        for position in range(len(prefix.context), prefix.length)
    ]
    if not places or (rows := memory.reserve(len(places))) is None:
        return
    slots, positions = torch.tensor(places, device=cache.device).T
    for layer, pair in cache.layers.items():
        memory.write(layer, [tensor[slots, :, positions] for tensor in pair])
    for (_, prefix), own in zip(leaving, np.split(rows, len(leaving)), strict=True):  # all have decoded as many
        sequence = (*prefix.context, *prefix.drafts[0].tokens[:-1])
        memory.note(sequence, np.concatenate([remembered[prefix.context], own]))


def _branch(prefixes: list[Prefix], cache: Cache, stop_ids: frozenset[int]) -> list[Prefix]:
    """Retires finished drafts and splits prefixes by their new token, keeping live slots contiguous."""
    children: list[tuple[int, Prefix]] = []
    for slot, prefix in enumerate(prefixes):
        by_token: dict[int, list[Draft]] = {}
        for draft in prefix.drafts:
            if not draft.is_done(stop_ids):
                by_token.setdefault(draft.tokens[-1], []).append(draft)
        children += [
            (slot, Prefix(prefix.context, prefix.prompt, drafts, prefix.length + 1)) for drafts in by_token.values()
        ]

    placed: dict[int, Prefix] = {}
    moving = []
    for slot, child in children:
        if slot < len(children) and slot not in placed:
            placed[slot] = child
        else:
            moving.append((slot, child))
    free = [slot for slot in range(len(children)) if slot not in placed]  # none of these has a child to copy
    if moving:
        longest = max(child.length - cache.start(child.context) for _, child in moving)
        cache.copy([slot for slot, _ in moving], free, longest - 1)
        placed |= {target: child for target, (_, child) in zip(free, moving, strict=True)}
    return [placed[slot] for slot in range(len(children))]
