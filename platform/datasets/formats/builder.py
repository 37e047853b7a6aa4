"""Validation of raw span and relation annotations, and their conversion to a `Record`."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from threatweave.models.data.records import Entity, Record, Relation
from threatweave.models.text.words import WORD_PATTERN
from threatweave.platform.datasets.diagnostics import SourceLocation

_NEGATIVE_LABELS = {"other", "na", "n/a", "none", "norel", "norelation", "unrelated"}


class SpanAnnotation(NamedTuple):
    """An unvalidated entity span from an annotation file."""

    key: Hashable  # the identifier by which relations refer to the span
    start: int
    end: int
    type: str
    location: SourceLocation
    quote: str | None = None  # the span's text, if the file stores it


class RelationAnnotation(NamedTuple):
    """An unvalidated relation between two `SpanAnnotation.key` values."""

    head: Hashable
    tail: Hashable
    type: str
    location: SourceLocation


def is_negative_label(label: str) -> bool:
    """Return whether `label` means "no relation" in formats that label unrelated pairs."""
    normalized = "".join(character for character in label.lower() if character not in " _-")
    return normalized in _NEGATIVE_LABELS


def collect_labels(records: Sequence[Record]) -> tuple[list[str], list[str]]:
    """Return the sorted entity labels and the sorted relation labels of `records`."""
    entity_labels = {entity.type for record in records for entity in record.entities}
    relation_labels = {relation.type for record in records for relation in record.relations}
    return sorted(entity_labels), sorted(relation_labels)


def normalize_labels(record: Record) -> Record:
    """Return `record` with its labels in NFC form, so that an accented label has one spelling."""
    inferred_relations = record.inferred_relations
    labels = [entity.type for entity in record.entities]
    labels += [relation.type for relation in record.relations + (inferred_relations or ())]
    if all(unicodedata.is_normalized("NFC", label) for label in labels):
        return record
    return replace(
        record,
        entities=_normalize_types(record.entities),
        relations=_normalize_types(record.relations),
        inferred_relations=inferred_relations and _normalize_types(inferred_relations),
    )


def _normalize_types[T: (Entity, Relation)](items: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(replace(item, type=unicodedata.normalize("NFC", item.type)) for item in items)


def build_record(
    text: str,
    spans: Iterable[SpanAnnotation],
    relations: Iterable[RelationAnnotation],
    record_id: object = None,
    document: object = None,
) -> Record:
    """Build a record from the valid annotations, and add a warning for each invalid one."""
    entities: list[Entity] = []
    indices_by_key: dict[Hashable, int] = {}
    for span in spans:
        if entity := _build_entity(text, span):
            if span.key in indices_by_key:
                kind = "Spans with a duplicate key, which receive its relations"
                span.location.add_warning(kind, _format_span(span))
            indices_by_key[span.key] = len(entities)
            entities.append(entity)
    valid_relations = []
    for head, tail, label, location in relations:
        if head not in indices_by_key or tail not in indices_by_key:
            detail = f"{label} {head}->{tail}"
            location.add_warning("Skipped, relations with a missing head or tail", detail)
        elif head == tail:
            location.add_warning("Skipped, relations from an entity to itself", f"{label} {head}")
        else:
            label = _validate_label(label, location)
            valid_relations.append(Relation(indices_by_key[head], indices_by_key[tail], label))
    return Record(
        id=None if record_id is None else str(record_id),
        document=None if document is None else str(document),
        text=text,
        entities=tuple(entities),
        relations=tuple(valid_relations),
    )


def _build_entity(text: str, span: SpanAnnotation) -> Entity | None:
    location = span.location
    if not 0 <= span.start <= span.end <= len(text):
        detail = f"{_format_span(span)} of {len(text)}"
        location.add_warning("Skipped, spans outside their text", detail)
        return None
    span_text = text[span.start : span.end]
    if not WORD_PATTERN.search(span_text):
        location.add_warning("Skipped, spans that contain no word", _format_span(span))
        return None
    trimmed_text = span_text.strip()
    if trimmed_text != span_text:
        location.add_warning("Trimmed, spans with surrounding whitespace", _format_span(span))
    start = span.end - len(span_text.lstrip())
    return Entity(start, start + len(trimmed_text), _validate_label(span.type, location))


def _validate_label(label: object, location: SourceLocation) -> str:
    if not isinstance(label, str | int) or not str(label).strip():
        raise location.make_error(f"{label!r} is not a valid label.")
    return str(label).strip()


def _format_span(span: SpanAnnotation) -> str:
    return f"span {span.start}-{span.end}"
