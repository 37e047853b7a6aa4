"""Streaming input and output of JSON items, from a JSON array or JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation

type JsonItem = dict[str, Any]

_WHITESPACE_PATTERN = re.compile(r"\s*")
_SEPARATOR_PATTERN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


def iter_json_items(
    text: str, path: Path, diagnostics: Diagnostics
) -> Iterator[tuple[Any, SourceLocation]]:
    """Yield each top-level item of `text` with its line.

    Items are decoded one at a time: a decoded array takes ten times the memory of its records.
    """

    def skip_pattern(pattern: re.Pattern[str], start: int) -> int:
        match = pattern.match(text, start)
        assert match
        return match.end()

    offset = skip_pattern(_WHITESPACE_PATTERN, 0)
    in_array = text.startswith("[", offset)
    if in_array:
        offset += 1
    line_number, previous_offset = 1, 0
    while True:
        offset = skip_pattern(_SEPARATOR_PATTERN, offset)
        line_number += text.count("\n", previous_offset, offset)
        previous_offset = offset
        location = SourceLocation(diagnostics, path, line_number)
        if offset == len(text):
            if in_array:
                raise location.make_error(
                    "Invalid JSON: the array is not closed. The file may be truncated."
                )
            return
        if in_array and text[offset] == "]":
            in_array = False
            offset += 1
            continue
        try:
            item, offset = _DECODER.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            raise location.make_error(
                f"Invalid JSON: {error.msg} (line {error.lineno}, column {error.colno})."
            ) from None
        except RecursionError, ValueError:
            raise location.make_error(
                "Invalid JSON: nested too deeply, or a number has too many digits."
            ) from None
        yield item, location


def write_json_lines(items: Iterable[JsonItem], path: Path) -> None:
    """Write `items` to `path` as JSON Lines."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(item) + "\n" for item in items)


def get_identifier_fields(record: Record) -> JsonItem:
    """Return the record's id and document under keys that annotation tools preserve.

    The tools overwrite a field named `id`.
    """
    fields = {"record_id": record.id, "document": record.document}
    return {key: value for key, value in fields.items() if value is not None}
