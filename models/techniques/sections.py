"""Selection of the sentences that can describe an adversary's behavior."""

import re

from threatweave.models.data.records import Record, Span
from threatweave.models.text.structure import Outline

# The whole heading must match: "Mitigation bypass" introduces an adversary's behavior.
_SKIPPED_HEADING_PATTERN = re.compile(
    r"[\W\d_]*(?:(?:additional|general|recommended|security|suggested) )?"
    r"(?:mitigations?|recommendations?|remediations?|references|works cited)"
    r"(?: (?:advice|actions|measures|steps|strategies|and \w+))?[\W_]*",
    re.IGNORECASE,
)


def select_sentences(record: Record) -> list[Span]:
    """Return the sentences of `record`, except those under a heading of advice or references."""
    outline = Outline(record.text, record.blocks)
    sentences = []
    for sentence in outline.sentences:
        heading = outline.get_heading(sentence.start)
        if not (
            heading and _SKIPPED_HEADING_PATTERN.fullmatch(record.text, heading.start, heading.end)
        ):
            sentences.append(sentence)
    return sentences
