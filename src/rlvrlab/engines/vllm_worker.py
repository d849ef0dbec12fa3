"""The process that holds one vLLM engine, and every call that we make to vLLM.

It runs as a script and imports nothing else of ours, so its Python may be another environment's.
"""

import os
import shutil
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

Prompt = dict[str, Any]  # "ids", "images", "seed" and "room"
Answer = tuple[list[int], list[int], list[float]]  # the prompt's ids as vLLM read them, new ids, log-probabilities


class Engine:
    def start(self, model: str, tokenizer: str | None, dtype: str, lora_rank: int, settings: dict[str, Any]) -> int:
        """Returns the longest sequence that it takes."""
        from vllm import LLM

        if lora_rank:
            settings = dict(settings, enable_lora=True, max_lora_rank=lora_rank)
        self.llm = LLM(
            model=model,
            tokenizer=tokenizer,
            skip_tokenizer_init=tokenizer is None,
            dtype=dtype,
            logprobs_mode="processed_logprobs",  # of the distribution that was drawn from
            generation_config="vllm",  # not the checkpoint's defaults
            **settings,
        )
        return int(self.llm.model_config.max_model_len)

    def generate(
        self,
        prompts: list[Prompt],
        sampling: dict[str, Any],
        stop_ids: list[int],
        bias: dict[int, float],
        image_options: dict[str, Any],
        adapter: tuple[int, str] | None,
    ) -> list[Answer]:
        from vllm import SamplingParams, TokensPrompt
        from vllm.lora.request import LoRARequest

        inputs = [
            TokensPrompt(prompt_token_ids=ids, multi_modal_data={"image": images}, mm_processor_kwargs=image_options)
            if images
            else TokensPrompt(prompt_token_ids=ids)
            for ids, images in ((prompt["ids"], prompt["images"]) for prompt in prompts)
        ]
        params = [
            SamplingParams(
                temperature=sampling["temperature"],
                top_p=sampling["top_p"],
                top_k=sampling["top_k"] or 0,
                seed=prompt["seed"],
                max_tokens=prompt["room"],
                stop_token_ids=list(stop_ids),
                ignore_eos=True,  # so that ours are the only stop ids
                logit_bias=bias or None,
                logprobs=0,
                detokenize=False,
            )
            for prompt in prompts
        ]
        lora = adapter and LoRARequest(lora_name=f"adapter-{adapter[0]}", lora_int_id=adapter[0], lora_path=adapter[1])
        answers = []
        for output in self.llm.generate(inputs, params, use_tqdm=False, lora_request=lora):
            (completion,) = output.outputs
            tokens = list(completion.token_ids)
            logprobs = [each[token].logprob for token, each in zip(tokens, completion.logprobs, strict=True)]
            answers.append((list(output.prompt_token_ids), tokens, logprobs))
        return answers

    def reload(self, folder: str) -> None:
        from vllm.platforms import current_platform

        start = self.llm.model_config.model
        self.llm.collective_rpc("reload_weights", kwargs={"weights_path": folder})
        self.llm.model_config.model = start  # or it would look for the image processor beside these weights
        if current_platform.is_cpu():
            self.llm.apply_model(_pack_head_again)
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("it kept keys and values of the old weights")

    def sleep(self) -> None:
        self.llm.sleep(level=1)

    def wake(self, what: str) -> None:
        self.llm.wake_up(tags=[what])


def _pack_head_again(model: Any) -> None:
    """On a CPU the output head works from a packed copy of its weight. Reloading leaves a tied head's as it was."""
    for name, layer in model.named_modules():
        if name.endswith("lm_head"):
            layer.quant_method.process_weights_after_loading(layer)


def serve(link: Connection, scratch: str) -> None:
    """Answers each call with a failure or a result, until it is told to end or its owner dies."""
    engine = Engine()
    answer: tuple[str | None, Any]
    try:
        while call := link.recv():
            try:
                answer = None, getattr(engine, call[0])(*call[1:])
            except Exception as error:
                traceback.print_exc()
                answer = " ".join(str(error).partition("[type=")[0].split()) or type(error).__name__, None
            link.send(answer)
    except (EOFError, OSError):
        shutil.rmtree(scratch, ignore_errors=True)  # a killed owner leaves a copy of the weights there


def end_with_owner(owner: int, scratch: str) -> None:
    """A call may take minutes, and a dead worker's successor needs the GPU now."""
    while os.getppid() == owner:
        time.sleep(0.5)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)  # or vLLM's own children would hide this process's death
    threading.Thread(target=end_with_owner, args=(os.getppid(), sys.argv[2]), daemon=True).start()
    serve(Connection(int(sys.argv[1])), sys.argv[2])
