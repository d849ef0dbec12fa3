"""A model's input embeddings: reading mixtures of them, gradients with respect to them, and searching their table.

A soft place gets an id of its own, which a hook on the embedding layer turns into its vector. So prefixes are shared
just where they are equal, on either forward path, and any scaling in or after that layer stays the model's own.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY, Keep, Objective, Soft
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.logits import CHUNK_ELEMENTS
from rlvrlab.engines.packing import micro_batches
from rlvrlab.engines.probe import ForwardPath

STRIDE = 2**24  # past any vocabulary. A soft place's id is its token's, plus this times its row, counted from 1


class Embeddings:
    def __init__(self, net: Any, chat: Chat) -> None:
        self.net, self.chat = net, chat
        self.layer = net.get_input_embeddings()
        self.device: torch.device = net.device

    @contextmanager
    def softened(self, contexts: Sequence[TokenIds], softs: Sequence[Soft | None]) -> Iterator[list[TokenIds]]:
        """Gives the contexts to run in its block. Those with one `Soft` still share their prefix."""
        distinct = list(dict.fromkeys(filter(None, softs)))
        first_rows = dict(zip(distinct, _first_rows(distinct), strict=True))
        pairs = list(zip(contexts, softs, strict=True))
        with self._reading(self._mixed(distinct)):
            yield [_marked(context, soft, first_rows[soft]) if soft else context for context, soft in pairs]

    def gradients(
        self, path: ForwardPath, objectives: Sequence[Objective], temperature: float, keep: Keep | None, budget: int
    ) -> list[tuple[float, np.ndarray]]:
        owners, sequences = _sequences(objectives)
        results: dict[int, tuple[float, np.ndarray]] = {}
        for indices in micro_batches(sequences, owners, budget, bound=range(len(sequences))):
            places = list(dict.fromkeys(owners[index] for index in indices))
            found = self._differentiate(path, [objectives[place] for place in places], temperature)
            for place, (value, gradient_PD, inputs_PD) in zip(places, found, strict=True):
                gradient = gradient_PD.cpu().numpy()
                results[place] = value, keep(gradient, inputs_PD.cpu().numpy()) if keep else gradient
        return [results[place] for place in range(len(objectives))]

    def _differentiate(
        self, path: ForwardPath, objectives: list[Objective], temperature: float
    ) -> Iterator[tuple[float, Tensor, Tensor]]:
        owners, sequences = _sequences(objectives)
        responses = [(len(each.context), *response) for each in objectives for response in each.responses]
        rows, targets, weights = [], [], []
        for sequence, (start, tokens, own) in zip(sequences, responses, strict=True):
            # Logits are made only from the first token that counts to the last.
            counted = np.flatnonzero(own)
            first, end = (counted[0], counted[-1] + 1) if len(counted) else (0, 1)
            rows.append((sequence[: start + first], sequence[start + first : start + end]))
            targets.append(tokens[first:end])
            weights.append(own[first:end])

        softs = [each.soft for each in objectives]
        inputs_ND = self._mixed(softs).requires_grad_()
        with torch.enable_grad(), self._reading(inputs_ND):
            at = {"logprobs": np.concatenate(targets).clip(min=0)}  # the tokens themselves, without their marks
            logprobs_T = path.score(rows, temperature, LOGPROBS_ONLY, at)["logprobs"]
            terms_T = logprobs_T * logprobs_T.new_tensor(np.concatenate(weights))
            (gradient_ND,) = torch.autograd.grad(terms_T.sum(), inputs_ND)
        values = np.bincount(np.repeat(owners, list(map(len, targets))), terms_T.detach().cpu().numpy())
        sizes = list(map(len, softs))
        return zip(values.tolist(), gradient_ND.split(sizes), inputs_ND.detach().split(sizes), strict=True)

    def lowest(self, directions_ND: np.ndarray) -> np.ndarray:
        """The table is read a piece at a time, through its layer, which may scale it or add an adapter."""
        directions = torch.as_tensor(directions_ND, dtype=torch.float32, device=self.device)
        least_N = directions.new_full((len(directions),), torch.inf)
        best_N = self._ordinary[:1].repeat(len(directions))
        for ids_V in self._ordinary.split(max(1, CHUNK_ELEMENTS[self.device.type] // max(directions.shape))):
            table_VD = self.layer(ids_V).float()
            with torch.autocast(self.device.type, enabled=False):
                own_N, place_N = (directions @ table_VD.T).min(-1)
            best_N, least_N = ids_V[place_N].where(own_N < least_N, best_N), own_N.minimum(least_N)
        return best_N.cpu().numpy()

    @cached_property
    def _ordinary(self) -> Tensor:
        """Without special tokens, and without the rows by which a table is padded."""
        chat, tokenizer = self.chat, self.chat.tokenizer
        special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        special |= {*tokenizer.all_special_ids, *chat.stop_ids, *(chat.images.reserved if chat.images else ())}
        ids = sorted(id for id in set(tokenizer.get_vocab().values()) - special if id < len(self.layer.weight))
        return torch.tensor(ids, device=self.device)

    def _mixed(self, softs: Sequence[Soft]) -> Tensor:
        """A row for each of their places, in float32."""
        rows = []
        for soft in softs:
            vectors_PKD = self.layer(torch.as_tensor(soft.ids_PK.clip(min=0), device=self.device)).float()
            rows.append((vectors_PKD * vectors_PKD.new_tensor(soft.weights_PK)[..., None]).sum(1))
        return torch.cat(rows)

    @contextmanager
    def _reading(self, rows_ND: Tensor) -> Iterator[None]:
        numbers: list[Tensor] = []

        def unmark(table: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            if table is self.layer:
                numbers.append(inputs[0] // STRIDE)
            return inputs[0] % STRIDE, *inputs[1:]

        def substitute(table: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            number = numbers.pop()
            soft = rows_ND.index_select(0, (number.flatten() - 1).clamp(min=0)).view(output.shape)
            return soft.to(output.dtype).where(number[..., None] > 0, output)

        # Some models also look each token up for every layer. Those tables get the sequence's own token.
        size = len(self.layer.weight)
        tables = [each for each in self.net.modules() if isinstance(each, nn.Embedding) and each.num_embeddings == size]
        with ExitStack() as hooks:
            for table in {self.layer, *tables}:
                hooks.enter_context(table.register_forward_pre_hook(unmark))
            hooks.enter_context(self.layer.register_forward_hook(substitute))
            yield


def _first_rows(softs: Sequence[Soft]) -> list[int]:
    return list(accumulate(map(len, softs), initial=1))[:-1]


def _marked(sequence: TokenIds, soft: Soft, first_row: int) -> TokenIds:
    """An image's tokens stay as they are."""
    start, end = soft.start, soft.start + len(soft)
    if not 0 <= start < end <= len(sequence):
        raise ValueError(f"soft places {start} to {end} do not lie in a sequence of {len(sequence)} tokens")
    marked = (id if id < 0 else id + STRIDE * row for row, id in enumerate(sequence[start:end], first_row))
    return *sequence[:start], *marked, *sequence[end:]


def _sequences(objectives: Sequence[Objective]) -> tuple[list[int], list[TokenIds]]:
    """For each response, its objective's place, and all its tokens with that objective's own marks."""
    rows = _first_rows([each.soft for each in objectives])
    owners = [place for place, each in enumerate(objectives) for _ in each.responses]
    return owners, [
        _marked(each.context + response, each.soft, row)
        for each, row in zip(objectives, rows, strict=True)
        for response, _ in each.responses
    ]
