"""The Parquet directory that `extract --parquet` writes and resumes from."""

import json
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError

_SPAN_FIELDS = {"start": pa.int64(), "end": pa.int64()}
_LABEL_FIELDS = {"type": pa.string(), "score": pa.float64()}
_EVIDENCE_TYPE = pa.struct(_SPAN_FIELDS | {"page": pa.int64()})
_RELATION_FIELDS = {"head": pa.int64(), "tail": pa.int64(), "evidence": _EVIDENCE_TYPE}
_RELATIONS_TYPE = pa.list_(pa.struct(_RELATION_FIELDS | _LABEL_FIELDS))
_RECORD_FIELDS = {
    "id": pa.string(),
    "document": pa.string(),
    "text": pa.string(),
    "entities": pa.list_(pa.struct(_SPAN_FIELDS | _LABEL_FIELDS | {"text": pa.string()})),
    "relations": _RELATIONS_TYPE,
    "tlp": pa.string(),
    "blocks": pa.list_(pa.struct(_SPAN_FIELDS | {"kind": pa.string()})),
    "inferred_relations": _RELATIONS_TYPE,
    "subject": pa.string(),
}


class ParquetResults:
    """Part files with one row per report, keyed by the input file's path and SHA-256."""

    def __init__(self, directory: Path, output_format: str, settings: Mapping[str, Any]) -> None:
        self._directory = directory
        self._format = output_format
        self._settings = json.dumps(settings)
        columns = _RECORD_FIELDS if output_format == "json" else {output_format: pa.large_string()}
        self._schema = pa.schema(
            {"file": pa.string(), **columns, "file_sha256": pa.string()},
            {"threatweave": self._settings},
        )

    def acquire_lock(self) -> AbstractContextManager[object]:
        """Create the directory and lock it against other writers."""
        self._directory.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self._directory / ".lock").acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another extraction is writing to {self._directory}.") from None

    def remove_stale_rows(self, checksums: Mapping[str, str]) -> set[str]:
        """Delete rows whose checksum differs from `checksums[file]`; return the files that remain.

        Rows of files that are not in `checksums` are kept.
        """

        def is_current(row: Mapping[str, Any]) -> bool:
            return row["file"] not in checksums or checksums[row["file"]] == row.get("file_sha256")

        paths = sorted(self._directory.glob("*.parquet"))
        for path in paths:  # before any part is modified
            self._check_settings(path)
        remaining_files: set[str] = set()
        for path in paths:
            with pq.ParquetFile(path) as part:
                keys = part.read(["file", "file_sha256"]).to_pylist()
                remaining_files.update(row["file"] for row in keys if is_current(row))
                # Release 0.3.0 wrote fewer columns, and readers expect one schema per directory.
                if part.schema_arrow.names == self._schema.names and all(map(is_current, keys)):
                    continue
                rows = list(filter(is_current, part.read().to_pylist()))
            if rows:
                self._write_part(path, rows)
            else:
                path.unlink()
        return remaining_files

    def append_results(self, results: Sequence[Mapping[str, Any]]) -> None:
        """Write one part with a row for each of the `outputs` of each result."""
        rows = []
        for result in results:
            key = {"file": result["file"], "file_sha256": result["file_sha256"]}
            for output in result["outputs"]:
                columns = json.loads(output) if self._format == "json" else {self._format: output}
                rows.append(key | columns)
        if rows:
            self._write_part(self._directory / f"part-{uuid.uuid4().hex}.parquet", rows)

    def _check_settings(self, path: Path) -> None:
        metadata = pq.read_schema(path).metadata or {}
        stored_settings = metadata.get(b"threatweave", b"another program").decode()
        if stored_settings != self._settings:
            raise UserError(
                f"{self._directory} was written with {stored_settings}, not {self._settings}. "
                "Pass a new directory to --parquet."
            )

    def _write_part(self, path: Path, rows: list[dict[str, Any]]) -> None:
        try:
            with atomic_write(path) as temporary_path:
                pq.write_table(pa.Table.from_pylist(rows, self._schema), temporary_path)
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
