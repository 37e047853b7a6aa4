"""File layout of the MLflow store in `THREATWEAVE_HOME`, and the migration of its paths."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.paths import get_home_directory

# MLflow stores absolute URIs in these columns and has no API to update them.
_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_STORE_URI = re.compile(r"file://.*/mlflow/(?P<directory>(?:artifacts|registry)/[^/]+)(?P<rest>.*)")


def parse_file_uri(uri: str) -> Path | None:
    """Return the path of a `file:` URI, or None for any other scheme."""
    parts = urlsplit(uri)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def link_into_registry(model_directory: Path, run_id: str) -> str:
    """Hard-link a run's model into a directory that `mlflow gc` never deletes; return its URI."""
    target = get_home_directory("mlflow", "registry") / run_id
    if not target.exists():
        with atomic_write(target) as temporary_path:
            shutil.copytree(model_directory, temporary_path, copy_function=_link_or_copy)
    return target.as_uri()


def migrate_store(database: Path) -> None:
    """Point the URIs in `database` at the current home, and detach models from their runs."""
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        with connection:
            _relocate_uris(connection)
        with connection:
            _detach_models(connection)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, target)


def _relocate_uris(connection: sqlite3.Connection) -> None:
    """Rewrite URIs that were recorded before the home was moved or copied."""
    root = get_home_directory("mlflow")
    for table, column in _URI_COLUMNS:
        query = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) != 1"
        for row_id, uri in connection.execute(query, [f"{root.as_uri()}/"]).fetchall():
            match = _STORE_URI.fullmatch(uri)
            if match and (root / match["directory"]).is_dir():
                new_uri = f"{root.as_uri()}/{match['directory']}{match['rest']}"
                update = f"UPDATE {table} SET {column} = ? WHERE rowid = ?"
                connection.execute(update, [new_uri, row_id])


def _detach_models(connection: sqlite3.Connection) -> None:
    """Migrate versions registered up to 0.3.0, whose only copy is an artifact of their run."""
    query = (
        "SELECT DISTINCT source, run_id FROM model_versions "
        "WHERE instr(source, ?) = 1 AND source LIKE '%/' || run_id || '/artifacts/model'"
    )
    prefix = f"{get_home_directory('mlflow').as_uri()}/artifacts/"
    # Files are linked before the first update, so the write lock is held only briefly.
    updates = [
        (link_into_registry(directory, run_id), source)
        for source, run_id in connection.execute(query, [prefix]).fetchall()
        if (directory := parse_file_uri(source)) and directory.is_dir()
    ]
    update = "UPDATE model_versions SET source = :new, storage_location = :new WHERE source = :old"
    for new_uri, old_uri in updates:
        connection.execute(update, {"new": new_uri, "old": old_uri})
