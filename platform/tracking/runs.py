"""Nested MLflow runs that are reopened when their command resumes."""

import json
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import yaml
from filelock import FileLock

from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.models.evaluation.metrics import Scores
from threatweave.models.evaluation.prediction_file import format_predictions
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.tracking.provenance import (
    build_dataset_input,
    get_provenance_tags,
    get_ray_job_tags,
)
from threatweave.platform.tracking.system_metrics import SystemMetricsLogger
from threatweave.platform.training.results import EpochResult, StepMetrics, TrainingResult
from threatweave.serve.registry.client import get_mlflow_client, get_tracking_uri, search_all
from threatweave.serve.registry.connection import (
    ServerUnreachableError,
    cancel_retries,
)

if TYPE_CHECKING:
    from mlflow.entities import Run

# Set on every run of a command. Its value is the NAME argument of `--resume` and `report`.
COMMAND_TAG = "command_name"
PARENT_RUN_TAG = "mlflow.parentRunId"
# A top-level run is named after its command. This tag describes it, as in "sweep atgcn".
TITLE_TAG = "title"
PREDICTIONS_ARTIFACT = "dev_predictions.jsonl"
SCHEMA_ARTIFACT = "labels.json"
CONFIG_ARTIFACT = "config.yaml"
# The options of a command that also apply to each model that it trains.
_INHERITED_OPTIONS = ("data", "schema", "from", "code", "workers", "cpus", "gpus")
# Marks an experiment as model training, as opposed to generative AI, for MLflow's UI.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_MAX_ERROR_LENGTH = 5000


