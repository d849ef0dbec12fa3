"""Small chat templates in the shapes that real models' templates have, and a tokenizer for them."""

import string
from types import SimpleNamespace

from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, PreTrainedTokenizerFast

from rlvrlab.core.options import Prompting
from rlvrlab.engines import lab_model
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.turns import ChatTurns

STOPS = ["<end>", "<results>"]
SPECIAL = ["<unknown>", "<turn>", "[CALLS]", "[ID]", "[ARGS]", "<|calls|>", "<|call|>", "<|/call|>", "<|/calls|>"]
SPECIAL += lab_model.ROLES
ADDED = ["<call>", "</call>", "<think>", "</think>"]  # single tokens, and not special
LISTING = "{% if tools %}<turn>tools {{ tools | tojson }}<end>{% endif %}"
CALLS = "{% for c in m.tool_calls %}{% set f = c.function %}"
OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
NEEDS_ID = "{% if m.tool_call_id | length != 9 %}{{ raise_exception('ids have nine characters') }}{% endif %}"
NEEDS_CALL = "{% if not messages | selectattr('tool_calls') | list %}{{ raise_exception('no call') }}{% endif %}"


def template(calls, result="<turn>tool {{ m.content }}<end>", listing=LISTING, end="<end>", opens=""):
    return (
        f"{listing}{{% for m in messages %}}{{% if m.role == 'tool' %}}{result}"
        f"{{% elif m.tool_calls %}}<turn>assistant {{{{ m.content }}}}{calls}{end}"
        "{% else %}<turn>{{ m.role }} {{ m.content }}<end>{% endif %}{{ '\\n' }}{% endfor %}"
        f"{{% if add_generation_prompt %}}<turn>assistant {opens}{{% endif %}}"
    )


TAGGED = CALLS + "{{ '\\n' if m.content or not loop.first }}<call>\n" + OBJECT + "\n</call>{% endfor %}"
OWN = {
    "tagged": template(TAGGED, NEEDS_CALL + "<turn>tool {{ m.name }}: {{ m.content }}<end>"),
    "bare": template(
        "{% if m.tool_calls | length > 1 %}{{ raise_exception('one call a turn') }}{% endif %}"
        + (CALLS + OBJECT.replace('"arguments"', '"parameters"') + "{% endfor %}"),
        "<turn>tool {{ m.content | tojson }}<end>",
    ),
    "listed": template(
        "[CALLS][" + CALLS + '{{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"}{{ ", " if not loop.last }}{% endfor %}]',
        NEEDS_ID + "<turn>{{ m.tool_call_id }} {{ m.content }}",
    ),
    "named": template(
        CALLS + "[CALLS]{{ f.name }}[ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}{% endfor %}",
        NEEDS_ID + "<turn>{{ m.tool_call_id }} {{ m.content }}",
    ),
    # It takes arguments as text, and never lists the tools.
    "fenced": template(
        "<|calls|>"
        + CALLS
        + "<|call|>function {{ f.name }}\n```json\n{{ '' + f.arguments }}\n```<|/call|>{% endfor %}<|/calls|>",
        listing="",
    ),
    "nested markup": template(
        CALLS + "<call>\n<tool={{ f.name }}>\n{% for k, v in f.arguments.items() %}<arg={{ k }}>\n"
        "{{ v | tojson if v is mapping else v }}\n</arg>\n{% endfor %}</tool>\n</call>{% endfor %}"
    ),
    # A turn with calls ends at the token that opens the results.
    "flat markup": template(
        CALLS + "<call>{{ f.name }}\n{% for k, v in f.arguments.items() %}<k>{{ k }}</k>\n"
        "<v>{{ v if v is string else v | tojson }}</v>\n{% endfor %}</call>{% endfor %}",
        "({{ m.content }})",
        end="<results>",
    ),
    "lab": lab_model.CHAT_TEMPLATE.replace("<|end|>", "<end>"),
    # No syntax is learnt from this one: the tokenizer's response template reads it.
    "parsed": template(CALLS + "<call>{{ f.arguments | tojson }} for {{ f.name }}</call>{% endfor %}"),
}
RESPONSE_TEMPLATE = {
    "start_anchor": "<turn>assistant ",
    "fields": {
        "reasoning_content": {"open": "<think>", "close": "</think>", "content": "text"},
        "tool_calls": {
            "open": "<call>",
            "close_pattern": r" for (?P<name>\w+)</call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
        "content": {"close": "<end>", "content": "text"},
    },
}
TOOLLESS = (
    "{% for m in messages %}{% if m.role == 'tool' or (loop.previtem and loop.previtem.role == m.role) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}<turn>{{ m.role }} {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant {% endif %}"
)
TEMPLATES = OWN | {
    "toolless": TOOLLESS,
    "systemless": "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + TOOLLESS,
    "none": None,
    "thinking": template(TAGGED, opens="<think>\n"),
    "unreadable": OWN["parsed"],
}


def turns_for(name, folder):
    vocabulary = {token: id for id, token in enumerate([*STOPS, *SPECIAL, *string.printable, "é"])}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token="<unknown>"))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=TEMPLATES[name], eos_token="<end>", extra_special_tokens=STOPS + SPECIAL
    )
    tokenizer.add_tokens(ADDED)
    tokenizer.response_template = RESPONSE_TEMPLATE if name == "parsed" else None
    tokenizer.save_pretrained(folder)
    LlamaConfig().save_pretrained(folder)
    weights = SimpleNamespace(name=name, folder=lambda: folder)
    chat = Chat(SimpleNamespace(weights=weights, tokenizer_folder=lambda: folder), Prompting())
    return ChatTurns(chat, frozenset(range(len(STOPS))))
