"""From logits to sampled tokens and to per-token scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling
from rlvrlab.core.service import FREE, Example, Steering, Want
from rlvrlab.engines import cpu_linear

CHUNK_ELEMENTS = {"cpu": 2**23, "cuda": 2**27}  # logits held at one time
IMPOSSIBLE = -1e9  # the logit of a token that is never sampled. Finite, so that no product with it is NaN
Ids = dict[str, np.ndarray]  # tokens to score at each position, by the name of the result


class Diverged(UserError):
    """The model's outputs or gradients are no longer numbers."""


@dataclass(eq=False)
class Draft:
    """A response while it is being sampled."""

    uniforms: list[float]  # one for each token that it may take
    steering: Steering = FREE
    steered: list[float] = field(default_factory=list)  # for each forced token, and the one after `avoid`
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    from_partner: list[bool] = field(default_factory=list)
    log_importance: list[float] = field(default_factory=list)
    is_paused: bool = False

    def is_done(self, stop_ids: frozenset[int]) -> bool:
        return self.is_paused or len(self.tokens) == len(self.uniforms) or not stop_ids.isdisjoint(self.tokens[-1:])


NextLogits = Callable[[Sequence[Draft]], Tensor]  # a row for each of these drafts, none of which is done


def extend(drafts: list[list[Draft]], logits_RV: Tensor, sampling: Sampling) -> None:
    """Adds a token to each draft. `drafts[r]` share a prefix, whose next-token logits are row r."""
    logprobs_RV, probabilities_RV, entropy_R = distribution(logits_RV, sampling)
    if sampling.temperature == 0:
        tokens_RW = logprobs_RV.argmax(-1, keepdim=True).repeat(1, max(map(len, drafts)))
    else:
        tokens_RW = draw(drafts, probabilities_RV)

    for number, row in enumerate(drafts):
        for place, draft in enumerate(row):
            if len(draft.tokens) < len(draft.steering.forced) + (draft.steering.avoid is not None):
                tokens_RW[number, place] = _steer(draft, logprobs_RV[number], greedy=sampling.temperature == 0)

    results = zip(
        drafts, tokens_RW.tolist(), logprobs_RV.gather(1, tokens_RW).tolist(), entropy_R.tolist(), strict=True
    )
    for row, tokens, logprobs, row_entropy in results:
        for draft, token, logprob in zip(row, tokens, logprobs, strict=False):
            draft.tokens.append(token)
            draft.logprobs.append(logprob)
            draft.entropies.append(row_entropy)
            draft.is_paused = bool(draft.steering.pause and draft.steering.pause(draft.tokens))


