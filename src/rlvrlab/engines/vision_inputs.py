"""Images as tokens and as pixels, through a vision-language model's own processor.

In a context, each token that stands for a piece of an image has a negative id, made of the image's digest and the
token's place in it. So equal ids mean equal inputs, and whatever shares or stores contexts need not know of images.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any, Generic, TypeVar

import transformers
from safetensors import safe_open

from rlvrlab.core.errors import UserError, first_line, suggest
from rlvrlab.core.images import IMAGE, Image
from rlvrlab.core.records import Message, images_of
from rlvrlab.engines.source import ADAPTER_WEIGHTS, Source

PLACES = 2**15  # tokens in one image, at most. The other 48 bits of an id are the digest's
# Put inside a special token that text merely spells, so that it stays text. Unicode keeps it out of exchanged text.
BREAK = "\ufdd2"
ORIENTATION = 0x0112  # the EXIF tag

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps what was used last, up to a number of bytes."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self._entries: OrderedDict[Any, tuple[Value, int]] = OrderedDict()

    def get(self, key: Any) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Any, value: Value, size: int) -> None:
        self.used += size - self._entries.pop(key, (value, 0))[1]
        self._entries[key] = value, size
        while self.used > self.capacity and len(self._entries) > 1:
            self.used -= self._entries.popitem(last=False)[1][1]


_SEEN: Recent[Image] = Recent(2**31)  # by first id. For all models at once, since one reads what another encoded


def first_id(image: Image) -> int:
    """The ids of its later tokens count down from this."""
    return -1 - int(image.digest[:12], 16) * PLACES


def note(images: Iterable[Image]) -> None:
    for image in images:
        _SEEN.put(first_id(image), image, 512 + len(image.source))


def images_in(sequence: Sequence[int]) -> list[Image]:
    found = [_SEEN.get(id) for id in sequence if id < 0 and ~id % PLACES == 0]
    if None in found:
        raise UserError("a context holds an image that is not its problem's. Make the context with the model's encode.")
    return list(filter(None, found))


def takes_images(source: Source, config: Any) -> bool:
    """Whether the model is one that turns an image into tokens of its context, and is saved with its processor."""
    if not (hasattr(config, "vision_config") and hasattr(config, "image_token_id") and source.processor_files()):
        return False
    kind = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    if kind is None or config.is_encoder_decoder or "mm_encoder_outputs" not in signature(kind.forward).parameters:
        return False
    adapter = source.adapter and source.adapter.folder() / ADAPTER_WEIGHTS  # `rlvrlab check` fetches no weights
    if adapter and adapter.exists() and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        with safe_open(adapter, "np") as stored:  # made for its text half alone?
            return not any(name.startswith("base_model.model.model.layers.") for name in list(stored.keys()))
    return True


class ImageInputs:
    def __init__(self, name: str, folder: Path, config: Any, tokenizer: Any, options: dict[str, Any]) -> None:
        self.name, self.folder, self.config, self.tokenizer, self.options = name, folder, config, tokenizer, options
        self.placeholder: int = config.image_token_id
        declared = (getattr(config, f"{kind}_token_id", None) for kind in ("image", "video", "audio"))
        self.reserved = sorted({id for id in declared if id is not None and id < len(tokenizer)})
        self._spellings: list[str] = tokenizer.convert_ids_to_tokens(self.reserved)
        self._settings = transformers.ProcessorMixin.get_processor_dict(folder)[0]
        self._expansions: dict[Any, str] = {}  # by the image's size
        tokenizer.chat_template = self._settings.get("chat_template") or tokenizer.chat_template

    @cached_property
    def processor(self) -> Any:
        """Without its parts for video and sound, which need packages that images do not."""
        try:
            whole = transformers.PROCESSOR_MAPPING[type(self.config)]
            parts = {"image_processor": transformers.AutoImageProcessor.from_pretrained(self.folder, backend="pil")}
            parts["tokenizer"] = self.tokenizer
            kept = [name for name in whole.get_attributes() if name in parts]
            kind = type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: kept)})
            settings = {key: value for key, value in self._settings.items() if key in signature(whole).parameters}
            processor = kind(**settings | dict.fromkeys(whole.get_attributes()) | parts)
        except (OSError, ValueError, TypeError, KeyError, ImportError) as error:
            raise UserError(
                f"transformers cannot load the processor of {self.name}: {first_line(error)}. "
                "Save the model with its processor, or name another."
            ) from error
        known = processor.image_processor.valid_kwargs.__annotations__
        if unknown := [key for key in self.options if key not in known]:
            raise UserError(
                f"prompt.image_options: the processor of {self.name} has no option '{unknown[0]}'. "
                f"{suggest(unknown[0], known)}"
            )
        return processor

    def escape(self, text: str, among_images: bool = False) -> str:
        for spelling in [*self._spellings, self.processor.image_token] if among_images else self._spellings:
            text = text.replace(spelling, spelling[0] + BREAK + spelling[1:])
        return text

    def for_template(self, messages: list[Message], takes_parts: bool, takes_strings: bool) -> Iterator[Message]:
        """Chat templates want a message's images as parts of its content, or as placeholders in its text."""
        among_images = bool(images_of(messages))
        for message in messages:
            content = message.get("content") or ""
            texts = content.split(IMAGE) if message.get("images") else [content]
            texts = [self.escape(text, among_images) for text in texts]
            if takes_parts and (len(texts) > 1 or not takes_strings):
                parts = [part for text in texts for part in ({"type": "image"}, {"type": "text", "text": text})][1:]
                content = [part for part in parts if part.get("text") != ""] or parts
            else:
                content = self.processor.image_token.join(texts) if len(texts) > 1 else texts[0]
            yield {key: value for key, value in message.items() if key != "images"} | {"content": content}

    def encode(self, text: str, images: Sequence[Image], add_special_tokens: bool = False) -> list[int]:
        """`text` has the processor's placeholder once for each image."""
        first, *rest = text.split(self.processor.image_token) if images else [text]
        if len(rest) != len(images):
            raise UserError(
                f"a prompt has {len(images)} images, and the text for {self.name} has places for {len(rest)}. "
                f"Write one {IMAGE} for each image, none in prompt.template, and use a chat template that shows images."
            )
        note(images)
        expansions = list(map(self._expansion, images))
        whole = first + "".join(expansion + after for expansion, after in zip(expansions, rest, strict=True))
        ids = [
            id
            for number, piece in enumerate(whole.split(BREAK))
            for id in self.tokenizer.encode(piece, add_special_tokens=add_special_tokens and not number, verbose=False)
        ]
        if not images:
            return ids
        spelling = self.tokenizer.convert_ids_to_tokens(self.placeholder)
        own = iter(
            first_id(image) - place
            for image, expansion in zip(images, expansions, strict=True)
            for place in range(expansion.count(spelling))
        )
        return [next(own, id) if id == self.placeholder else id for id in ids]

    def process(self, image: Image) -> Any:
        """The processor's outputs for a text that is this image alone."""
        processor = self.processor
        try:
            return processor(
                text=[processor.image_token],
                images=[[image.open()]],
                images_kwargs=dict(self.options),
                return_tensors="pt",
                return_text_replacement_offsets=True,
            )
        except Exception as error:  # an option's value or an image's shape can fail anywhere in it
            raise UserError(
                f"the processor of {self.name} refused image {image.digest}: {first_line(error)}. "
                "Change prompt.image_options, or remove the image."
            ) from error

    def _expansion(self, image: Image) -> str:
        """What the processor writes for the image. Only its size matters, so most images need not be processed."""
        header = image.header()
        size = header.size, header.getexif().get(ORIENTATION)
        if size not in self._expansions:
            outputs = self.process(image)
            if (count := int((outputs["input_ids"] == self.placeholder).sum())) > PLACES:
                raise UserError(f"an image takes {count} tokens, past {PLACES}. Shrink it with prompt.image_options.")
            if not outputs.get("text_replacement_offsets"):
                raise UserError(f"the processor of {self.name} does not say where an image goes. Name another model.")
            self._expansions[size] = outputs["text_replacement_offsets"][0][0]["replacement"]
        return self._expansions[size]
