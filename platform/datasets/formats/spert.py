"""Reader of SpERT JSON: one sentence per item, with half-open token spans."""

from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import RelationAnnotation, build_record
from threatweave.platform.datasets.formats.json_items import JsonItem
from threatweave.platform.datasets.formats.tokens import TokenSpan, convert_token_spans


def read_spert(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one sentence as one record."""
    token_spans = (
        TokenSpan(index, entity["start"], entity["end"], entity["type"])
        for index, entity in enumerate(item["entities"])
    )
    relations = (
        RelationAnnotation(relation["head"], relation["tail"], relation["type"], location)
        for relation in item.get("relations", ())
    )
    spans = convert_token_spans(item["tokens"], token_spans, location)
    return [build_record(" ".join(item["tokens"]), spans, relations, item.get("orig_id"))]
