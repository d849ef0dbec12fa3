"""One model in one role, whose tokens vLLM samples. All else goes to the torch engine, which loads when first used."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rlvrlab.core.errors import UserError
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.images import Image
from rlvrlab.core.options import Runtime, Sampling
from rlvrlab.core.records import CORRECTION_CAP, Rollout, TokenIds
from rlvrlab.core.service import FREE, Heads, Ledger, Request, Scores
from rlvrlab.engines import loading, vllm_server
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.chat_model import ChatModel
from rlvrlab.engines.devices import choose_device, choose_dtype
from rlvrlab.engines.logits import IMPOSSIBLE, Diverged
from rlvrlab.engines.torch_model import TorchModel
from rlvrlab.engines.vision_inputs import ImageInputs, first_id, images_in, note
from rlvrlab.engines.vllm_weights import CannotServe, Snapshot, stored

COLDEST, HOTTEST = 0.01, 2.0


class VllmModel(ChatModel):
    rollouts_at_once = 2048

    def __init__(
        self,
        role: str,
        chat: Chat,
        runtime: Runtime,
        ledger: Ledger,
        load: Callable[[], TorchModel],
        trained: Callable[[], Snapshot] | None = None,
    ) -> None:
        """`trained` gives the weights of a model that is in training."""
        super().__init__(role, chat, ledger)
        self.runtime, self._load, self._trained = runtime, load, trained
        self._said: set[str] = set()
        self._unable = _too_small(chat) if runtime.engine == "auto" else None  # why vLLM is never tried
        self._block: ExitStack | None = None  # of `remembering`
        self._torch_has_block = False

    @cached_property
    def _loaded(self) -> TorchModel:
        return self._load()

    @property
    def torch(self) -> TorchModel:
        model = self._loaded
        model.stop_ids, model.shares_vocabulary = self.stop_ids, self.shares_vocabulary
        return model

    def score(self, *arguments: Any, **options: Any) -> list[Scores]:
        return self.torch.score(*arguments, **options)

    def last_states(self, rollouts: Sequence[Rollout]) -> np.ndarray:
        return self.torch.last_states(rollouts)

    def input_gradients(self, *arguments: Any, **options: Any) -> list[tuple[float, np.ndarray]]:
        return self.torch.input_gradients(*arguments, **options)

    def lowest_tokens(self, directions_ND: np.ndarray) -> np.ndarray:
        return self.torch.lowest_tokens(directions_ND)

    @property
    def heads(self) -> Heads:
        return self.torch.heads

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """vLLM always remembers. Once torch has written in the block it keeps on, so that pausing changes no token."""
        if self._block is not None:
            yield
            return
        with ExitStack() as self._block:
            try:
                yield
            finally:
                self._block, self._torch_has_block = None, False

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Rollout]:
        if not requests:
            return []
        if not self._torch_has_block:
            try:
                return self._sample(requests, sampling)
            except CannotServe as reason:
                self._say(str(reason))
            if self._block is not None:
                self._block.enter_context(self.torch.remembering())
                self._torch_has_block = True
        return self.torch.generate(requests, sampling)

    def _sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Rollout]:
        if reason := self._unable or next(filter(None, map(_beyond_vllm, requests)), None):
            raise CannotServe(reason)
        if sampling.temperature and not COLDEST <= sampling.temperature <= HOTTEST:
            raise CannotServe(f"vLLM takes temperatures from {COLDEST:g} to {HOTTEST:g}, and 0")
        rooms = [self.room(request, sampling.max_new_tokens) for request in requests]
        try:
            answers = self._ask(requests, rooms, sampling)
        except vllm_server.Failed as error:
            raise UserError(
                f"vLLM failed while the {self.role} sampled: {error}. Change runtime.vllm, or set engine: torch."
            ) from error

        rollouts, placeholder = [], self.chat.images.placeholder if self.chat.images else 0
        for request, room, (prompt, tokens, logprobs) in zip(requests, rooms, answers, strict=True):
            if prompt != [placeholder if id < 0 else id for id in request.context]:
                self._unable = "vLLM turns its images into other tokens than the model's processor does"
                raise CannotServe(self._unable)
            if not np.isfinite(logprobs).all():
                raise Diverged("the model's logits are NaN or infinite")
            rollouts.append(rollout := self.rollout(request, tokens, logprobs, room))
            rollout.channels[CORRECTION_CAP] = np.full(len(rollout), self.runtime.correction_cap, np.float32)
        self.ledger[f"{self.role}/generated"] += sum(map(len, rollouts))
        return rollouts

    def _ask(self, requests: Sequence[Request], rooms: list[int], sampling: Sampling) -> list[Any]:
        prompts = self._prompts(requests)
        weights = self._trained() if self._trained else stored(self.chat.source)
        server = self._server(weights)
        if (length := max(len(r.context) + room for r, room in zip(requests, rooms, strict=True))) > server.longest:
            raise UserError(
                f"a prompt and its response may take {length} tokens, and vLLM has room for {server.longest}. "
                "Lower max_new_tokens, or raise max_model_len or gpu_memory_utilization under runtime.vllm."
            )
        images = self.chat.images
        answers: list[Any] = server.call(
            "generate",
            # A later turn cannot go on with the stream of the one before, so it gets its own.
            [
                prompts[request.context] | {"seed": seed_of(request.seed, request.written), "room": room}
                for request, room in zip(requests, rooms, strict=True)
            ],
            sampling.model_dump(),
            sorted(self.stop_ids),
            dict.fromkeys(images.reserved if images else (), IMPOSSIBLE),
            images.options if images else {},
            server.adapter(weights.adapter),
        )
        return answers

    def _server(self, weights: Snapshot) -> vllm_server.Server:
        device = choose_device(self.runtime)
        gpu = None if device.type == "cpu" else torch.cuda.current_device() if device.index is None else device.index
        if gpu is not None and weights.lora_rank and choose_dtype(self.runtime, device) == torch.float32:
            raise CannotServe("on a GPU, vLLM takes no adapter in float32")
        plan = vllm_server.Plan(
            config=(weights.base.folder / "config.json").read_text(),
            tokenizer=str(self.chat.source.tokenizer_folder().absolute()) if self.chat.images else None,
            dtype=str(choose_dtype(self.runtime, device)).removeprefix("torch."),
            gpu=gpu,
            settings=self.runtime.vllm,
            share=vllm_server.SHARE_BESIDE_TRAINER if self._trained else vllm_server.SHARE_ALONE,
        )
        try:
            return vllm_server.ready(plan, weights, self)
        except vllm_server.Failed as error:
            if self.runtime.engine == "vllm":
                raise UserError(
                    f"vLLM cannot run {self.chat.name}: {error}. Change runtime.vllm, or set engine: torch."
                ) from error
            self._unable = f"vLLM cannot run it: {error}"
            raise CannotServe(self._unable) from error

    def _prompts(self, requests: Sequence[Request]) -> dict[TokenIds, dict[str, Any]]:
        """For each context, its ids with a mark for each image, and the images."""
        note({image for request in requests for image in request.problem.images})
        prompts = {}
        for context in dict.fromkeys(request.context for request in requests):
            ids, shown = list(context), images_in(context)
            for image in shown:
                if self.chat.images is None:
                    raise self.chat.cannot_see()
                ids = _marked(ids, image, self.chat.images)
            prompts[context] = {"ids": ids, "images": [image.open() for image in shown]}
        return prompts

    def _say(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            print(f"note: the {self.role} samples with the torch engine, not vLLM: {reason}.", file=sys.stderr)


def _beyond_vllm(request: Request) -> str | None:
    if request.steering.pause:
        return "a method pauses its responses"
    if request.steering.partner:
        return "a method draws tokens from two models"
    if request.steering.soft:
        return "a method mixes input embeddings"
    if request.steering != FREE:
        return "a method forces or avoids tokens"
    return "a method reads each token's entropy" if request.entropy else None


def _too_small(chat: Chat) -> str | None:
    files = (file for file in chat.source.weights.folder().iterdir() if file.suffix in (".safetensors", ".bin"))
    is_small = sum(file.stat().st_size for file in files) < loading.SMALL_MODEL * torch.float32.itemsize
    return "it is too small to gain from vLLM" if is_small else None


def _marked(ids: list[int], image: Image, inputs: ImageInputs) -> list[int]:
    """With the processor's mark in place of all that it wrote for the image. vLLM writes that again."""
    written = inputs.encode(inputs.processor.image_token, [image])
    start = ids.index(first_id(image)) - written.index(first_id(image))
    if ids[start : start + len(written)] != written:
        raise CannotServe("the tokens round an image merge with the prompt's text")
    mark = inputs.tokenizer.encode(inputs.processor.image_token, add_special_tokens=False)
    return [*ids[:start], *mark, *ids[start + len(written) :]]
