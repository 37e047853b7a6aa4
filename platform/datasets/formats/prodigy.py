"""Reader of the JSONL that Prodigy's `ner` and `rel` recipes export."""

from threatweave.models.data.records import UNTYPED, Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
    is_negative_label,
)
from threatweave.platform.datasets.formats.json_items import JsonItem
from threatweave.platform.datasets.formats.offsets import CODE_POINTS, convert_to_code_points


def read_prodigy(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one example as one record, or as none if it was not accepted."""
    if item.get("answer", "accept") != "accept":
        location.add_warning("Skipped, examples that were rejected or ignored")
        return []
    spans = [_parse_span(fields, location) for fields in item.get("spans") or ()]
    span_keys = {span.key for span in spans}
    relations = []
    for relation in item.get("relations") or ():
        head = _parse_span(relation["head_span"], location)
        tail = _parse_span(relation["child_span"], location)
        # A head or tail may be a token that is not listed in `spans`.
        spans.extend(span for span in (head, tail) if span.key not in span_keys)
        span_keys.update((head.key, tail.key))
        if not is_negative_label(relation["label"]):
            relations.append(RelationAnnotation(head.key, tail.key, relation["label"], location))
    text = item["text"]
    converted_spans = convert_to_code_points(text, spans, CODE_POINTS)
    return [build_record(text, converted_spans, relations, item.get("id"), item.get("document"))]


def _parse_span(fields: JsonItem, location: SourceLocation) -> SpanAnnotation:
    start, end = fields["start"], fields["end"]
    label = fields.get("label") or UNTYPED
    return SpanAnnotation((start, end), start, end, label, location, fields.get("text"))
