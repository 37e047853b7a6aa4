"""Registered models, named `CORPUS-FAMILY`, and their champions."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threatweave.platform.tracking.mlflow_model import ARTIFACT_PATH, log_mlflow_model
from threatweave.platform.tracking.runs import TrackedRun, ensure_experiment, uses_tracking_server
from threatweave.platform.training.results import TrainingResult
from threatweave.serve.registry.client import (
    CHAMPION_ALIAS,
    PROMOTED_AT_TAG,
    get_mlflow_client,
    search_all,
)
from threatweave.serve.registry.local_store import link_into_registry, parse_file_uri
from threatweave.serve.registry.resolver import list_default_candidates

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

# A tag on registered extractors: "True" if `models promote` made it the default model.
PROMOTED_MANUALLY_TAG = "threatweave.promoted_manually"
# Holds the model files on a tracking server. A corpus name cannot contain a dot.
_STORAGE_EXPERIMENT = "threatweave.registered-models"


@dataclass(frozen=True)
class TrainedModel:
    """A saved model, with its MLflow run and its dev result."""

    family: str
    directory: Path
    run: TrackedRun
    result: TrainingResult

    @property
    def selection_metric(self) -> float:
        """The dev F1 by which models are compared."""
        return self.result.selection_metric


def register_model(model: TrainedModel) -> ModelVersion:
    """Register `model` as a version of `CORPUS-FAMILY` that outlives its training run."""
    client, corpus = get_mlflow_client(), model.run.corpus
    from mlflow.exceptions import MlflowException

    name = f"{corpus.name}-{model.family}"
    for version in search_all(client.search_model_versions, f"name = '{name}'"):
        # A resumed command may have registered it before the interruption.
        if version.tags.get("training_run_id", version.run_id) == model.run.id:
            return client.get_model_version(name, version.version)
    try:
        client.create_registered_model(name, description=corpus.description)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {
        "corpus": corpus.name,
        "family": model.family,
        "dev_f1": repr(model.selection_metric),
        "dev_hash": corpus.hashes["dev"],
        "training_run_id": model.run.id,
    }
    if "test" in model.run.metrics:
        tags["test_f1"] = repr(model.run.metrics["test"])
    source, run_id = _store_model(model, name)
    return client.create_model_version(name, source, run_id, tags)


def _store_model(model: TrainedModel, name: str) -> tuple[str, str]:
    """Store the files outside the corpus's experiment; return the version's source and run ID."""
    client = get_mlflow_client()
    artifact_directory = parse_file_uri(client.get_run(model.run.id).info.artifact_uri)
    if artifact_directory and not uses_tracking_server():
        log_mlflow_model(model.directory, model.run.id)
        return link_into_registry(artifact_directory / ARTIFACT_PATH, model.run.id), model.run.id
    # A server accepts a source only if it is among the artifacts of the version's run.
    storage_run = client.create_run(ensure_experiment(_STORAGE_EXPERIMENT), run_name=name).info
    log_mlflow_model(model.directory, storage_run.run_id)
    client.set_terminated(storage_run.run_id)
    return f"{storage_run.artifact_uri}/{ARTIFACT_PATH}", storage_run.run_id


def set_champion(version: ModelVersion) -> None:
    """Point the champion alias of the registered model at `version`."""
    get_mlflow_client().set_registered_model_alias(version.name, CHAMPION_ALIAS, version.version)


def set_default_model(name: str, *, is_manual: bool) -> None:
    """Make the champion of the registered extractor `name` the default model."""
    client = get_mlflow_client()
    client.set_registered_model_tag(name, PROMOTED_MANUALLY_TAG, str(is_manual))
    client.set_registered_model_tag(name, PROMOTED_AT_TAG, time.time_ns())


def reset_default_model() -> None:
    """Make the bundled model the default again. Every champion keeps its alias."""
    for model in list_default_candidates():
        get_mlflow_client().delete_registered_model_tag(model.name, PROMOTED_AT_TAG)


def promote_version(version: ModelVersion) -> None:
    """Make `version` the champion and, if it is an extractor, the default, with no comparison."""
    set_champion(version)
    if version.tags.get("family") == "extractor":
        set_default_model(version.name, is_manual=True)


def list_versions() -> list[tuple[ModelVersion, bool]]:
    """Return each version that Threatweave registered, paired with whether it is a champion."""
    client = get_mlflow_client()
    champions = {
        (model.name, str(model.aliases.get(CHAMPION_ALIAS)))
        for model in search_all(client.search_registered_models)
    }
    versions = search_all(client.search_model_versions, "tags.dev_hash != ''")
    sorted_versions = sorted(versions, key=lambda version: (version.name, int(version.version)))
    return [
        (version, (version.name, str(version.version)) in champions) for version in sorted_versions
    ]
