"""Samples a token at a time, with one row for each distinct prefix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.engines.attention import Layout
from rlvrlab.engines.kv_cache import Cache, Decode, DecodeAfterPrompts, Prefill, Resume
from rlvrlab.engines.logits import Draft, NextLogits, extend
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.packing import PrefixTree, micro_batches
from rlvrlab.engines.waves import Size, Wave, waves

# A token's activations take several times the room of its keys and values, so a full cache fills in pieces.
PREFILL_PIECES, LEAST_PREFILL = 8, 1024


@dataclass
class Prefix:
    """Drafts whose tokens are the same so far. Its place in the list of prefixes is its cache slot."""

    context: TokenIds
    prompt: int  # the context's place in the wave
    drafts: list[Draft]
    length: int


@dataclass
class Decoding:
    hidden_states: Callable[..., Tensor]  # from tokens, their positions and a layout
    logits: Callable[[Tensor], Tensor]
    chunk_rows: int
    sample_batch_tokens: int
    device: torch.device

    def sample(
        self,
        contexts: Sequence[TokenIds],
        drafts: Sequence[Draft],
        sampling: Sampling,
        stop_ids: frozenset[int],
        memory: Memory | None,
    ) -> None:
        # Attention in two parts has its scores in the compute type, and bfloat16 is too coarse for them.
        may_share = not torch.is_autocast_enabled(self.device.type)
        for wave, size in waves(contexts, drafts, self.sample_batch_tokens, may_share):
            for prefixes, hidden_RD in self._steps(wave, size.cache(), stop_ids, memory):
                for start in range(0, len(prefixes), self.chunk_rows):
                    rows = slice(start, start + self.chunk_rows)
                    extend([prefix.drafts for prefix in prefixes[rows]], self.logits(hidden_RD[rows]), sampling)

    def follow(self, wave: Wave, size: Size, stop_ids: frozenset[int], memory: Memory | None) -> Iterator[NextLogits]:
        """Reads along, while the caller adds a token to each draft between one step and the next."""

        def logits(slots: dict[Draft, int], hidden_RD: Tensor, drafts: Sequence[Draft]) -> Tensor:
            return self.logits(hidden_RD[[slots[draft] for draft in drafts]])

        for prefixes, hidden_RD in self._steps(wave, size.cache(), stop_ids, memory):
            slots = {draft: slot for slot, prefix in enumerate(prefixes) for draft in prefix.drafts}
            yield partial(logits, slots, hidden_RD)

    def _prefill(
        self, contexts: list[TokenIds], cache: Cache, memory: Memory | None
    ) -> tuple[Tensor, dict[TokenIds, np.ndarray]]:
        """Each context's last state, and the rows in memory of those that it had room for."""
        states: list[Tensor] = []
        remembered: dict[TokenIds, np.ndarray] = {}
        pieces = micro_batches(contexts, contexts, max(LEAST_PREFILL, self.sample_batch_tokens // PREFILL_PIECES))
        for slots in pieces:
            own = [contexts[slot] for slot in slots]
            if memory:
                layout: Prefill = Resume(own, slots, cache, memory, self.device)
            else:
                layout = Prefill(PrefixTree.of(own), slots, cache, self.device)
            hidden_ND = self.hidden_states(layout.tree.tokens, layout.tree.positions, layout, own)
            states.append(hidden_ND[[int(path[-1]) for path in layout.tree.paths]])
            remembered |= layout.rows
        return torch.cat(states)[np.concatenate(pieces).argsort().tolist()], remembered

    def _steps(
        self, by_context: Wave, cache: Cache, stop_ids: frozenset[int], memory: Memory | None
    ) -> Iterator[tuple[list[Prefix], Tensor]]:
        """The live prefixes and their last states. Each of their drafts must gain a token before the next step."""
        hidden_RD, remembered = self._prefill(list(by_context), cache, memory)
        prefixes = [
            Prefix(context, place, by_context[context], len(context)) for place, context in enumerate(by_context)
        ]
        lengths = list(map(len, by_context))
        while True:
            yield prefixes, hidden_RD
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
