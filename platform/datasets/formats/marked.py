"""Parsing of marked pairs: a sentence with <e1> and <e2> entity markers, and its label."""

import re

from threatweave.models.common.errors import UserError
from threatweave.models.data.entity_markers import parse_entity_markers
from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
    is_negative_label,
)

MARKER_PATTERN = re.compile(r"</?e[12]>", re.IGNORECASE)
_DIRECTION_PATTERN = re.compile(
    r"\(\s*e(?:1\s*,\s*e2|(?P<reversed>2)\s*,\s*e1)\s*\)$", re.IGNORECASE
)


def parse_pair_label(label: str, location: SourceLocation) -> list[RelationAnnotation]:
    """Return the relation from span 0 to span 1, reversed if `label` ends in `(e2,e1)`.

    The list is empty for a negative label.
    """
    direction = _DIRECTION_PATTERN.search(label.strip())
    relation_type = _DIRECTION_PATTERN.sub("", label.strip()).strip()
    if not relation_type:
        raise location.make_error("the pair has no label. For an unrelated pair, use Other.")
    if is_negative_label(relation_type):
        return []
    head, tail = (1, 0) if direction and direction["reversed"] else (0, 1)
    return [RelationAnnotation(head, tail, relation_type, location)]


def parse_marked_pair(
    sentence: str,
    label: str,
    location: SourceLocation,
    record_id: object = None,
    document: object = None,
) -> Record:
    """Build a record from a `sentence` with case-insensitive markers and its relation `label`."""
    try:
        parsed = parse_entity_markers(MARKER_PATTERN.sub(lambda match: match[0].lower(), sentence))
    except UserError as error:
        raise location.make_error(str(error)) from None
    spans = [
        SpanAnnotation(index, entity.start, entity.end, entity.type, location)
        for index, entity in enumerate(parsed.entities)
    ]
    return build_record(parsed.text, spans, parse_pair_label(label, location), record_id, document)
