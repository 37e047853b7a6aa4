"""Reader and writers of Threatweave's native record format, as JSON Lines and Parquet."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.data.records import RECORD_ADAPTER, Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.json_items import JsonItem, write_json_lines

_ENTITY_STRUCT = pa.struct({"start": pa.int32(), "end": pa.int32(), "type": pa.string()})
_RELATION_STRUCT = pa.struct({"head": pa.int32(), "tail": pa.int32(), "type": pa.string()})
_BLOCK_STRUCT = pa.struct({"start": pa.int32(), "end": pa.int32(), "kind": pa.string()})
_EVIDENCE_FIELD = pa.field("evidence", pa.struct({"start": pa.int32(), "end": pa.int32()}))
_ARROW_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "document": pa.string(),
        "text": pa.string(),
        "entities": pa.list_(_ENTITY_STRUCT),
        "relations": pa.list_(_RELATION_STRUCT),
        "tlp": pa.string(),
        "subject": pa.string(),
        "label_scope": pa.list_(pa.string()),
        "blocks": pa.list_(_BLOCK_STRUCT),
        "inferred_relations": pa.list_(pa.struct([*_RELATION_STRUCT, _EVIDENCE_FIELD])),
    }
)
_FIELD_NAMES = frozenset(_ARROW_SCHEMA.names)
_BATCH_SIZE = 10_000


def read_record(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Validate one JSON item as a record."""
    try:
        record = RECORD_ADAPTER.validate_python(item)
    except ValidationError as error:
        raise location.make_error(format_validation_errors(error.errors())) from None
    if "entities" not in item or "relations" not in item:
        # The annotations may be under a misspelled key.
        for key in sorted(item.keys() - _FIELD_NAMES):
            if isinstance(item[key], list | dict) and item[key]:
                location.add_warning("Ignored, unknown record fields", repr(key))
    return [record]


def write_records(records: Sequence[Record], path: Path) -> None:
    """Write `records` to `path` as JSON Lines."""
    write_json_lines((record.to_json() for record in records), path)


def iter_parquet_rows(path: Path) -> Iterator[JsonItem]:
    """Yield the rows of a Parquet file, reading one batch at a time."""
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(_BATCH_SIZE):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from None


def write_parquet(records: Sequence[Record], path: Path) -> None:
    """Write `records` to `path` as Parquet, without scores."""
    with pq.ParquetWriter(path, _ARROW_SCHEMA) as writer:
        for batch in _iter_arrow_batches(records):
            writer.write_batch(batch)


def build_arrow_table(records: Sequence[Record]) -> pa.Table:
    """Convert `records` to an Arrow table, without scores."""
    return pa.Table.from_batches(_iter_arrow_batches(records), _ARROW_SCHEMA)


def _iter_arrow_batches(records: Sequence[Record]) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(records), _BATCH_SIZE):
        rows = [record.to_json() for record in records[start : start + _BATCH_SIZE]]
        yield pa.RecordBatch.from_pylist(rows, _ARROW_SCHEMA)
