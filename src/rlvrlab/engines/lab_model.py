"""A tiny Llama with random weights, and a tokenizer of characters with a chat template."""

import string
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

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


def build(folder: Path, width: int, layers: int, words: Sequence[str]) -> None:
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
    tokenizer.save_pretrained(folder)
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
    LlamaForCausalLM(config).save_pretrained(folder)
