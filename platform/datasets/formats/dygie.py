"""Reader of DyGIE JSONL: one document per line, with inclusive document-level token spans."""

from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import RelationAnnotation, build_record
from threatweave.platform.datasets.formats.json_items import JsonItem
from threatweave.platform.datasets.formats.tokens import TokenSpan, convert_token_spans


def read_dygie(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one document as one record per sentence."""
    document = item.get("doc_key", f"{location.path.stem}/{location.position}")
    sentences = item["sentences"]
    entity_lists = item.get("ner") or [[]] * len(sentences)
    relation_lists = item.get("relations") or [[]] * len(sentences)
    if not len(sentences) == len(entity_lists) == len(relation_lists):
        raise location.make_error("'ner' and 'relations' must each have one list per sentence.")
    if any(item.get("clusters") or ()) or any(item.get("events") or ()):
        location.add_warning("Ignored, the coreference clusters and events of documents")
    records = []
    token_offset = 0
    for index, tokens in enumerate(sentences):
        token_spans = (
            TokenSpan((first, last), first - token_offset, last + 1 - token_offset, label)
            for first, last, label, *_ in entity_lists[index]
        )
        relations = (
            RelationAnnotation((head_first, head_last), (tail_first, tail_last), label, location)
            for head_first, head_last, tail_first, tail_last, label, *_ in relation_lists[index]
        )
        spans = convert_token_spans(tokens, token_spans, location)
        record_id = f"{document}#{index}"
        records.append(build_record(" ".join(tokens), spans, relations, record_id, document))
        token_offset += len(tokens)
    return records
