"""The model service on one device."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlvrlab.core.hashing import seed_of
from rlvrlab.core.options import Prompting, Runtime
from rlvrlab.core.seams import Parametrisation
from rlvrlab.engines import loading
from rlvrlab.engines.chat_model import ChatModel
from rlvrlab.engines.devices import choose_device, choose_dtype
from rlvrlab.engines.gradients import Gradients
from rlvrlab.engines.roles import Roles
from rlvrlab.engines.source import resolve
from rlvrlab.engines.torch_model import TorchModel
from rlvrlab.engines.trainer import Trainer

THREADS = torch.get_num_threads()


class Service(Roles):
    def __init__(self, folders: Mapping[str, Path], prompting: Prompting, runtime: Runtime) -> None:
        super().__init__(folders, prompting, runtime)
        self.device = choose_device(runtime)
        self.dtype = choose_dtype(runtime, self.device)
        self._parameters = 0

    def open(self, role: str) -> ChatModel:
        return self._serve(role, loading.load(resolve(self.folders[role]), self.device, self.dtype))

    def trainer(
        self, parametrisation: Parametrisation, seed: int, train_vision: bool = False, **optimizer: Any
    ) -> Trainer:
        """Loads the policy for training."""
        policy, model = self.trainable_policy(parametrisation, seed, train_vision)
        return Trainer(policy, model, parametrisation, **optimizer)

    def trainable_policy(
        self, parametrisation: Parametrisation, seed: int, train_vision: bool
    ) -> tuple[TorchModel, Any]:
        """Also returns the model as `attach` gave it."""
        dtype = torch.float32 if parametrisation.trains_base_weights else self.dtype
        model = loading.load(resolve(self.folders["policy"]), self.device, dtype, train_vision)
        torch.manual_seed(seed_of("initial weights", seed))
        model = parametrisation.attach(model)
        policy = self.models["policy"] = self._serve("policy", model)
        if not parametrisation.trains_base_weights and self.folders["reference"] == self.folders["policy"]:
            reference = self.models["reference"] = copy(policy)  # shares its weights
            reference.role, reference.view = "reference", partial(parametrisation.as_it_started, model)
        return policy, model

    def gradients(self) -> Gradients:
        """Loads the policy in float32, with any adapter folded in, so that every weight has a gradient."""
        model = loading.load(resolve(self.folders["policy"]), self.device, torch.float32)
        if hasattr(model, "merge_and_unload"):
            model = model.merge_and_unload()
        policy = self.models["policy"] = self._serve("policy", model.requires_grad_(True))
        return Gradients(policy)

    def _serve(self, role: str, model: Any) -> TorchModel:
        self._parameters += model.num_parameters()
        # Threads gain little on a small model, and lose much when the machine is busy.
        torch.set_num_threads(1 if self._parameters < loading.SMALL_MODEL else THREADS)
        return TorchModel(role, model, self.chat(role), self.runtime, self.ledger)
