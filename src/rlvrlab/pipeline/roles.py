"""The stages that fill roles: another arm, a pinned model or an endpoint."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.parts import Part
from rlvrlab.engines.embedding import DEFAULT_EMBEDDER, EMBEDDER, NGRAMS
from rlvrlab.engines.endpoint.options import Endpoint
from rlvrlab.pipeline.params import LAB, Arm
from rlvrlab.pipeline.stage_set import slug

if TYPE_CHECKING:
    from rlvrlab.pipeline.graph import Graph

TOKEN_ROLES = "reference", "teacher", "junior"  # they read the policy's tokens, which no endpoint can


class RoleStages:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.params = graph, graph.params
        self.endpoints: dict[str, Endpoint] = {}  # those that some stage calls

    def endpoint(self, name: str) -> str:
        endpoint = self.endpoints[name] = self.params.endpoints[name]
        return self.graph.add("pin", f"endpoint-{name}", f"models/endpoints/{name}", {}, endpoint=endpoint.identity)

    def inputs(self, arm: Arm, parts: Iterable[Part], seed: int) -> dict[str, str]:
        """The inputs for each role that these parts call. A role's model may be another arm, or an endpoint."""
        inputs: dict[str, str] = {}
        parts, own = list(parts), [*self.params.endpoints, *self.graph.arms, *self.params.merges]
        named = {EMBEDDER: DEFAULT_EMBEDDER} | arm.roles
        for role in sorted({role for part in parts for role in part.roles} & named.keys()):
            if not (name := named[role]):
                raise UserError(f"params.yaml: roles.{role} is blank. Name its model.")
            if name in self.params.endpoints:
                if any(role in token_roles(part) for part in parts):
                    raise UserError(
                        f"params.yaml: roles.{role}: this role reads the policy's tokens, and endpoint {name} gives "
                        "only whole replies. Name a local model with the policy's tokenizer."
                    )
                inputs[f"role/{role}"] = self.endpoint(name)
            elif role == EMBEDDER:
                inputs[f"role/{role}"] = self._embedder(name)
            elif name in self.graph.arms or name in self.params.merges:
                inputs |= self.graph.model(name, seed, f"roles.{role}").as_input(f"role/{role}")
            elif name == self.graph.top.model:
                inputs |= self.graph.start(self.graph.top).as_input(f"role/{role}")
            elif "/" not in name and not Path(name).exists() and get_close_matches(name, own, cutoff=0.7):
                raise UserError(
                    f"params.yaml: roles.{role}: there is no arm or endpoint '{name}'. {suggest(name, own)} "
                    "For a hub model, write org/model."
                )
            else:
                inputs[f"role/{role}"] = self.graph.pin(name, slug(name))
        return inputs

    def _embedder(self, name: str) -> str:
        if name == NGRAMS:
            return self.graph.add("pin", f"base-{name}", f"models/base-{name}", {}, built_in=name)
        if name in (LAB, *self.graph.arms, *self.params.merges) or not ("/" in name or Path(name).exists()):
            raise UserError(
                f"params.yaml: roles.{EMBEDDER}: '{name}' is no embedder. "
                f"{suggest(name, [NGRAMS, *self.params.endpoints])} Or name a folder, or a hub model as org/model."
            )
        return self.graph.pin(name, slug(name))


def token_roles(part: Part) -> frozenset[str]:
    """Those of its roles that have such a name, or that its option of such a name points at."""
    return part.roles & {*TOKEN_ROLES, *(str(getattr(part, option, "")) for option in TOKEN_ROLES)}
