"""The model service on one device."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlvrlab.core.errors import UserError
from rlvrlab.core.hashing import seed_of
from rlvrlab.core.options import Prompting, Runtime
from rlvrlab.core.seams import Parametrisation
from rlvrlab.core.service import Ledger
from rlvrlab.engines import loading
from rlvrlab.engines.chat import Chat
from rlvrlab.engines.devices import choose_device, choose_dtype
from rlvrlab.engines.gradients import Gradients
from rlvrlab.engines.source import resolve
from rlvrlab.engines.torch_model import TorchModel
from rlvrlab.engines.trainer import Trainer

THREADS = torch.get_num_threads()


class Service:
    """Loads each role's model when it is first used. `folders` gives the policy's, and any other role's."""

    def __init__(self, folders: Mapping[str, Path], prompting: Prompting, runtime: Runtime) -> None:
        self.folders = {"reference": folders["policy"], **folders}
        self.prompting, self.runtime = prompting, runtime
        self.device = choose_device(runtime)
        self.dtype = choose_dtype(runtime, self.device)
        self.ledger = Ledger()
        self._models: dict[str, TorchModel] = {}
        self._parameters = 0

    def __getitem__(self, role: str) -> TorchModel:
        if role not in self.folders:
            raise UserError(f"a method asked for the {role}, which has no model. Add roles: {{{role}: MODEL}}.")
        if role not in self._models:
            model = self._serve(role, loading.load(resolve(self.folders[role]), self.device, self.dtype))
            if self.folders[role] != self.folders["policy"]:
                model.shares_vocabulary = model.chat.tokenizer.get_vocab() == self["policy"].chat.tokenizer.get_vocab()
                if model.shares_vocabulary:  # a base model would write on past the token that ends a tuned one's turn
                    model.stop_ids |= self["policy"].stop_ids
            self._models[role] = model
        return self._models[role]

    def trainer(
        self, parametrisation: Parametrisation, seed: int, train_vision: bool = False, **optimizer: Any
    ) -> Trainer:
        """Loads the policy for training."""
        dtype = torch.float32 if parametrisation.trains_base_weights else self.dtype
        model = loading.load(resolve(self.folders["policy"]), self.device, dtype, train_vision)
        torch.manual_seed(seed_of("initial weights", seed))
        model = parametrisation.attach(model)
        policy = self._models["policy"] = self._serve("policy", model)
        if not parametrisation.trains_base_weights and self.folders["reference"] == self.folders["policy"]:
            reference = self._models["reference"] = copy(policy)  # shares its weights
            reference.role, reference.view = "reference", partial(parametrisation.as_it_started, model)
        return Trainer(policy, model, parametrisation, **optimizer)

    def gradients(self) -> Gradients:
        """Loads the policy in float32, with any adapter folded in, so that every weight has a gradient."""
        model = loading.load(resolve(self.folders["policy"]), self.device, torch.float32)
        if hasattr(model, "merge_and_unload"):
            model = model.merge_and_unload()
        self._models["policy"] = self._serve("policy", model.requires_grad_(True))
        return Gradients(self._models["policy"])

    def _serve(self, role: str, model: Any) -> TorchModel:
        self._parameters += model.num_parameters()
        # Threads gain little on a small model, and lose much when the machine is busy.
        torch.set_num_threads(1 if self._parameters < loading.SMALL_MODEL else THREADS)
        prompting = self.prompting if role in ("policy", "reference") else Prompting()
        chat = Chat(resolve(self.folders[role]), prompting)
        if chat.images and prompting is not self.prompting:
            policys = self["policy"].chat.images
            if policys and type(policys.config) is type(chat.images.config):  # so that it can read the policy's tokens
                chat.images.options = policys.options
        return TorchModel(role, model, chat, self.runtime, self.ledger)
