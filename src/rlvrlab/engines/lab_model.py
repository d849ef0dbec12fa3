"""A tiny Llama with random weights, and a tokenizer of characters with a chat template. It may have eyes."""

import string
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import (
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    Idefics3ImageProcessorPil,
    Idefics3Processor,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from rlvrlab.core.images import IMAGE

END, UNKNOWN = "<|end|>", "<|unknown|>"
ROLES = ["<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
CHAT_TEMPLATE = (
    "{% if tools %}<|system|>{{ tools | map(attribute='function.name') | join(' ') }}{% endif %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}"
    # A call is `@name key=value;`. In JSON, most of an episode's tokens would be punctuation.
    "{% for call in message.tool_calls or [] %}@{{ call.function.name }}"
    "{% for key, value in call.function.arguments.items() %} {{ key }}={{ value }};{% endfor %}{% endfor %}"
    "{% if message.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
HEAD_SIZE = 16
IMAGE_SIZE, PATCH_SIZE = 48, 16  # a token for each cell of the default grid of shapes


def build(folder: Path, width: int, layers: int, words: Sequence[str], vision: bool = False) -> None:
    """Each of `words` is one token."""
    vocabulary = {token: id for id, token in enumerate([END, UNKNOWN, *ROLES, *string.printable])}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token=UNKNOWN))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=CHAT_TEMPLATE,
        eos_token=END,
        pad_token=END,
        unk_token=UNKNOWN,
        extra_special_tokens=ROLES,
    )
    tokenizer.add_tokens(list(words))
    (_processor(tokenizer) if vision else tokenizer).save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // HEAD_SIZE,
        max_position_embeddings=2048,
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
        initializer_range=0.05,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    (_with_encoder(config, tokenizer) if vision else LlamaForCausalLM(config)).save_pretrained(folder)


def _processor(tokenizer: PreTrainedTokenizerFast) -> Idefics3Processor:
    """Adds its tokens to the tokenizer."""
    side = {"longest_edge": IMAGE_SIZE}
    pixels = Idefics3ImageProcessorPil(do_image_splitting=False, do_resize=False, max_image_size=side)
    processor = Idefics3Processor(pixels, tokenizer, (IMAGE_SIZE // PATCH_SIZE) ** 2, CHAT_TEMPLATE)
    tokenizer.add_tokens([processor.global_image_tag], special_tokens=True)
    return processor


def _with_encoder(text: LlamaConfig, tokenizer: PreTrainedTokenizerFast) -> Idefics3ForConditionalGeneration:
    encoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Idefics3Config(
        text_config=text,
        vision_config=encoder | {"image_size": IMAGE_SIZE, "patch_size": PATCH_SIZE},
        scale_factor=1,
        image_token_id=tokenizer.convert_tokens_to_ids(IMAGE),
        pad_token_id=None,
    )
    return Idefics3ForConditionalGeneration(config)
