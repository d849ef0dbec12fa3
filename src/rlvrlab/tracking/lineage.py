"""Logs finished stages to MLflow from their plans and outputs.

A stage that ran and one restored from DVC's cache are logged alike, each once, and most stages
never pay for opening MLflow.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelInput, LoggedModelOutput
from mlflow.exceptions import MlflowException

from rlvrlab.core.files import read_json
from rlvrlab.core.hashing import digest
from rlvrlab.data.tables import open_parquet, read_frame, read_problems
from rlvrlab.engines.source import POINTER
from rlvrlab.pipeline.job import MERGE_RECORD, PLAN, REPORT, STATS, Job, parents, receipt_path
from rlvrlab.tracking import store
from rlvrlab.tracking.client import Tracker, dataset_input, flat_params

MODEL_STAGES = "pin", "warmup", "train", "merge"
EXAMPLES = 50
MOST_STEPS = 200  # of a run that is logged after the fact

# Tags
RESULT = "rlvrlab.result"  # a hash of all that the stage read and wrote
OPENED_FOR = "rlvrlab.opened_for"  # a hash of all that a live run read
WEIGHTS = "rlvrlab.weights"  # a hash of a model's folder and content


class Lineage(Tracker):
    def __init__(self, lock: dict[str, Any]) -> None:
        super().__init__()
        self.lock = lock
        self.jobs = [Job.read(path.stem) for path in sorted(PLAN.glob("*.json"))]
        self.runs: dict[str, str] = {}  # by stage
        self.models: dict[str, str] = {}  # by folder

    def record_ancestors(self, job: Job) -> None:
        for parent in parents(job, self.jobs):
            if parent.name not in self.runs and parent.name in self.lock:
                self.record_ancestors(parent)
                self._record(parent)

    def inputs_key(self, job: Job) -> str:
        outputs = [self.lock.get(parent.name, {}).get("outs") for parent in parents(job, self.jobs)]
        return digest(job.name, job.options, job.code, outputs)

    def open_run(self, job: Job, tags: dict[str, str], started: float | None = None) -> str:
        """A run with the stage's parameters, and links to all that it reads."""
        sources = [self.link(p.name, self.runs[p.name]) for p in parents(job, self.jobs) if p.name in self.runs]
        tags = tags | {"stage": job.kind, "rlvrlab.version": version("rlvrlab"), "rlvrlab.code": job.code}
        tags["mlflow.source.name"] = f"tasks/{job.kind}.py"
        if sources:
            tags["mlflow.note.content"] = f"Made from {', '.join(sources[:50])}."
        start = int(started * 1000) if started else None
        run: str = self.client.create_run(self.experiment, start, tags, job.name).info.run_id
        self.log_params(run, job.options)

        files = dict.fromkeys(job.files, "source")
        files |= {path: key.partition("/")[0] for key, path in job.inputs.items() if path.endswith(".parquet")}
        read = [path for key, path in job.inputs.items() if path in self.models and not key.startswith("weights/")]
        self.client.log_inputs(
            run,
            datasets=[dataset_input(Path(path), context) for path, context in files.items() if Path(path).is_file()],
            models=[LoggedModelInput(self.models[path]) for path in dict.fromkeys(read)],
        )
        return run

    def record_plan(self, given: dict[str, Any]) -> None:
        """The parameters as written, with a flow's overrides applied."""
        result = digest(self.lock.get("plan"))
        if not self.find_run(RESULT, result):
            run = self.open_run(Job("plan", "plan", given, {}, None), {RESULT: result})
            self.client.log_dict(run, given, "params.yaml")
            self.client.set_terminated(run)

    def register(self, job: Job, best: str | None) -> None:
        """Points an alias at each model, such as models:/rlvrlab@grpo-0, and `best` at the one in that folder."""
        name = store.EXPERIMENT
        try:
            self.client.get_registered_model(name)
        except MlflowException:
            self.client.create_registered_model(name)
        versions = {
            version.source: version.version for version in self.client.search_model_versions(f"name = '{name}'")
        }
        run = self.open_run(job, {})
        for maker in self.jobs:
            if model := self.models.get(str(maker.output)):
                alias, source = maker.name.partition("-")[2], f"models:/{model}"
                if source not in versions:
                    created = self.client.create_model_version(name, source, self.runs[maker.name], model_id=model)
                    versions[source] = created.version
                for each in (alias, "best") if maker.output == best else (alias,):
                    self.client.set_registered_model_alias(name, each, versions[source])
                    self.log_params(run, {f"alias.{each}": versions[source]})
        if best is None and "best" in self.client.get_registered_model(name).aliases:
            self.client.delete_registered_model_alias(name, "best")
        self.client.set_terminated(run)

    def _record(self, job: Job) -> None:
        entry = self.lock[job.name]
        result = digest(entry["deps"], entry["outs"])
        if logged := self.find_run(RESULT, result):
            self.runs[job.name] = logged.info.run_id
            self._record_model(job)
            return

        receipt = read_json(receipt_path(job.name)) if receipt_path(job.name).exists() else {}
        live = self.find_run(OPENED_FOR, self.inputs_key(job))
        if live and live.info.status == "FINISHED" and RESULT not in live.data.tags:
            run = live.info.run_id
        else:
            run = self.open_run(job, {"rlvrlab.from_cache": str(not receipt).lower()}, receipt.get("started"))
            if (job.out / "run.json").exists():
                history = read_json(job.out / "run.json")["history"]
                self.log_metrics(
                    run, {int(row["step"]): row for row in history[::-1][:: 1 + len(history) // MOST_STEPS]}
                )
        self.runs[job.name] = run
        self._record_model(job)
        self._record_outputs(job, run)
        self.client.set_terminated(run, end_time=int(receipt["ended"] * 1000) if receipt else None)
        self.client.set_tag(run, RESULT, result)  # last, so that a run which was cut short is logged again
        receipt_path(job.name).unlink(missing_ok=True)

    def _record_model(self, job: Job) -> None:
        if job.kind not in MODEL_STAGES or job.options.keys() & {"endpoint", "built_in"}:  # no weights to point at
            return
        run, md5 = self.runs[job.name], self.lock[job.name]["outs"][0]["md5"]
        weights = digest(job.output, md5)
        model = self.find_model(WEIGHTS, weights)
        if model is None:
            pinned = read_json(job.out / POINTER)["weights"] if (job.out / POINTER).exists() else {}
            model = mlflow.create_external_model(
                name=job.name.partition("-")[2],
                source_run_id=run,
                tags={WEIGHTS: weights, "path": str(job.output), "dvc.md5": md5},
                params=flat_params(pinned or job.options),
                experiment_id=self.experiment,
            )
        self.models[str(job.output)] = model.model_id
        outputs = self.client.get_run(run).outputs
        if not (outputs and outputs.model_outputs):
            self.client.log_outputs(run, [LoggedModelOutput(model.model_id, 0)])

    def _record_outputs(self, job: Job, run: str) -> None:
        self.client.log_inputs(run, [dataset_input(path, "output") for path in sorted(job.out.glob("*.parquet"))])
        links = {}
        if job.kind == "evaluate":
            data = dataset_input(job.input("problems"), "problems").dataset
            links = {
                "model_id": self.models.get(job.inputs["model"]),
                "dataset_name": data.name,
                "dataset_digest": data.digest,
            }
            problems = {problem.id: problem for problem in read_problems(job.input("problems"))}
            rows = read_frame(job.out / "outcomes.parquet").head(EXAMPLES).to_dicts()
            self._log_examples(
                run, [{"prompt": problems[r["id"]].text, "gold": problems[r.pop("id")].answer} | r for r in rows]
            )
        elif job.kind == "profile":
            rows = next(open_parquet(job.out / "table.parquet").iter_batches(EXAMPLES)).to_pylist()
            self._log_examples(run, [{"id": r["id"], "texts": text} for r in rows for text in r.get("texts", ())])
        elif job.kind in ("train", "warmup"):
            self._log_examples(run, read_json(job.out / "run.json")["samples"])
        elif job.kind == "merge":
            self.log_metrics(run, {0: read_json(job.out / MERGE_RECORD)["counters"]})
            self.client.log_artifact(run, str(job.out / MERGE_RECORD))
        elif job.kind == "report":
            results = read_json(job.out)["results"]
            self.log_metrics(run, {0: {f"{row['eval']}/{row['model']}": row["pass_at_1"] for row in results}})
            self.client.log_artifact(run, str(REPORT))
        if job.kind in ("report", "audit"):
            self.client.log_artifact(run, str(job.out))
        if (job.out / STATS).exists():
            self.log_metrics(run, {0: read_json(job.out / STATS)["stats"]}, **links)

    def _log_examples(self, run: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            table = {column: [row.get(column) for row in rows] for column in max(rows, key=len)}
            self.client.log_table(run, table, "rollouts.json")