class TrackedRun:
    """An MLflow run in the experiment of `corpus`. As a context manager, it ends the run on exit.

    `kind` is train, sweep, ablation, trial, variant, seed or extractor. If `command_name` already
    has a run with this name and parent, that run is reused, and `is_finished` may be true.
    A top-level run also logs the system metrics of the driver's machine while it is entered.
    """

    def __init__(
        self,
        corpus: Corpus,
        name: str,
        kind: str,
        command_name: str = "",
        parent: TrackedRun | None = None,
    ) -> None:
        self.client = get_mlflow_client()
        self.corpus = corpus
        self.name = name
        self.command_name = command_name
        self._parent = parent
        self._options: Mapping[str, Any] = parent._options if parent else {}
        self._system_metrics: SystemMetricsLogger | None = None
        tags = {"kind": kind, COMMAND_TAG: command_name}
        if parent:
            tags[PARENT_RUN_TAG] = parent.id
        run = self._get_or_create_run(tags)
        self.id: str = run.info.run_id
        self.is_finished: bool = run.info.status == "FINISHED"
        self._is_failed = False
        self._start_time_ms: int = run.info.start_time
        self.tags: dict[str, str] = dict(run.data.tags)
        self.metrics: dict[str, float] = dict(run.data.metrics)

    def __enter__(self) -> Self:
        if not self._parent and not self.is_finished:
            self._system_metrics = SystemMetricsLogger(self.id, self._start_time_ms)
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._system_metrics:
            self._system_metrics.stop()
        if isinstance(error, Exception):
            self.fail(error)
        else:
            self.end("KILLED" if error else "FINISHED")

    def open_child(self, name: str, kind: str) -> TrackedRun:
        """Create or reopen the nested run `name`."""
        return TrackedRun(self.corpus, name, kind, self.command_name, self)

    def end(self, status: str) -> None:
        """Set the terminal `status`, unless the run has already finished or failed."""
        if self.is_finished or self._is_failed:
            return
        if status == "KILLED":
            cancel_retries()
            with suppress(ServerUnreachableError):  # `close_open_runs` ends it on resumption
                self.client.set_terminated(self.id, status)
            return
        self.client.set_terminated(self.id, status)
        self._is_failed = status == "FAILED"
        self.is_finished = status == "FINISHED"

    def fail(self, error: object) -> None:
        """End the run as failed, with `error` in its `error` tag."""
        self.set_tag("error", str(error)[:_MAX_ERROR_LENGTH])
        self.end("FAILED")

    def set_tag(self, key: str, value: object) -> None:
        """Set a tag in MLflow and in `tags`."""
        self.tags[key] = str(value)
        self.client.set_tag(self.id, key, value)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log `params` as strings."""
        from mlflow.entities import Param

        batch = [Param(key, str(value)) for key, value in params.items()]
        self.client.log_batch(self.id, params=batch)

    def log_options(self, options: Mapping[str, Any]) -> None:
        """Log a `--config` file that repeats this run. Child runs inherit some of `options`."""
        self._options = options
        self.client.log_text(
            self.id, yaml.safe_dump(dict(options), sort_keys=False), CONFIG_ARTIFACT
        )

    def log_settings(self, family: str, values: Mapping[str, Any]) -> None:
        """Log the settings of one model, as parameters and as a `train --config` file."""
        self.log_params({"family": family, **values})
        inherited = {key: self._options[key] for key in _INHERITED_OPTIONS if key in self._options}
        settings = {key: value for key, value in values.items() if key != "start_from"}
        self.log_options({"family": family, **inherited, "set": settings})

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        """Log the `metrics` that have changed. MLflow would store a repeated value twice."""
        changed = {key: value for key, value in metrics.items() if self.metrics.get(key) != value}
        self._log_batch(changed, step=0)

    def log_step(self, metrics: StepMetrics) -> None:
        """Log the loss components and learning rates, unless that step is already logged."""
        if metrics.step > self.metrics.get("train/step", 0):
            values = {"train/step": metrics.step, "train/loss": metrics.loss}
            if len(metrics.loss_components) > 1:
                for name, loss in metrics.loss_components.items():
                    values[f"train/{name}_loss"] = loss
            for name, learning_rate in metrics.learning_rates.items():
                values[f"train/{name}_learning_rate"] = learning_rate
            self._log_batch(values, metrics.step)

    def log_epoch(self, result: EpochResult) -> None:
        """Log an epoch's loss and dev scores, unless that epoch is already logged."""
        if result.epoch > self.metrics.get("epoch", 0):
            metrics = _get_f1_metrics(result.scores, prefix="dev")
            metrics |= {
                "epoch": result.epoch,
                "loss": result.loss,
                "dev_f1": result.selection_metric,
            }
            self._log_batch(metrics, result.epoch)

    def log_result(self, result: TrainingResult) -> None:
        """Log the final model's dev scores, as metrics and as artifacts, and its predictions."""
        if result.predictions:
            text = format_predictions(self.corpus.get_split("dev"), result.predictions)
            self.client.log_text(self.id, text, PREDICTIONS_ARTIFACT)
            labels = self.corpus.schema.model_dump(mode="json", exclude={"techniques"})
            self.client.log_dict(self.id, labels, SCHEMA_ARTIFACT)
        self.client.log_dict(self.id, asdict(result.scores), "dev_scores.json")
        self.client.log_dict(self.id, result.to_json(), "outcome.json")
        f1_metrics = _get_f1_metrics(result.scores, prefix="best")
        self.log_metrics({"best": result.selection_metric, **f1_metrics, **result.metrics})

    def log_test_scores(self, scores: Scores, selection_metric: float) -> None:
        """Log the final model's test scores, as metrics and as an artifact."""
        self._log_datasets(self.id, "test")
        self.client.log_dict(self.id, asdict(scores), "test_scores.json")
        self.log_metrics({"test": selection_metric, **_get_f1_metrics(scores, prefix="test")})

    def read_result(self) -> TrainingResult:
        """Return the result that `log_result` stored."""
        return TrainingResult.from_json(read_json_artifact(self.id, "outcome.json"))

    def _get_or_create_run(self, tags: dict[str, str]) -> Run:
        """Return the command's run with this name and `tags`, reopened if it is unfinished."""
        experiment_id = ensure_experiment(self.corpus.name)
        existing_runs = find_runs(tags, [experiment_id]) if self.command_name else []
        run = next((run for run in existing_runs if get_run_title(run) == self.name), None)
        if run is None:
            return self._create_run(experiment_id, tags)
        if run.info.status != "FINISHED":
            self.client.update_run(run.info.run_id, "RUNNING")
            for key, value in get_ray_job_tags().items():
                self.client.set_tag(run.info.run_id, key, value)
            if "error" in run.data.tags:
                self.client.delete_tag(run.info.run_id, "error")
        return run

    def _create_run(self, experiment_id: str, tags: dict[str, str]) -> Run:
        name = self.name
        if self.command_name and not self._parent:
            tags = tags | {TITLE_TAG: self.name}
            is_first_run = not find_runs({COMMAND_TAG: self.command_name}, [experiment_id])
            name = self.command_name if is_first_run else f"{self.command_name} ({self.name})"
        tags = tags | get_provenance_tags(self.corpus)
        run = self.client.create_run(experiment_id, tags=tags, run_name=name)
        self._log_datasets(run.info.run_id, "train", "dev")
        return run

    def _log_datasets(self, run_id: str, *splits: str) -> None:
        existing_splits = [split for split in splits if split in self.corpus.splits]
        datasets = [build_dataset_input(self.corpus, split) for split in existing_splits]
        self.client.log_inputs(run_id, datasets)

    def _log_batch(self, metrics: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        timestamp_ms = int(time.time() * 1000)
        batch = [Metric(key, float(value), timestamp_ms, step) for key, value in metrics.items()]
        self.client.log_batch(self.id, batch)
        self.metrics |= metrics


def _get_f1_metrics(scores: Scores, prefix: str) -> dict[str, float]:
    metrics = {
        f"{prefix}_entity_f1": scores.entity.f1,
        f"{prefix}_relation_f1": scores.relation.f1,
        f"{prefix}_relation_strict_f1": scores.relation_strict.f1,
        f"{prefix}_relation_macro_f1": scores.relation.macro_f1,
    }
    if scores.techniques:
        metrics[f"{prefix}_techniques_f1"] = scores.techniques.f1
    return metrics


def get_run_title(run: Run) -> str:
    """Return the `name` with which `run` was opened."""
    return str(run.data.tags.get(TITLE_TAG, run.info.run_name))


def find_runs(tags: Mapping[str, str], experiment_ids: list[str] | None = None) -> list[Run]:
    """Return the runs that have all `tags`, oldest first. Tag values must not contain quotes."""
    client = get_mlflow_client()
    if not experiment_ids:
        experiments = search_all(client.search_experiments)
        experiment_ids = [experiment.experiment_id for experiment in experiments]
    filter_string = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
    return search_all(client.search_runs, experiment_ids, filter_string, order_by=["start_time"])


def close_open_runs(command_name: str) -> None:
    """Mark the runs that a killed driver of `command_name` left running as killed."""
    for run in find_runs({COMMAND_TAG: command_name}):
        if run.info.status == "RUNNING":
            get_mlflow_client().set_terminated(run.info.run_id, "KILLED")


def read_text_artifact(run_id: str, name: str) -> str:
    """Download a run's text artifact `name`."""
    with tempfile.TemporaryDirectory() as directory:
        path = get_mlflow_client().download_artifacts(run_id, name, directory)
        return Path(path).read_text("utf-8")


def read_json_artifact(run_id: str, name: str) -> Any:
    """Download and parse a run's JSON artifact `name`."""
    return json.loads(read_text_artifact(run_id, name))


def read_metric_history(run_id: str, metric: str) -> dict[int, float]:
    """Return the values of `metric` by epoch, in ascending order."""
    points = get_mlflow_client().get_metric_history(run_id, metric)
    return dict(sorted((point.step, point.value) for point in points))


def uses_tracking_server() -> bool:
    """Return whether the tracking URI names a server, as opposed to a database."""
    return get_tracking_uri().startswith(("http", "databricks"))


def ensure_experiment(name: str) -> str:
    """Return the ID of the active experiment `name`, creating it if it does not exist."""
    client = get_mlflow_client()
    with FileLock(get_home_directory("mlflow") / "experiments.lock"):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            if uses_tracking_server():
                return client.create_experiment(name, tags=_EXPERIMENT_TAGS)
            # Without a server, MLflow stores artifacts in the working directory by default.
            artifact_directory = get_home_directory("mlflow", "artifacts", name)
            return client.create_experiment(name, artifact_directory.as_uri(), _EXPERIMENT_TAGS)
    if experiment.lifecycle_stage != "active":
        raise UserError(
            f"The MLflow experiment '{name}' is deleted. Restore it with `mlflow experiments "
            f"restore --experiment-id {experiment.experiment_id}`, with MLFLOW_TRACKING_URI set to "
            "its store. To start an empty experiment, rename the restored one."
        )
    return str(experiment.experiment_id)
