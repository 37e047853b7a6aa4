"""Reader and writer of doccano JSONL, whose offsets count UTF-16 code units."""

from collections.abc import Sequence
from pathlib import Path

from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
)
from threatweave.platform.datasets.formats.json_items import (
    JsonItem,
    get_identifier_fields,
    write_json_lines,
)
from threatweave.platform.datasets.formats.offsets import (
    UTF16,
    build_offset_table,
    convert_to_code_points,
)


def read_doccano(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one item of a relation export or of a span-only export."""
    if "entities" in item:
        spans = [
            SpanAnnotation(
                key=entity.get("id", index),
                start=entity["start_offset"],
                end=entity["end_offset"],
                type=entity["label"],
                location=location,
                quote=entity.get("text"),
            )
            for index, entity in enumerate(item["entities"])
        ]
    else:
        spans = [
            SpanAnnotation(index, start, end, label, location)
            for index, (start, end, label) in enumerate(item.get("label") or item.get("labels", ()))
        ]
    relations = (
        RelationAnnotation(relation["from_id"], relation["to_id"], relation["type"], location)
        for relation in item.get("relations", ())
    )
    text = item["data"] if "data" in item and "text" not in item else item["text"]
    converted_spans = convert_to_code_points(text, spans, UTF16)
    record_id = item.get("record_id", item.get("id"))
    return [build_record(text, converted_spans, relations, record_id, item.get("document"))]


def write_doccano(records: Sequence[Record], path: Path) -> None:
    """Write `records` in doccano's "JSONL(Relation)" import format."""
    write_json_lines(map(_build_item, records), path)


def _build_item(record: Record) -> JsonItem:
    utf16_offsets = build_offset_table(record.text, UTF16)
    return get_identifier_fields(record) | {
        "text": record.text,
        "entities": [
            {
                "id": index,
                "label": entity.type,
                "start_offset": utf16_offsets[entity.start],
                "end_offset": utf16_offsets[entity.end],
                "text": record.text[entity.start : entity.end],
            }
            for index, entity in enumerate(record.entities)
        ],
        "relations": [
            {"id": index, "from_id": relation.head, "to_id": relation.tail, "type": relation.type}
            for index, relation in enumerate(record.relations)
        ],
    }
