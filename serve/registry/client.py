"""Create the MLflow client, and look up and download registered model versions.

MLflow takes seconds to import, so it is imported inside the functions that need it.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from filelock import FileLock

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.environment import override_environment
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.serve.registry.connection import RetryingClient, send_request
from threatweave.serve.registry.interrupts import defer_interrupts
from threatweave.serve.registry.local_store import migrate_store, parse_file_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion
    from mlflow.store.entities import PagedList

CHAMPION_ALIAS = "champion"
# A tag on registered extractors: when it last became the default model, in nanoseconds.
PROMOTED_AT_TAG = "threatweave.extractor_promoted_at"

# Disables MLflow's telemetry, remote model catalog, console output, and the copying of the
# working directory's uv project into saved models.
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
}
# By default, MLflow retries a refused connection for five minutes without a message.
_RETRY_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_FIRST_REQUEST_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}
_PAGE_SIZE = 1000  # the largest that every search accepts


def get_database_path() -> Path:
    """Return the path of the local store's SQLite database."""
    return get_home_directory("mlflow") / "mlflow.db"


def get_tracking_uri() -> str:
    """Return `MLFLOW_TRACKING_URI` if it is set, or else the URI of the local store."""
    return os.environ.get("MLFLOW_TRACKING_URI") or _get_local_uri()


def _get_local_uri() -> str:
    return f"sqlite:///{get_database_path()}"


def get_mlflow_client() -> MlflowClient:
    """Return the cached client for the current tracking URI."""
    # MLflow reads these on import and on use, and the end of a Ray session may have removed them.
    os.environ.update(MLFLOW_ENVIRONMENT)
    client = _create_client(get_tracking_uri())
    for name, value in _RETRY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    return client


@cache
def _create_client(tracking_uri: str) -> MlflowClient:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    for logger_name in ("mlflow", "alembic"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri
    # A request to a server must remain interruptible, since it can block for minutes.
    guard = defer_interrupts if tracking_uri.startswith("sqlite") else nullcontext
    try:
        # Concurrent or interrupted creation of the SQLite schema corrupts it.
        with FileLock(get_home_directory("mlflow") / "schema.lock"), guard():
            proxy = RetryingClient(MlflowClient(tracking_uri, registry_uri), guard)
            client = cast(MlflowClient, proxy)
            with override_environment(_FIRST_REQUEST_DEFAULTS | os.environ):
                client.search_registered_models(max_results=1)
            if tracking_uri == _get_local_uri():
                migrate_store(get_database_path())
    except MlflowException as error:
        raise UserError(f"Cannot use MLflow; check MLFLOW_TRACKING_URI. {error.message}") from None
    return client


def search_all[T](search: Callable[..., PagedList[T]], *args: Any, **kwargs: Any) -> list[T]:
    """Return the results on every page of `search`, a search method of the MLflow client."""
    results: list[T] = []
    page_token = None
    while True:
        page = search(*args, max_results=_PAGE_SIZE, page_token=page_token, **kwargs)
        results += page
        if not (page_token := page.token):
            return results


def find_version(name: str, alias_or_version: str = CHAMPION_ALIAS) -> ModelVersion | None:
    """Return a version of the registered model `name`, or None if it does not exist."""
    client = get_mlflow_client()
    from mlflow.exceptions import MlflowException

    try:
        if alias_or_version.isdigit():
            return client.get_model_version(name, alias_or_version)
        return client.get_model_version_by_alias(name, alias_or_version)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


def fetch_model_directory(version: ModelVersion) -> Path:
    """Return the local directory of `version`, downloading it once if its store is remote."""
    source = str(version.source)
    if local_directory := parse_file_uri(source):
        return local_directory
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    directory = get_home_directory("models") / hashlib.sha256(source.encode()).hexdigest()[:16]
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            with atomic_write(directory) as temporary_path:
                try:
                    downloaded_path = send_request(
                        download_artifacts,
                        source,
                        dst_path=str(temporary_path.parent),
                        tracking_uri=get_tracking_uri(),
                    )
                except MlflowException as error:
                    raise UserError(f"Cannot download {source}: {error.message}") from None
                Path(downloaded_path).rename(temporary_path)
    return directory
