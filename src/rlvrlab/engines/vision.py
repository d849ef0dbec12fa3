"""Encodes the images in contexts, and hands the encodings to the language model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from rlvrlab.core.errors import UserError
from rlvrlab.core.images import Image
from rlvrlab.core.records import TokenIds
from rlvrlab.engines.logits import IMPOSSIBLE
from rlvrlab.engines.vision_inputs import PLACES, ImageInputs, Recent, first_id, images_in

CACHE_BYTES = 2**32  # of main memory, for encodings or, where the encoder trains, for pixels
PIXELS_AT_ONCE = 2**22


def language_half(net: Any) -> nn.Module:
    """The rest is the vision encoder and its connector."""
    return nn.ModuleList([net.get_decoder(), net.get_output_embeddings()])


def encoder_parameters(net: Any) -> set[nn.Parameter]:
    return set(net.parameters()) - set(language_half(net).parameters())


@dataclass
class Encoding:
    pieces: list[Tensor]  # together, a row for each of the image's tokens
    is_stacked: bool  # the model wants its pieces as one tensor, not as a list
    deeper: list[list[Tensor]]  # more pieces, for models that add some to each of their first layers
    settings: dict[str, Tensor]  # the processor's outputs other than pixels, such as the image's grid
    token_types: list[str]  # names of the inputs that tell the model which tokens are an image's

    def __len__(self) -> int:
        return sum(piece.shape[:-1].numel() for piece in self.pieces)

    def to(self, device: Any) -> "Encoding":
        pieces, *deeper = ([piece.to(device) for piece in each] for each in (self.pieces, *self.deeper))
        return Encoding(pieces, self.is_stacked, deeper, self.settings, self.token_types)


Encodings = dict[Image, Encoding]


class Vision:
    def __init__(self, net: Any, inputs: ImageInputs) -> None:
        self.net, self.inputs = net, inputs
        self.trains = any(parameter.requires_grad for parameter in encoder_parameters(net))
        vocabulary = net.get_output_embeddings().weight.shape[0]
        self._reserved = torch.tensor([id for id in inputs.reserved if id < vocabulary], device=net.device).long()
        self._encodings: Recent[Encoding] = Recent(CACHE_BYTES)
        self._pixels: Recent[tuple[dict[str, Tensor], list[str]]] = Recent(CACHE_BYTES)

    def without_placeholders(self, logits: Tensor) -> Tensor:
        return logits.index_fill(-1, self._reserved, IMPOSSIBLE)

    def encode(self, sequences: Iterable[TokenIds]) -> Encodings:
        """Each image once. An encoder that trains keeps nothing from call to call, so nothing is ever stale."""
        shown = {tuple(id for id in sequence if id < 0) for sequence in sequences}
        images = {ids: images_in(ids) for ids in sorted(shown)}
        distinct = list(dict.fromkeys(image for each in images.values() for image in each))
        encodings = self._together(distinct) if self.trains else {image: self._kept(image) for image in distinct}
        for ids, own in images.items():
            if len(ids) != (count := sum(len(encodings[image]) for image in own)):
                raise UserError(
                    f"a context has {len(ids)} image tokens where {self.inputs.name} needs {count}. "
                    "Use models with one processor and the same prompt.image_options, and never cut an image short."
                )
        return encodings

    def embed(self, tokens: np.ndarray, encodings: Encodings) -> Tensor:
        """The language model's input for each token: (1, tokens, width)."""
        ids_N = torch.as_tensor(tokens, device=self.net.device)
        embeddings_ND: Tensor = self.net.get_input_embeddings()(ids_N.clamp(min=0))
        starts = dict(zip(map(first_id, encodings), np.cumsum([0, *map(len, encodings.values())]), strict=False))
        own = tokens[tokens < 0]
        places = ~own % PLACES
        rows = np.array([starts[id] for id in (own + places).tolist()], np.int64) + places
        table_MD = torch.cat([piece.flatten(0, -2) for each in encodings.values() for piece in each.pieces])
        shown_PD = table_MD.index_select(0, torch.as_tensor(rows, device=ids_N.device)).to(embeddings_ND.dtype)
        return embeddings_ND.masked_scatter(ids_N[:, None] < 0, shown_PD)[None]

    def own_inputs(self, sequences: Sequence[TokenIds], encodings: Encodings) -> dict[str, Any]:
        """What the model's own `forward` and `generate` take, for sequences of one length."""
        ids = torch.tensor(sequences, device=self.net.device)
        inputs: dict[str, Any] = {"input_ids": ids.masked_fill(ids < 0, self.inputs.placeholder)}
        if not (shown := [encodings[image] for sequence in sequences for image in images_in(sequence)]):
            return inputs
        pieces = [piece for each in shown for piece in each.pieces]
        output = BaseModelOutputWithPooling(pooler_output=torch.stack(pieces) if shown[0].is_stacked else pieces)
        if shown[0].deeper:
            layers = zip(*(each.deeper for each in shown), strict=True)
            output["deepstack_features"] = [[piece for each in layer for piece in each] for layer in layers]
        inputs |= {name: torch.cat([each.settings[name] for each in shown]) for name in shown[0].settings}
        return (
            inputs | dict.fromkeys(shown[0].token_types, (ids < 0).long()) | {"mm_encoder_outputs": {"image": output}}
        )

    def _kept(self, image: Image) -> Encoding:
        """Encoded alone: in company its rounding would depend on what was kept, and a resumed run would differ."""
        if (encoding := self._encodings.get(image)) is None:
            with torch.no_grad():
                encoding = self._run([self._process(image)])[0].to("cpu")
            size = sum(piece.nbytes for each in (encoding.pieces, *encoding.deeper) for piece in each)
            self._encodings.put(image, encoding, size)
        return encoding.to(self.net.device)

    def _together(self, images: list[Image]) -> Encodings:
        alike = defaultdict(list)
        for image in images:
            if (processed := self._pixels.get(image)) is None:
                processed = self._process(image)
                self._pixels.put(image, processed, sum(tensor.nbytes for tensor in processed[0].values()))
            alike[tuple(tensor.shape for tensor in processed[0].values())].append((image, processed))
        encodings: Encodings = {}
        for shapes, members in alike.items():
            size = max(1, PIXELS_AT_ONCE // max(shape.numel() for shape in shapes))
            for start in range(0, len(members), size):
                own, batch = zip(*members[start : start + size], strict=True)
                encodings |= zip(own, self._run(batch), strict=True)
        return encodings

    def _process(self, image: Image) -> tuple[dict[str, Tensor], list[str]]:
        """The image's own tensors, and the names of the token types."""
        outputs = {name: value for name, value in self.inputs.process(image).items() if isinstance(value, Tensor)}
        is_shown = outputs.pop("input_ids") == self.inputs.placeholder
        outputs.pop("attention_mask", None)
        token_types = [name for name in outputs if name.endswith("token_type_ids")]
        for name in token_types:
            if not torch.equal(outputs.pop(name), is_shown.long()):
                raise UserError(f"{self.inputs.name} takes {name} that mark more than its images. Name another model.")
        return outputs, token_types

    def _run(self, batch: Sequence[tuple[dict[str, Tensor], list[str]]]) -> list[Encoding]:
        """For images whose tensors have the same shapes."""
        encoder, device = self.net.base_model.get_image_features, self.net.device
        names = [name for name in batch[0][0] if name in signature(encoder).parameters]
        joined = {name: torch.cat([tensors[name] for tensors, _ in batch]).to(device) for name in names}
        output = encoder(**joined, return_dict=True)
        layers = [list(each) for each in (output.pooler_output, *(output.get("deepstack_features") or ()))]
        share, encodings = len(layers[0]) // len(batch), []
        for number, (tensors, token_types) in enumerate(batch):
            pieces, *deeper = (each[number * share : (number + 1) * share] for each in layers)
            settings = {name: tensor.to(device) for name, tensor in tensors.items() if not name.startswith("pixel_")}
            encodings.append(Encoding(pieces, isinstance(output.pooler_output, Tensor), deeper, settings, token_types))
        return encodings
