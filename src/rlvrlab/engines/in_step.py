"""Decodes two models in step, and draws each token from what a partner's rule makes of their two distributions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import Partner
from rlvrlab.engines.logits import CHUNK_ELEMENTS, IMPOSSIBLE, Draft, NextLogits, distribution, draw
from rlvrlab.engines.memory import Memory
from rlvrlab.engines.plain_rows import PlainRows
from rlvrlab.engines.probe import ForwardPath
from rlvrlab.engines.waves import Size, Wave, waves

ARRAYS_AT_ONCE = 4  # times as many of the vocabulary's size as in plain sampling


@dataclass
class Reader:
    path: ForwardPath
    ready: Callable[[], AbstractContextManager[None]]  # within which the network is this role's, set for decoding
    memory: Memory | None

    def follow(self, wave: Wave, size: Size, stop_ids: frozenset[int]) -> Iterator[NextLogits]:
        steps = self.path.follow(wave, size, stop_ids, self.memory)
        while True:
            with self.ready():
                if (logits := next(steps, None)) is None:
                    return
            yield logits

    def logits(self, step: NextLogits, drafts: Sequence[Draft]) -> Tensor:
        with self.ready():
            return step(drafts)


def sample_in_step(
    own: Reader,
    other: Reader,
    contexts: Sequence[TokenIds],
    drafts: Sequence[Draft],
    sampling: Sampling,
    stop_ids: frozenset[int],
) -> None:
    net = own.path.net
    at_once = max(1, CHUNK_ELEMENTS[net.device.type] // (ARRAYS_AT_ONCE * len(net.get_input_embeddings().weight)))
    with ExitStack() as stack:
        if other.path.net is not net:  # else they take turns with it, as a policy and its reference do under LoRA
            stack.enter_context(own.ready())
            stack.enter_context(other.ready())
            own, other = replace(own, ready=nullcontext), replace(other, ready=nullcontext)
        for wave, size in _waves([own.path, other.path], contexts, drafts):
            live = list(chain(*wave.values()))
            steps = zip(own.follow(wave, size, stop_ids), other.follow(wave, size, stop_ids), strict=True)
            for own_step, other_step in steps:
                for start in range(0, len(live), at_once):
                    some = live[start : start + at_once]
                    _extend(some, own.logits(own_step, some), other.logits(other_step, some), sampling)
                live = [draft for draft in live if not draft.is_done(stop_ids)]


def _waves(
    paths: Sequence[ForwardPath], contexts: Sequence[TokenIds], drafts: Sequence[Draft]
) -> Iterator[tuple[Wave, Size]]:
    """Two caches share one budget. Plain rows have no padding, so their waves hold one length."""
    is_plain = any(isinstance(path, PlainRows) for path in paths)
    may_share = not (is_plain or torch.is_autocast_enabled(paths[0].net.device.type))
    budget = min(path.sample_batch_tokens for path in paths) // len(paths)
    alike: dict[int, list[int]] = {}
    for place, context in enumerate(contexts):
        alike.setdefault(len(context) if is_plain else 0, []).append(place)
    for places in alike.values():
        yield from waves([contexts[place] for place in places], [drafts[place] for place in places], budget, may_share)


def _extend(drafts: Sequence[Draft], own_RV: Tensor, other_RV: Tensor, sampling: Sampling) -> None:
    """One draw settles the token and whose it is. Where the partner has no chance, it is the plain sampler's draw."""
    width = own_RV.shape[1]  # models with one tokenizer may pad their vocabularies differently
    other_RV = pad(other_RV, (0, width - other_RV.shape[1]), value=IMPOSSIBLE)
    logprobs_RV, probabilities_RV, entropy_R = distribution(own_RV, sampling)
    others_RV, *_ = distribution(other_RV, sampling)

    rules = [_partner(draft).rule for draft in drafts]
    chances_R2V = logprobs_RV.new_empty(len(drafts), 2, width)
    for rule in dict.fromkeys(rules):
        rows = [row for row, each in enumerate(rules) if each == rule]
        chances_R2V[rows] = torch.stack(rule(logprobs_RV[rows], others_RV[rows]), dim=1)
    if not ((chances_R2V.sum((1, 2)) - 1).abs().max() < 1e-2 and chances_R2V.min() >= 0):
        raise UserError("a method's rule for two models gave no distribution. Its two parts must together sum to 1.")

    drawn_RV = chances_R2V.sum(1)
    if sampling.temperature == 0:
        places_R1 = chances_R2V.flatten(1).argmax(-1, keepdim=True)
    else:
        places_R1 = draw([[draft] for draft in drafts], chances_R2V.flatten(1))
    logprob_R, own_R, drawn_R = (
        values.gather(1, places_R1 % width)[:, 0] for values in (logprobs_RV, probabilities_RV, drawn_RV)
    )
    importance_R = (logprob_R - drawn_R.log()).where(drawn_R != own_R, 0)  # log(exp(x)) is not quite x
    columns = (values.tolist() for values in (places_R1[:, 0], logprob_R, entropy_R, importance_R))
    for draft, place, logprob, entropy, importance in zip(drafts, *columns, strict=True):
        draft.tokens.append(place % width)
        draft.logprobs.append(logprob)
        draft.entropies.append(entropy)
        draft.log_importance.append(importance)
        draft.from_partner.append(place >= width)
        if place >= width and (limit := _partner(draft).limit):
            draft.is_paused = sum(draft.from_partner) >= limit


def _partner(draft: Draft) -> Partner:
    assert draft.steering.partner
    return draft.steering.partner
