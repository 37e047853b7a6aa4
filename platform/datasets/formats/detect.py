"""Detection of an annotation file's format, and dispatch to its reader."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation
from threatweave.platform.datasets.formats.brat import read_brat
from threatweave.platform.datasets.formats.builder import normalize_labels
from threatweave.platform.datasets.formats.csv import read_csv
from threatweave.platform.datasets.formats.doccano import read_doccano
from threatweave.platform.datasets.formats.dygie import read_dygie
from threatweave.platform.datasets.formats.json_items import JsonItem, iter_json_items
from threatweave.platform.datasets.formats.label_lists import SENTENCE_FILE_SUFFIX, read_label_lists
from threatweave.platform.datasets.formats.label_studio import read_label_studio, reject_json_min
from threatweave.platform.datasets.formats.marked import MARKER_PATTERN
from threatweave.platform.datasets.formats.prodigy import read_prodigy
from threatweave.platform.datasets.formats.records import iter_parquet_rows, read_record
from threatweave.platform.datasets.formats.semeval import read_semeval
from threatweave.platform.datasets.formats.spert import read_spert
from threatweave.platform.datasets.formats.tacred import read_opennre, read_tacred
from threatweave.platform.datasets.formats.triples import read_casrel, read_cotype

SUPPORTED_SUFFIXES = {".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".txt", ".ann"}
_UNSUPPORTED_SUFFIX_HINTS = {
    ".xlsx": "Save it as CSV UTF-8.",
    ".xls": "Save it as CSV UTF-8.",
    ".zip": "Extract the archive first.",
}
_JSON_START_PATTERN = re.compile(r'\s*(?:\{|\[\s*[\[\]{"])')


class ItemFormat(NamedTuple):
    """A format of JSON items: a predicate that detects it, and its reader."""

    name: str
    matches: Callable[[JsonItem], bool]
    read: Callable[[JsonItem, SourceLocation], list[Record]]


def _get_first_element(item: JsonItem, *keys: str) -> Any:
    """Return the first element of the first non-empty list among `keys`, or None."""
    for key in keys:
        if isinstance(item.get(key), list) and item[key]:
            return item[key][0]
    return None


def _has_key(value: object, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _is_dygie(item: JsonItem) -> bool:
    return isinstance(_get_first_element(item, "sentences"), list)


def _is_prodigy(item: JsonItem) -> bool:
    return "spans" in item or "_task_hash" in item or "answer" in item


def _is_doccano(item: JsonItem) -> bool:
    return (
        _has_key(_get_first_element(item, "entities"), "start_offset")
        or isinstance(_get_first_element(item, "label", "labels"), list)
        or ("record_id" in item and "entities" in item)
        or (isinstance(item.get("data"), str) and "text" not in item)  # older releases' key
    )


def _is_json_min(item: JsonItem) -> bool:
    # The spans are under the name of the project's <Labels> tag, which may be anything.
    first_elements = (_get_first_element(item, key) for key in item)
    return any(_has_key(span, "labels") for span in first_elements)


# Order matters: an item is read in the first format that matches it.
ITEM_FORMATS = (
    ItemFormat("DyGIE", _is_dygie, read_dygie),
    ItemFormat("TACRED", lambda item: "subj_start" in item, read_tacred),
    ItemFormat("OpenNRE", lambda item: "h" in item and "t" in item, read_opennre),
    ItemFormat("CoType", lambda item: "sentText" in item, read_cotype),
    ItemFormat("CasRel", lambda item: "triple_list" in item, read_casrel),
    ItemFormat("Label Studio", lambda item: isinstance(item.get("data"), dict), read_label_studio),
    ItemFormat("JSON-MIN", _is_json_min, reject_json_min),
    ItemFormat("Prodigy", _is_prodigy, read_prodigy),
    ItemFormat("SpERT", lambda item: "tokens" in item and "text" not in item, read_spert),
    ItemFormat("doccano", _is_doccano, read_doccano),
    ItemFormat("records", lambda item: True, read_record),
)


def read_annotation_file(path: Path, diagnostics: Diagnostics) -> list[Record]:
    """Read the records at `path`, detecting the format from the suffix and the content."""
    return [normalize_labels(record) for record in _read_detected_format(path, diagnostics)]


def _read_detected_format(path: Path, diagnostics: Diagnostics) -> list[Record]:
    suffix = path.suffix.lower()
    if hint := _UNSUPPORTED_SUFFIX_HINTS.get(suffix):
        raise UserError(f"{path} has a format that --data does not support. {hint}")
    if suffix == ".parquet":
        return _read_items(
            (_drop_null_fields(row), SourceLocation(diagnostics, path, row_number, "row"))
            for row_number, row in enumerate(iter_parquet_rows(path), 1)
        )
    if suffix == ".ann":
        format_name, records = "brat", read_brat(path, diagnostics)
    elif suffix == ".txt" and path.with_suffix(".ann").is_file():
        format_name, records = "brat", read_brat(path.with_suffix(".ann"), diagnostics)
    elif path.name.endswith(SENTENCE_FILE_SUFFIX):
        format_name, records = "sentence and label lists", read_label_lists(path, diagnostics)
    else:
        text = read_text(path)
        if suffix in (".csv", ".tsv") or (suffix != ".json" and _has_label_column(text)):
            format_name, records = "table", read_csv(text, path, diagnostics)
        elif suffix in (".json", ".jsonl", ".ndjson") or _JSON_START_PATTERN.match(text):
            return _read_items(iter_json_items(text, path, diagnostics))
        elif MARKER_PATTERN.search(text):
            format_name, records = "SemEval", read_semeval(text, path, diagnostics)
        else:
            raise UserError(
                f"{path} has no readable annotations: it is not JSON, has no <e1> markers, and "
                "has no matching .ann file. See docs/data.md for the supported formats."
            )
    diagnostics.record_counts_by_format[format_name] += len(records)
    return records


def _has_label_column(text: str) -> bool:
    """Return whether the first marked line has another tab-separated cell besides its id."""
    marker = None if _JSON_START_PATTERN.match(text) else MARKER_PATTERN.search(text)
    if not marker:
        return False
    line_start = max(text.rfind(newline, 0, marker.start()) for newline in "\r\n") + 1
    cells = re.split(r"[\r\n]", text[line_start:], maxsplit=1)[0].split("\t")
    if cells[0].strip().isdigit():
        cells = cells[1:]
    return sum(bool(cell.strip()) for cell in cells) > 1


def _drop_null_fields(row: JsonItem) -> JsonItem:
    return {key: value for key, value in row.items() if value is not None}


def _read_items(items: Iterable[tuple[Any, SourceLocation]]) -> list[Record]:
    records = []
    for item, location in items:
        if not isinstance(item, dict):
            raise location.make_error(f"expected a JSON object, not {type(item).__name__}.")
        if "text" not in item and isinstance(item.get("documents"), list):  # an /extract response
            records += _read_items((document, location) for document in item["documents"])
        else:
            records += _read_item(item, location)
    return records


def _read_item(item: JsonItem, location: SourceLocation) -> list[Record]:
    item_format = next(candidate for candidate in ITEM_FORMATS if candidate.matches(item))
    try:
        records = item_format.read(item, location)
        for record in records:
            record.text.encode()  # raises on a lone surrogate, which JSON escapes can produce
    except KeyError as error:
        raise location.make_error(
            f"this {item_format.name} item lacks the field {error}."
        ) from None
    except UnicodeEncodeError as error:
        raise location.make_error(f"character {error.start} is half of a surrogate pair.") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise location.make_error(
            f"this {item_format.name} item has a malformed field: {error}."
        ) from None
    location.diagnostics.record_counts_by_format[item_format.name] += len(records)
    return records
