"""Records in JSON Lines format."""

import json
from pathlib import Path

from pydantic import ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import RECORD_ADAPTER, Record


def read_records(path: Path) -> list[Record]:
    """Read one JSON record from each non-blank line of `path`."""
    records = []
    # `splitlines` would also split at characters that JSON allows inside a string.
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records.append(RECORD_ADAPTER.validate_json(line))
            except ValidationError as error:
                details = format_validation_errors(error.errors())
                raise UserError(f"{path}, line {line_number}: {details}") from None
    return records


def serialize_record(record: Record) -> str:
    """Return `record` as one line of JSON, without a line terminator."""
    return json.dumps(record.to_json())
