"""A parser for text in which two mentions are marked with <e1> and <e2> tags."""

import re

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import UNTYPED, Entity, Record

_MARKER_PATTERN = re.compile(r"(</?e[12]>)")


def parse_entity_markers(marked_text: str) -> Record:
    """Parse "... <e1>..</e1> ... <e2>..</e2> ..." into a record whose entities are e1 and e2."""
    text, *parts = _MARKER_PATTERN.split(marked_text)
    markers, fragments = parts[0::2], parts[1::2]
    if sorted(markers) != ["</e1>", "</e2>", "<e1>", "<e2>"]:
        raise UserError("Mark exactly two mentions, as <e1>...</e1> and <e2>...</e2>.")
    marker_offsets = {}
    for marker, fragment in zip(markers, fragments, strict=True):
        marker_offsets[marker] = len(text)
        text += fragment
    entities = []
    for tag in ("e1", "e2"):
        start = marker_offsets[f"<{tag}>"]
        mention = text[start : marker_offsets[f"</{tag}>"]]
        if not mention.strip():
            raise UserError(f"There is no mention between <{tag}> and </{tag}>.")
        start += len(mention) - len(mention.lstrip())
        entities.append(Entity(start, start + len(mention.strip()), UNTYPED))
    return Record(text=text, entities=tuple(entities))
