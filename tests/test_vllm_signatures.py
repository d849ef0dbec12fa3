"""Our calls to vLLM against the source of its official wheel, which is read and never imported."""

import ast
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from support import ROOT

from rlvrlab.engines import vllm_server, vllm_setup, vllm_weights, vllm_worker

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the wheel is for Linux")]

OURS = Path(vllm_worker.__file__).read_text()
METHODS = "generate", "collective_rpc", "reset_prefix_cache", "apply_model", "sleep", "wake_up"
CLASSES = {"SamplingParams": "sampling_params.py", "LoRARequest": "lora/request.py", "TokensPrompt": "inputs/llm.py"}
RESULTS = {"output": "RequestOutput", "completion": "CompletionOutput"}  # by our variable


@cache
def wheel():
    """The locked version, without its dependencies."""
    (locked,) = re.findall(r"^vllm==\S+", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    target = ROOT / ".rlvrlab/peers" / locked.replace("==", "-")
    if not (target / "vllm").exists():
        uv = shutil.which("uv", path=ROOT / ".uv/bin") or shutil.which("uv")
        installer = [uv, "pip"] if uv else [sys.executable, "-m", "pip"]
        subprocess.run(
            [*installer, "install", "-q", "--no-deps", "--no-compile", "--target", target, locked], check=True
        )
    return target / "vllm"


@cache
def defined(file, *path):
    if not path:
        return ast.parse((wheel() / file).read_text())
    for node in defined(file, *path[:-1]).body:
        if path[-1] == getattr(node, "name", None) or path[-1] in map(ast.unparse, getattr(node, "targets", ())):
            return node
    raise AssertionError(f"{file} has no {'.'.join(path)}")


def takes(node):
    """The names that a function or a class of fields accepts, and those that it requires."""
    if isinstance(node, ast.ClassDef):
        fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
        needed = [f for f in fields if f.value is None and "NotRequired" not in ast.unparse(f.annotation)]
        return [field.target.id for field in fields], {field.target.id for field in needed}
    plain = [argument.arg for argument in node.args.args[1:]]
    return plain + [argument.arg for argument in node.args.kwonlyargs], set(
        plain[: len(plain) - len(node.args.defaults)]
    )


def llm_arguments():
    own, _ = takes(defined("entrypoints/llm.py", "LLM", "__init__"))
    return own + takes(defined("engine/arg_utils.py", "EngineArgs"))[0]  # where its other keywords go


def allowed(file, alias):
    return ast.literal_eval(defined(file, alias).value.slice)


def fit(call, names, required):
    given = {*names[: len(call.args)], *(keyword.arg for keyword in call.keywords if keyword.arg)}
    assert len(call.args) <= len(names) and required <= given <= set(names), ast.unparse(call)


def check_call(call):
    """Returns whether it is one of vLLM's."""
    name, keywords = ast.unparse(call.func), {keyword.arg: keyword.value for keyword in call.keywords}
    if name == "LLM":
        fit(call, llm_arguments(), {"model"})
        assert keywords["logprobs_mode"].value in allowed("config/model.py", "LogprobsMode")
    elif name.startswith("self.llm."):
        fit(call, *takes(defined("entrypoints/llm.py", "LLM", name.removeprefix("self.llm."))))
        if name.endswith("collective_rpc"):
            names, required = takes(defined("v1/worker/gpu_worker.py", "Worker", call.args[0].value))
            assert required <= {key.value for key in keywords["kwargs"].keys} <= set(names)
    elif name in CLASSES:
        names, required = takes(node := defined(CLASSES[name], name))
        for base in (base.id for base in node.bases if name == "TokensPrompt"):
            names = names + takes(defined(CLASSES[name], base))[0]
        fit(call, names, required)
    return name == "LLM" or name.startswith("self.llm.") or name in CLASSES


def check(source):
    """Returns what was checked."""
    seen = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and check_call(node):
            seen.add(ast.unparse(node.func).removeprefix("self.llm."))
        elif isinstance(node, ast.Attribute) and (kind := RESULTS.get(ast.unparse(node.value))):
            holder = ("__init__",) * (kind == "RequestOutput")
            assert node.attr in takes(defined("outputs.py", kind, *holder))[0], ast.unparse(node)
            seen.add(kind)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("vllm"):
            for name in (alias.name for alias in node.names):
                if node.module == "vllm":
                    assert name in ast.literal_eval(defined("__init__.py", "MODULE_ATTRS").value)
                elif node.module != "vllm.platforms":  # which makes its names when they are asked for
                    defined(node.module.removeprefix("vllm.").replace(".", "/") + ".py", name)
    return seen


def test_each_of_our_calls_fits():
    assert check(OURS) == {"LLM", *METHODS, *CLASSES, *RESULTS.values()}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("max_tokens=", "max_new_tokens="),
        ("generation_config=", "generation_defaults="),
        ('"processed_logprobs"', '"final_logprobs"'),
        ('"reload_weights"', '"load_weights"'),
        ('"weights_path"', '"path"'),
        ("wake_up(", "wake("),
        (", lora_int_id=adapter[0]", ""),
        ("completion.token_ids", "completion.tokens"),
        ("vllm.lora.request", "vllm.lora.utils"),
    ],
)
def test_a_wrong_call_is_caught(right, wrong):
    assert right in OURS
    with pytest.raises(AssertionError):
        check(OURS.replace(right, wrong))


def test_our_settings_ranks_and_variables_are_vllms():
    settings = {*vllm_server.defaults(0.5), *vllm_setup.OURS, "tensor_parallel_size", "pipeline_parallel_size"}
    assert settings <= set(llm_arguments())
    assert set(vllm_weights.LORA_RANKS) <= set(allowed("config/lora.py", "MaxLoRARanks"))
    variables = (wheel() / "envs.py").read_text()
    assert all(f'"{name}"' in variables for name in vllm_setup.environment(None) if name.startswith("VLLM_"))
