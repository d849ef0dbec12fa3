"""Picks a model's forward path by trying the fast one against the model's own forward pass."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from rlvrlab.core.errors import first_line
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import TokenIds
from rlvrlab.core.service import LOGPROBS_ONLY
from rlvrlab.engines.attention import IMPLEMENTATION, Tree, Unsupported
from rlvrlab.engines.devices import precision
from rlvrlab.engines.logits import Draft
from rlvrlab.engines.packing import PrefixTree
from rlvrlab.engines.plain_rows import PlainRows
from rlvrlab.engines.shared_prefix import SharedPrefix
from rlvrlab.engines.vision import Encoding, Vision

TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 0.25}  # mean gap in log-probability


ForwardPath = SharedPrefix | PlainRows


class Paths:
    """One for text and, once an image is seen, one for batches with images. A model may share prefixes in just one."""

    def __init__(self, net: Any, sample_batch_tokens: int, dtype: torch.dtype, vision: Vision | None) -> None:
        self.net, self.vision, self.dtype = net, vision, dtype
        self.shared = SharedPrefix(net, sample_batch_tokens, vision)
        self.plain = PlainRows(net, sample_batch_tokens, vision)
        self.language_model = net.get_decoder() if vision else net  # a vision encoder keeps its own attention
        self.own_attention = self.language_model.config._attn_implementation
        self.for_text = self._choose(self._check_text, "runs")
        self.for_images: ForwardPath | None = None

    def of(self, sequences: Sequence[TokenIds]) -> ForwardPath:
        """Readies the model for that path, until the next call."""
        if self.vision is None or self.for_text is self.plain:
            return self.for_text
        if (shown := next((sequence for sequence in sequences if min(sequence) < 0), None)) is None:
            return self._ready(self.for_text)
        if self.for_images is None:
            with torch.no_grad(), precision(self.net.device, self.dtype):
                encoding, *_ = self.vision.encode([shown]).values()
            self.for_images = self._choose(partial(self._check_images, shown, encoding), "reads images")
        return self._ready(self.for_images)

    def _ready(self, path: ForwardPath) -> ForwardPath:
        attention = IMPLEMENTATION if path is self.shared else self.own_attention
        if self.language_model.config._attn_implementation != attention:
            self.language_model.set_attn_implementation(attention)
        return path

    def _choose(self, check: Callable[[], None], does: str) -> ForwardPath:
        try:
            with torch.no_grad(), precision(self.net.device, self.dtype):
                check()
        except Exception as error:  # whatever goes wrong here, the model's own path is still right
            name = type(self.net).__name__
            print(f"note: {name} {does} without prefix sharing: {first_line(error)}.", file=sys.stderr)
            return self._ready(self.plain)
        return self._ready(self.shared)

    def _check_images(self, sequence: TokenIds, encoding: Encoding) -> None:
        # Told by the inputs, since in bfloat16 the difference could hide within the tolerance.
        if encoding.token_types or encoding.deeper:
            raise Unsupported("an image's tokens have positions, attention or inputs of their own")
        self._compare([sequence])

    def _check_text(self) -> None:
        net, config = self.language_model, self.net.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        if others := sorted(kinds - {"full_attention", "sliding_attention"}):
            raise Unsupported(f"it has {others[0]} layers")
        rope = str(getattr(config, "rope_parameters", ""))
        if "'longrope'" in rope or "'dynamic'" in rope:
            raise Unsupported("its positions depend on the longest row in the batch")
        if not net._can_set_attn_implementation():
            raise Unsupported("its attention cannot be replaced")

        self._ready(self.shared)
        tree = PrefixTree.of([(3, 4)])
        layout = Tree(tree, self.shared.device)
        self.shared.hidden_states(tree.tokens, tree.positions, layout)
        if len(layout.windows) != config.num_hidden_layers:
            raise Unsupported("some of its layers mix tokens without attention")
        slides = "sliding_attention" in kinds if kinds else bool(getattr(config, "sliding_window", None))
        if slides and not any(layout.windows.values()):
            raise Unsupported("its sliding window lives in a mask")
        self._compare([(3, 4, 5, 6), (3, 4, 7)])

    def _compare(self, contexts: list[TokenIds]) -> None:
        net = self.net
        drafts = [Draft([0.3, 0.6]) for _ in contexts]
        self._ready(self.shared).sample(contexts, drafts, Sampling(max_new_tokens=2), frozenset())
        rows = [(context, tuple(draft.tokens)) for context, draft in zip(contexts, drafts, strict=True)]

        head_outputs, logits = [], []
        with (
            net.get_output_embeddings().register_forward_hook(
                lambda _, __, output: head_outputs.append(output.clone())
            ),
            net.register_forward_hook(lambda _, __, output: logits.append(output.logits)),
        ):
            expected = self._ready(self.plain).score(rows, 1.0, LOGPROBS_ONLY)["logprobs"]
        if not torch.equal(head_outputs[0].float(), logits[0].float()):
            raise Unsupported("it rescales its logits")
        sampled = expected.new_tensor([logprob for draft in drafts for logprob in draft.logprobs])
        if not (sampled - expected).abs().mean() <= TOLERANCE[self.dtype]:
            raise Unsupported("its outputs differ on a packed row")