def distribution(logits_RV: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities, probabilities and entropies that `sampling` asks for."""
    logprobs_RV = _truncated(logits_RV.float() / (sampling.temperature or 1.0), sampling).log_softmax(-1)
    probabilities_RV = logprobs_RV.exp()
    entropy_R = entropy(logprobs_RV, probabilities_RV)
    if not entropy_R.isfinite().all():
        raise Diverged("the model's logits are NaN or infinite")
    return logprobs_RV, probabilities_RV, entropy_R


def draw(drafts: list[list[Draft]], probabilities_RV: Tensor) -> Tensor:
    """A column for each of a row's drafts, chosen by its next random number. Overwrites the probabilities."""
    width = max(map(len, drafts))
    uniforms = [[draft.uniforms[len(draft.tokens)] for draft in row] + [0.0] * (width - len(row)) for row in drafts]
    cumulative_RV = probabilities_RV.cumsum_(-1)
    total_R1 = cumulative_RV[:, -1:]
    # Kept strictly below the total, or rounding could land on a token of probability zero.
    points_RW = (total_R1 * total_R1.new_tensor(uniforms)).minimum(total_R1.nextafter(total_R1.new_zeros(1)))
    return torch.searchsorted(cumulative_RV, points_RW, right=True)


def _steer(draft: Draft, logprobs_V: Tensor, greedy: bool) -> int:
    """The next token of a draft that is not yet free to take any."""
    if len(draft.tokens) < len(draft.steering.forced):
        token = draft.steering.forced[len(draft.tokens)]
        draft.steered.append(float(logprobs_V[token]))
        return token
    others_V = logprobs_V.double()
    others_V[draft.steering.avoid] = -torch.inf
    draft.steered.append(float(others_V.logsumexp(0)))
    if greedy:
        return int(others_V.argmax())
    cumulative_V = others_V.softmax(0).cumsum(0)
    return int(torch.searchsorted(cumulative_V, cumulative_V[-1] * draft.uniforms[len(draft.tokens)], right=True))


def _truncated(logits_RV: Tensor, sampling: Sampling) -> Tensor:
    if sampling.top_k is not None and sampling.top_k < logits_RV.shape[1]:
        logits_RV = logits_RV.masked_fill(logits_RV < logits_RV.topk(sampling.top_k).values[:, -1:], -torch.inf)
    if sampling.top_p < 1:
        sorted_RV, order_RV = logits_RV.softmax(-1).sort(descending=True)
        beyond_RV = sorted_RV.cumsum(-1) - sorted_RV >= sampling.top_p
        logits_RV = logits_RV.masked_fill(beyond_RV.scatter(1, order_RV, beyond_RV), -torch.inf)
    return logits_RV


def entropy(logprobs_RV: Tensor, probabilities_RV: Tensor) -> Tensor:
    return -(probabilities_RV * logprobs_RV.clamp(min=-1e4)).sum(-1)


def token_scores(
    logits_RV: Tensor, row_T: Tensor, ids: dict[str, Tensor], temperature: float, want: Want
) -> dict[str, Tensor]:
    """Scores T positions, each from its row of logits. Those that follow one prefix share a row.

    Each of `ids`, (T,) or (T, K), gives the log-probabilities of those tokens under the same name.
    """
    logits_RV = logits_RV.float()
    logprobs_RV = (logits_RV if temperature == 1 else logits_RV / temperature).log_softmax(-1)
    scores = {name: logprobs_RV[row_T.view(-1, *[1] * (each.ndim - 1)), each] for name, each in ids.items()}
    if want.entropy:
        scores["entropy"] = entropy(logprobs_RV, logprobs_RV.exp())[row_T]
    if want.certainty:
        is_possible_V = logits_RV[0] > IMPOSSIBLE / 2
        possible_RV = logprobs_RV if is_possible_V.all() else logprobs_RV[:, is_possible_V]
        scores["certainty"] = (-possible_RV.mean(-1) - math.log(possible_RV.shape[1]))[row_T]
    if want.top_k:
        top = logprobs_RV.topk(min(want.top_k, logprobs_RV.shape[1]))
        scores |= {"top_logprobs": top.values[row_T], "top_ids": top.indices[row_T]}
    return scores


def logprobs_by_slope(
    hidden_RD: Tensor,
    logits_of: Callable[[Tensor], Tensor],
    weight_VD: Tensor,
    row_T: Tensor,
    token_T: Tensor,
    temperature: float,
) -> Tensor:
    """Under a frozen head, a token's gradient is its own weights less their expectation, which is known at once.

    So logits are neither kept for the backward pass nor made again.
    """
    with torch.no_grad():
        logits_RV = logits_of(hidden_RD)
        logprobs_RV = (logits_RV if temperature == 1 else logits_RV / temperature).log_softmax(-1)
        logprobs_T = logprobs_RV[row_T, token_T]
        slope_TD = (weight_VD[token_T] - cpu_linear.matmul(logprobs_RV.exp_(), weight_VD)[row_T]) / temperature
    hidden_TD = hidden_RD.index_select(0, row_T)  # the gradient of [row_T] adds repeats in no fixed order
    return logprobs_T + ((hidden_TD - hidden_TD.detach()) * slope_TD).sum(-1)


def wanted_ids(rows: Sequence[Example], others: Ids | None) -> Ids:
    """The tokens of an image in an observation carry no loss, and are scored as token 0."""
    return {"logprobs": np.concatenate([response for _, response in rows]).clip(min=0), **(others or {})}


def layer_output(hidden_states: Sequence[Tensor], layer: int) -> Tensor:
    """Layers count from 1, or back from -1. The last one's output has passed the final norm."""
    if not 0 < abs(layer) < len(hidden_states):
        count = len(hidden_states) - 1
        raise UserError(f"a method reads layer {layer}, and the model has {count}. Choose 1 to {count}, or -1.")
    return hidden_states[layer]


def concatenate(pieces: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
