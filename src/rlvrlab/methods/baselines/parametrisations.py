"""Full fine-tuning and LoRA."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from rlvrlab.core.errors import UserError, first_line, suggest
from rlvrlab.core.seams import Parametrisation

TRAINED = "trained"  # the adapter's name; one that the model came with stays frozen beside it


class Full(Parametrisation):
    def attach(self, model: Any) -> Any:
        if hasattr(model, "merge_and_unload"):
            model = model.merge_and_unload()
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.rpartition(".")[0] not in model.frozen)
        return model

    def export(self, model: Any, folder: Path) -> None:
        model.save_pretrained(folder)


class Lora(Parametrisation):
    trains_base_weights = False

    rank: PositiveInt
    alpha: PositiveFloat
    targets: list[str] | None = None  # every linear layer but the output head

    def attach(self, model: Any) -> Any:
        from peft import PeftModel, get_peft_model

        layers = _linear_layers(model.get_base_model() if isinstance(model, PeftModel) else model)
        config = self._config(model, self.rank, self._chosen([name for name in layers if name not in model.frozen]))
        try:
            if isinstance(model, PeftModel):
                model.add_adapter(TRAINED, config)
                model.base_model.set_adapter(list(model.peft_config))
            else:
                model = get_peft_model(model, config, adapter_name=TRAINED)
        except ValueError as error:
            raise UserError(
                f"LoRA does not fit this model: {first_line(error)}. "
                "Name its layers in train.lora_targets, or set train.lora_rank: 0."
            ) from error
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(f".{TRAINED}." in name)
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        return model

    @contextmanager
    def as_it_started(self, model: Any) -> Iterator[None]:
        scalings = [layer.scaling for _, layer in _adapted(model) if TRAINED in layer.scaling]
        for scaling in scalings:
            scaling[TRAINED] = 0.0
        try:
            yield
        finally:
            for scaling in scalings:
                scaling[TRAINED] = self.alpha / self.rank

    def export(self, model: Any, folder: Path) -> None:
        """Writes one adapter. Factors set side by side add their weight changes exactly."""
        import torch
        from safetensors.torch import save_file
        from torch.nn.functional import pad

        layers = dict(_adapted(model))
        rank = max(sum(layer.r.values()) for layer in layers.values())
        tensors = {}
        for name, layer in layers.items():
            rescale = {key: scaling / (self.alpha / self.rank) for key, scaling in layer.scaling.items()}
            down = torch.cat([layer.lora_A[key].weight.float() for key in rescale])
            up = torch.cat([layer.lora_B[key].weight.float() * rescale[key] for key in rescale], dim=1)
            tensors[f"base_model.model.{name}.lora_A.weight"] = pad(down, (0, 0, 0, rank - len(down))).detach()
            tensors[f"base_model.model.{name}.lora_B.weight"] = pad(up, (0, rank - len(down))).detach()
        save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})

        config = self._config(model, rank, list(layers))
        config.target_modules = sorted(layers)  # PEFT's own set would be saved in a different order each run
        config.base_model_name_or_path, config.revision = model.get_base_model().origin
        config.inference_mode = True
        config.save_pretrained(folder)

    def _chosen(self, layers: list[str]) -> list[str]:
        for target in self.targets or ():
            if not any(f".{layer}".endswith(f".{target}") for layer in layers):
                known = {layer.rpartition(".")[2] for layer in layers}
                raise UserError(
                    f"train.lora_targets: LoRA can adapt no layer named '{target}'. {suggest(target, known)}"
                )
        endings = tuple(f".{target}" for target in self.targets or ())
        return [layer for layer in layers if not endings or f".{layer}".endswith(endings)]

    def _config(self, model: Any, rank: int, targets: list[str]) -> Any:
        from peft import LoraConfig
        from transformers.pytorch_utils import Conv1D

        alpha: Any = self.alpha * rank / self.rank
        return LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=int(alpha) if alpha.is_integer() else alpha,
            target_modules=targets,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        )


def _linear_layers(model: Any) -> list[str]:
    from torch.nn import Linear
    from transformers.pytorch_utils import Conv1D

    left_out = {model.get_output_embeddings()}
    for mixer in model.modules():
        if hasattr(mixer, "conv1d"):  # a state-space mixer's kernels read these weights directly, past any adapter
            left_out |= {layer for name, layer in mixer.named_children() if not name.startswith("in_proj")}
    return [
        name.removesuffix(".base_layer")
        for name, module in model.named_modules()
        if isinstance(module, Linear | Conv1D) and module not in left_out and ".lora_" not in name
    ]


def _adapted(model: Any) -> list[tuple[str, Any]]:
    return [(name, layer) for name, layer in model.get_base_model().named_modules() if hasattr(layer, "lora_A")]
