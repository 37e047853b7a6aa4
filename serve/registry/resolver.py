"""Resolve a model path, a `models:/` URI, `bundled` or the default model to a local directory."""

import hashlib
import json
import logging
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threatweave.models.bundled import (
    BUNDLED_CLASSIFIER_NAME,
    BUNDLED_MODEL_NAME,
    find_bundled_model,
)
from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.models.metadata import METADATA_FILE, read_metadata
from threatweave.serve.registry.client import (
    CHAMPION_ALIAS,
    PROMOTED_AT_TAG,
    fetch_model_directory,
    find_version,
    get_database_path,
    get_mlflow_client,
    search_all,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

logger = logging.getLogger(__name__)

_MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))")
_SQLITE_HEADER_BYTES = 100  # the header contains a counter of committed changes


@dataclass(frozen=True)
class ResolvedModel:
    """A model and the local directory that contains its files."""

    name: str  # the path as given, `bundled`, or `models:/NAME/VERSION`
    directory: Path
    alias: str | None = None  # the `models:/NAME@ALIAS` URI that it was resolved from, if any


def resolve_model(model: str | os.PathLike[str] | None) -> ResolvedModel:
    """Resolve a directory, `bundled`, a `models:/` URI, or None for the default model."""
    name = None if model is None else os.fspath(model)
    if name is None or _MODEL_URI.fullmatch(name):
        return _resolve_with_cache(name) or _resolve_bundled_model()
    directory = Path(name).expanduser().resolve()
    if name == BUNDLED_MODEL_NAME and not (directory / METADATA_FILE).exists():
        return _resolve_bundled_model()
    if name == BUNDLED_CLASSIFIER_NAME and not (directory / METADATA_FILE).exists():
        if classifier_directory := find_bundled_model("techniques"):
            return ResolvedModel(name, classifier_directory)
        raise UserError("This installation has no bundled technique classifier.")
    if not directory.is_dir():
        raise UserError(
            f"'{name}' is neither a model directory nor a URI such as "
            f"models:/NAME@{CHAMPION_ALIAS}."
        )
    return ResolvedModel(name, directory)


def _resolve_with_cache(uri: str | None) -> ResolvedModel | None:
    """Resolve `uri` without importing MLflow if the local store is unchanged since last time.

    Return None if `uri` is None and no registered model is the default.
    """
    database = get_database_path()
    uses_other_store = os.environ.keys() & {"MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"}
    if uri is None and not uses_other_store and not database.exists():
        return None
    # Once MLflow is imported the cache saves nothing, and closing the database file would
    # release this process's SQLite locks.
    if uses_other_store or "mlflow" in sys.modules or not database.exists():
        return _resolve_in_registry(uri)
    modified_ns = database.stat().st_mtime_ns
    with database.open("rb") as file:
        header = file.read(_SQLITE_HEADER_BYTES)
    state = [uri, str(database), modified_ns, header.hex()]
    cache_key = hashlib.sha256(repr(uri).encode()).hexdigest()[:16]
    cache_file = get_home_directory("mlflow", "located") / cache_key
    if cache_file.exists():
        entry = json.loads(cache_file.read_bytes())
        if entry["state"] == state:
            if "name" not in entry:
                return None
            return ResolvedModel(entry["name"], Path(entry["folder"]), entry["alias"])
    resolved_model = _resolve_in_registry(uri)
    entry = {"state": state}
    if resolved_model:
        entry |= {
            "name": resolved_model.name,
            "folder": str(resolved_model.directory),
            "alias": resolved_model.alias,
        }
    with atomic_write(cache_file) as temporary_path:
        temporary_path.write_text(json.dumps(entry), "utf-8")
    return resolved_model


def _resolve_in_registry(uri: str | None) -> ResolvedModel | None:
    uri = uri or _get_default_uri()
    if uri is None:
        return None
    version = resolve_version(uri)
    assert version
    return ResolvedModel(
        name=f"models:/{version.name}/{version.version}",
        directory=fetch_model_directory(version),
        alias=uri if "@" in uri else None,
    )


def log_model_summary(resolved_model: ResolvedModel) -> ResolvedModel:
    """Log the model's name and training corpus, and return `resolved_model`."""
    metadata = read_metadata(resolved_model.directory)
    logger.info("Model: %s", metadata.format_summary(resolved_model.name))
    return resolved_model


def resolve_version(uri: str) -> ModelVersion | None:
    """Return the registered version at `uri`, or None if `uri` is not a `models:/` URI."""
    match = _MODEL_URI.fullmatch(uri)
    if match is None:
        return None
    version = find_version(match["name"], match["alias"] or match["version"])
    if version is None:
        raise UserError(f"{uri} is not registered. `threatweave models list` lists the models.")
    return version


def list_default_candidates() -> list[RegisteredModel]:
    """Return the extractors that have a champion and were once the default, most recent first."""
    models = search_all(
        get_mlflow_client().search_registered_models, f"tags.`{PROMOTED_AT_TAG}` != ''"
    )
    candidates = [model for model in models if CHAMPION_ALIAS in model.aliases]
    return sorted(candidates, key=lambda model: int(model.tags[PROMOTED_AT_TAG]), reverse=True)


def _get_default_uri() -> str | None:
    models = list_default_candidates()
    return f"models:/{models[0].name}@{CHAMPION_ALIAS}" if models else None


def _resolve_bundled_model() -> ResolvedModel:
    directory = find_bundled_model("extractor")
    if directory is None:
        raise UserError(
            "No extractor has been trained yet, and this installation has no bundled model. Run "
            "`threatweave train extractor --data threat-reports`, or pass --model."
        )
    return ResolvedModel(BUNDLED_MODEL_NAME, directory)
