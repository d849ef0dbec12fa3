"""Messages to token ids, and token ids to text. Every engine and stage uses this one way."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from shutil import copyfile
from typing import Any

from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig
from transformers.utils import logging

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.options import Prompting
from rlvrlab.core.records import Message, TokenIds, images_of
from rlvrlab.core.service import Tool
from rlvrlab.engines.source import Source
from rlvrlab.engines.tool_format import ToolFormat
from rlvrlab.engines.vision_inputs import ImageInputs, takes_images

logging.disable_progress_bar()


class Chat:
    def __init__(self, source: Source, prompting: Prompting) -> None:
        self.name = source.weights.name
        self.source, self.prompting = source, prompting
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source.tokenizer_folder(), trust_remote_code=False)
            config = AutoConfig.from_pretrained(source.weights.folder(), trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"transformers cannot load model {self.name}: {first_line(error)}. "
                "Name a causal language model that is saved with its tokenizer."
            ) from error
        self.images: ImageInputs | None = None
        if takes_images(source, config):
            folder = source.processor_files()[0].parent
            self.images = ImageInputs(self.name, folder, config, self.tokenizer, prompting.image_options)
        self.uses_template = prompting.chat and bool(prompting.chat_template or self.tokenizer.chat_template)
        length = getattr(config.get_text_config(), "max_position_embeddings", None)
        self.context_length: int | None = length if length and length > 0 else None
        self.config = config
        self.stop_ids = _stop_ids(source.weights.folder(), config, self.tokenizer)

    @cached_property
    def tool_format(self) -> ToolFormat:
        return ToolFormat(self.render if self.uses_template else None, self.tokenizer)

    def encode(self, messages: list[Message], tools: Sequence[Tool] = ()) -> TokenIds:
        if tools:
            messages, tools = self.tool_format.offer(messages, tools)
        if self.uses_template:
            # The template writes its own BOS, where the model has one.
            ids = self.encode_rendered(self.render(messages, tools), messages)
        else:
            text, bos = "\n\n".join(self.plain_contents(messages)), self.tokenizer.bos_token
            ids = self.encode_rendered(text, messages, add_special_tokens=not (bos and text.startswith(bos)))
            if len(ids) > 1 and ids[-1] == self.tokenizer.eos_token_id:
                ids.pop()  # some tokenizers close every text, and a prompt must stay open
        if not ids:
            raise UserError(f"model {self.name} turns a prompt into no tokens. Check that its tokenizer is saved.")
        return tuple(ids)

    def encode_rendered(self, text: str, messages: list[Message], add_special_tokens: bool = False) -> list[int]:
        """`text` is what `render` or `plain_contents` made of `messages`."""
        if self.images:
            return self.images.encode(text, images_of(messages), add_special_tokens)
        if images_of(messages):
            raise self.cannot_see()
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        return ids

    def encode_text(self, text: str) -> list[int]:
        return self.encode_rendered(self.images.escape(text) if self.images else text, [])

    def plain_contents(self, messages: list[Message]) -> list[str]:
        """For a prompt without a chat template."""
        own = self.images.for_template(messages, takes_parts=False, takes_strings=True) if self.images else messages
        return [message["content"] for message in own]

    def cannot_see(self) -> UserError:
        return UserError(
            f"a prompt has an image, and model {self.name} reads only text. Name a vision-language model that is saved "
            "with its processor, such as HuggingFaceTB/SmolVLM-256M-Instruct; for the lab, set lab: {vision: true}."
        )

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        for file in self.source.processor_files() if self.images else ():
            copyfile(file, folder / file.name)

    def decode(self, tokens: Sequence[int]) -> str:
        tokens = [id for id in tokens if id >= 0] if self.images else tokens
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def check_fits(self, prompt_tokens: int, new_tokens: int, what: str) -> None:
        if self.context_length and self.context_length < prompt_tokens + new_tokens:
            raise UserError(
                f"{what} has {prompt_tokens} tokens, and with {new_tokens} new tokens that is past the "
                f"{self.context_length}-token context of {self.name}. Shorten or remove it, or lower max_new_tokens."
                + (" Images take fewer tokens if prompt.image_options shrinks them." if self.images else "")
            )

    def render(self, messages: list[Message], tools: Sequence[Tool] = (), closed: bool = False) -> str:
        if self.images:
            messages = list(self.images.for_template(messages, *self._takes_parts_and_strings))
        return self._apply_template(messages, tools, closed)

    @cached_property
    def _takes_parts_and_strings(self) -> tuple[bool, bool]:
        def shows(content: Any) -> bool:
            try:
                text = self._apply_template([{"role": "user", "content": content}], (), False)
            except UserError:
                return False
            return "CONTENT" in text and "'CONTENT'" not in text

        return shows([{"type": "text", "text": "CONTENT"}]), shows("CONTENT")

    def _apply_template(self, messages: list[Message], tools: Sequence[Tool], closed: bool) -> str:
        try:
            options: dict[str, Any] = {
                "chat_template": self.prompting.chat_template,
                "add_generation_prompt": not closed,
            }
            options |= {"tools": list(tools) or None} | self.prompting.chat_options
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except (TemplateError, TypeError, ValueError) as error:
            raise UserError(
                f"the chat template of {self.name} refused a prompt: {first_line(error)}. "
                "Change prompt.system, prompt.chat_options or prompt.chat_template."
            ) from error


def _stop_ids(folder: Path, config: Any, tokenizer: Any) -> frozenset[int]:
    """Every end token that the tokenizer, the config or the generation config declares."""
    try:
        generation = GenerationConfig.from_pretrained(folder)
    except OSError:
        generation = GenerationConfig.from_model_config(config)
    declared = [getattr(holder, "eos_token_id", None) for holder in (tokenizer, config.get_text_config(), generation)]
    return frozenset(id for ids in declared if ids is not None for id in ([ids] if isinstance(ids, int) else ids))
