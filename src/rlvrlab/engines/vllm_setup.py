"""Whether vLLM samples here, and what its process starts with. Imports no vLLM."""

import os
import shutil
import sys
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

import torch

from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Runtime
from rlvrlab.engines.devices import choose_device

PYTHON = "RLVRLAB_VLLM_PYTHON"  # names the interpreter of an environment that has vLLM, where ours does not
# Arguments of vllm.LLM that decide which distribution is sampled, or that follow from the model.
OURS = {
    "model",
    "tokenizer",
    "skip_tokenizer_init",
    "dtype",
    "logprobs_mode",
    "generation_config",
    "enable_lora",
    "max_lora_rank",
}
OF_A_PROCESS_GROUP = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"


def python() -> str:
    return os.environ.get(PYTHON) or sys.executable


def obstacle(device: torch.device) -> str | None:
    """Why vLLM cannot run on that device, and the fix, if so."""
    if other := os.environ.get(PYTHON):
        return None if shutil.which(other) else f"{PYTHON} names {other}, which is not a program. Correct it"
    if find_spec("vllm") is None:
        return "vLLM is not installed. Install the vllm extra (RLVRLAB_EXTRAS=vllm ./run, on Linux)"
    if device.type == "cpu" and _is_built_for_gpus():
        return "the installed vLLM needs a GPU, and the model would run on the CPU. Use a machine with one"
    return None


def _is_built_for_gpus() -> bool:
    try:
        return "cpu" not in version("vllm")
    except PackageNotFoundError:  # built and installed under another name
        return False


def uses_vllm(runtime: Runtime) -> bool:
    """Raises UserError where vLLM is asked for by name and cannot run, or is given arguments that are ours."""
    if runtime.engine == "torch":
        return False
    if taken := sorted(OURS & runtime.vllm.keys()):
        raise UserError(f"runtime.vllm: '{taken[0]}' follows from the model and the other options. Remove it.")
    reason = obstacle(device := choose_device(runtime))
    if runtime.engine == "vllm" and reason:
        raise UserError(f"engine is vllm, and {reason}, or set engine: auto.")
    return not reason and (runtime.engine == "vllm" or device.type == "cuda")


def environment(gpu: int | None) -> dict[str, str]:
    """For a process that is alone in its group, listens on loopback only, and sees just that one of our GPUs."""
    own = {name: value for name, value in os.environ.items() if name not in OF_A_PROCESS_GROUP}
    own |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
    own |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        if "expandable_segments" in own.get(name, ""):  # the memory pool that sleeps cannot use them
            del own[name]
    if gpu is not None:
        visible = own.get("CUDA_VISIBLE_DEVICES")
        own["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    return own
