"""A merge's stages: its outside experts, their calibrations, and the merge itself."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvrlab.core.errors import UserError, suggest
from rlvrlab.core.hashing import digest
from rlvrlab.core.merging import Calibration
from rlvrlab.engines.source import ADAPTER_CONFIG, base_of
from rlvrlab.pipeline.job import CHECKED, COST, MERGE_RECORD
from rlvrlab.pipeline.model import Model
from rlvrlab.pipeline.params import LAB, MergeEntry
from rlvrlab.pipeline.recipes import merger_for
from rlvrlab.pipeline.stage_set import variant

if TYPE_CHECKING:
    from rlvrlab.pipeline.graph import Graph


class Merges:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.params, self.top = graph, graph.params, graph.top
        self.outsiders: dict[str, Model] = {}  # experts that no stage here trained
        self._merged: dict[str, Model] = {}  # by label
        self._calibrated: set[str] = set()
        self._parents: dict[str, tuple[Model, list[Model]]] = {}  # each merge's base and experts

    def add(self, name: str, seed: int) -> Model:
        entry, where = self.params.merges[name], f"merges.{name}"
        merger = merger_for(entry.method, len(entry.arms), f"{where}.method")
        if unknown := entry.prompts.keys() - set(entry.arms):
            raise UserError(
                f"params.yaml: {where}.prompts: {min(unknown)} is not in its arms. {suggest(min(unknown), entry.arms)}"
            )
        ours = {arm: self.graph.model(arm, seed, f"{where}.arms") for arm in entry.arms if not self._is_outside(arm)}
        base = self._base(entry, list(ours.values()), seed, where)
        experts = [ours.get(arm) or self._outsider(arm, base, direct=entry.base is None) for arm in entry.arms]
        if all(model.seed in (None, self.params.seeds[0]) for model in (base, *experts)):
            seed = self.params.seeds[0]  # with nothing trained here, another seed would only repeat it
        if (label := f"{name}-{seed}") in self._merged:
            return self._merged[label]

        self.graph.checks.append({"model": base.tokenizer, "merged": True})
        inputs = base.as_input("base") | {"checked": CHECKED}
        costs = [cost for model in (base, *experts) for cost in model.costs]
        for number, (arm, expert) in enumerate(zip(entry.arms, experts, strict=True)):
            inputs |= expert.as_input(f"model/{number}")
            for calibration in merger.calibrations():
                folder = self._calibrate(calibration, expert, base, self._pools(entry, arm, expert))
                inputs[f"table/{calibration.name}/{number}"] = folder
                costs.append(f"{folder}/{COST}")
        output = self.graph.add("merge", label, f"models/{name}/{seed}", inputs, merger=merger, seed=seed)

        self._parents[name] = base, experts
        self._merged[label] = replace(
            experts[0],
            name=name,
            folders=(output,),
            seed=seed,
            base=base.base or base,
            parent=base,
            runs=tuple(dict.fromkeys(run for model in (base, *experts) for run in model.runs)),
            sets=tuple(dict.fromkeys(each for model in experts for each in model.sets)),
            pools=tuple(dict.fromkeys(pool for model in experts for pool in model.pools)),
            costs=tuple(dict.fromkeys(costs)),
        )
        return self._merged[label]

    def for_report(self, baselines: dict[str, str]) -> dict[str, dict[str, Any]]:
        """`baselines` names the untrained model that each trained one is compared with."""
        return {
            name: {
                "base": base.name if base.base else baselines[name],
                "experts": [expert.name for expert in experts],
                "records": [f"{m.folders[0]}/{MERGE_RECORD}" for m in self._merged.values() if m.name == name],
            }
            for name, (base, experts) in self._parents.items()
        }

    def _is_ours(self, name: str) -> bool:
        return name in self.params.arms or name in self.params.merges

    def _is_outside(self, name: str) -> bool:
        """Any other bare word is a misspelt arm."""
        return not self._is_ours(name) and ("/" in name or os.path.isdir(name))

    def _base(self, entry: MergeEntry, ours: list[Model], seed: int, where: str) -> Model:
        bases = {model.base.name: model.base for model in ours if model.base}
        if len(bases) > 1 and entry.base is None:
            raise UserError(
                f"params.yaml: {where}: its arms start from different models. "
                "Merge arms of one model, or name the one that all descend from as its base."
            )
        if entry.base is None and bases:
            # From an earlier model, a parent's update would count once for each arm that started from it.
            for ancestor in ours[0].ancestors if len(ours) == len(entry.arms) else ():
                if ancestor.base and all(ancestor.name in (each.name for each in model.ancestors) for model in ours):
                    return ancestor
            return next(iter(bases.values()))
        name = entry.base or next(filter(None, map(_adapters_base, entry.arms)), self.top.model)
        if entry.base and (self._is_ours(name) or not (self._is_outside(name) or name == self.top.model)):
            return self.graph.model(name, seed, f"{where}.base")
        if os.path.realpath(name) == os.path.realpath(self.top.model):
            name = self.top.model
        # A model trained elsewhere cannot descend from our warm-up. The lab has no model before its warm-up.
        warmup = self.top.warmup if name == self.top.model and (ours or name == LAB) else None
        return self.graph.start(replace(self.top, model=name, warmup=warmup))

    def _outsider(self, model: str, base: Model, direct: bool) -> Model:
        stem = re.sub(r"[^A-Za-z0-9]+", "-", Path(model).name).strip("-")[:40]
        name = f"{stem or 'expert'}-{digest(model)[:6]}"
        folder = self.graph.pin(model, name)
        self.graph.checks.append({"model": base.tokenizer, "merged": True, "expert": folder, "direct": direct})
        pools = (f"{self.graph.training_data(self.top)}/problems.parquet",)
        expert = Model(name, (folder,), folder, self.top.asking, None, base.base or base, (), tuple(self.top.data.eval))
        return self.outsiders.setdefault(name, replace(expert, pools=pools, sampling=self.top.train.sampling()))

    def _pools(self, entry: MergeEntry, arm: str, expert: Model) -> tuple[str, ...]:
        if arm not in entry.prompts:
            return expert.pools
        data = self.top.data.model_copy(update={"train": entry.prompts[arm]})
        return (f"{self.graph.training_data(replace(self.top, data=data))}/problems.parquet",)

    def _calibrate(self, calibration: Calibration, expert: Model, base: Model, pools: tuple[str, ...]) -> str:
        assert expert.base and expert.sampling
        own = calibration.model_dump(mode="json", exclude_defaults=True) | {"base": base.label, "pools": pools}
        label = variant(f"{expert.label}-{calibration.name}", own, {"base": expert.base.label, "pools": expert.pools})
        folder = f"data/calibrated/{label}"
        if label not in self._calibrated:
            self._calibrated.add(label)
            for pool in set(pools) - set(expert.pools if expert.runs else ()):  # training has checked its own
                self.graph.check(expert, pool, expert.sampling.max_new_tokens)
            inputs = expert.as_input("model") | base.as_input("base") | {"checked": CHECKED}
            self.graph.add(
                "calibrate",
                label,
                folder,
                inputs | {f"problems/{number}": pool for number, pool in enumerate(pools)},
                calibration=calibration,
                seed=expert.seed,
                sampling=expert.sampling,
                runtime=self.top.runtime,
                **expert.asking,
            )
        return folder


def _adapters_base(model: str) -> str | None:
    """Known only for a folder, since planning uses no network."""
    config = Path(model).expanduser() / ADAPTER_CONFIG
    return base_of(json.loads(config.read_text(encoding="utf-8"))) if config.is_file() else None
