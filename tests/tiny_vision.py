"""Tiny random vision-language models of several families, and plain transformers as their oracle."""

import json
from io import BytesIO

import numpy as np
import torch
import transformers
from PIL import Image as Pillow
from support import GROUPED, SIZES, TEMPLATE, VOCABULARY, save_tiny_model
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from rlvrlab.core.images import Image
from rlvrlab.core.records import Problem

SPECIAL = ["<image>", "<open>", "<close>", "<video>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
WORDS = [*VOCABULARY, *"\n<>imge", *SPECIAL]
PLACEHOLDER, OPEN, CLOSE, VIDEO = map(WORDS.index, SPECIAL[:4])
TEXT = GROUPED | {"vocab_size": len(WORDS), "initializer_range": 0.2, "max_position_embeddings": 512}
TEXT |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
ENCODER = SIZES | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4, "initializer_range": 0.2}
QWEN_ENCODER = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
QWEN_ENCODER |= {"patch_size": 2, "initializer_range": 0.2}
QWEN = {"video_token_id": VIDEO, "vision_start_token_id": OPEN, "vision_end_token_id": CLOSE}
QWEN |= {
    "text_config": TEXT | {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}}
}
QWEN_PIXELS = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 2,
    "size": {"shortest_edge": 16, "longest_edge": 256},
}

# The config, the processor's settings, the image processor's, and what the chat template writes for an image.
FAMILIES = {
    "idefics3": (
        {"text_config": TEXT | {"model_type": "llama"}, "vision_config": ENCODER, "scale_factor": 1, "pad_token_id": 1},
        {"image_seq_len": 4},
        {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 16},
            "max_image_size": {"longest_edge": 8},
        },
        "<image>",
    ),
    "llava": (
        {
            "text_config": TEXT | {"model_type": "llama"},
            "vision_config": ENCODER | {"model_type": "clip_vision_model"},
            "vision_feature_layer": -1,
        },
        {"patch_size": 4, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"},
        {
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": 8},
            "crop_size": {"height": 8, "width": 8},
        },
        "<image>",
    ),
    "gemma3": (
        {
            "text_config": TEXT | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
            "vision_config": ENCODER | {"vision_use_head": False},
            "mm_tokens_per_image": 4,
        },
        {"image_seq_length": 4},
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 8, "width": 8}},
        "<open>",
    ),
    "qwen2_5_vl": (
        QWEN | {"vision_config": QWEN_ENCODER | {"window_size": 8, "fullatt_block_indexes": [1]}},
        {},
        QWEN_PIXELS,
        "<open><image><close>",
    ),
    "qwen3_vl": (
        QWEN | {"vision_config": QWEN_ENCODER | {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}},
        {},
        QWEN_PIXELS,
        "<open><image><close>",
    ),
}


def picture(seed, height=8, width=8):
    file = BytesIO()
    Pillow.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)).save(file, "PNG")
    return Image.of(file.getvalue())


PROBLEMS = [
    Problem("a", "<image>1+2=", "3", images=(picture(0),)),
    Problem("b", "<image>1+2=", "3", images=(picture(1),)),
    Problem("c", "1<image>+<image>=", "3", images=(picture(2, 8, 16), picture(0))),
    Problem("d", "1+2=", "3"),
]


def save_vision_model(folder, kind):
    settings, processor, pixels, mark = FAMILIES[kind]
    save_tiny_model(folder, vocabulary=WORDS)
    named = {"image_token": "<image>", "video_token": "<video>", "boi_token": "<open>", "eoi_token": "<close>"}
    tokenizer = AutoTokenizer.from_pretrained(folder, **named)
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    # Like LLaVA's, the template takes only lists of parts.
    parts = (
        "{% for p in m.content %}{% if p.type == 'image' %}" + mark + "{% else %}{{ p.text }}{% endif %}{% endfor %}"
    )
    tokenizer.chat_template = TEMPLATE.replace("{{ m.content }}", parts)
    tokenizer.save_pretrained(folder)
    named = {"processor_class": PROCESSOR_MAPPING_NAMES[kind]}
    (folder / "processor_config.json").write_text(json.dumps(processor | named))
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, image_token_id=PLACEHOLDER, **json.loads(json.dumps(settings)))
    model = AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if not weight.any():  # Gemma's connector starts at zero, which would hide the image
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    return folder


class Plain:
    """The model's own processor on the whole prompt, and its own forward pass on the pixels."""

    def __init__(self, folder, base=None):
        self.model = AutoModelForImageTextToText.from_pretrained(base or folder, attn_implementation="eager")
        if self.model.config.model_type.startswith("qwen"):  # whose video processor needs torchvision

            class Processor(transformers.PROCESSOR_MAPPING[type(self.model.config)]):
                get_attributes = classmethod(lambda _: ["image_processor", "tokenizer"])

            self.processor = Processor.from_pretrained(folder)
        else:
            self.processor = transformers.AutoProcessor.from_pretrained(folder)
        if base:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, folder)

    def inputs(self, problem, **options):
        texts = problem.prompt.split("<image>")
        parts = [part for text in texts for part in ({"type": "image"}, {"type": "text", "text": text})][1:]
        text = self.processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
        images = [[image.open() for image in problem.images]] if problem.images else None
        return dict(
            self.processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt", **options)
        )

    def logprobs(self, rollout):
        inputs, tokens = self.inputs(rollout.problem), torch.tensor(rollout.tokens)[None]
        inputs.pop("attention_mask")
        for name in inputs:
            if name.endswith("_ids"):
                inputs[name] = torch.cat([inputs[name], tokens if name == "input_ids" else 0 * tokens], dim=1)
        logits = self.model(**inputs, use_cache=False).logits[0, -len(rollout) - 1 : -1]
        banned = [PLACEHOLDER, *[VIDEO] * hasattr(self.model.config, "video_token_id")]
        return logits.index_fill(1, torch.tensor(banned), -torch.inf).log_softmax(-1).gather(1, tokens.T)[:, 0]
