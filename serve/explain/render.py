"""Render a LIME explanation for the terminal or as a standalone HTML page."""

from collections.abc import Iterator
from html import escape
from typing import Any, NamedTuple

from threatweave.models.data.records import Record
from threatweave.serve.web import render_document

_MAX_SHADE = 4  # must match the data-shade rules in base.css
_MIN_WEIGHT_SCALE = 0.05  # a lower bound on the normalizer, so that noise is not shaded strongly


class ShadedSegment(NamedTuple):
    """A substring of the text and the intensity with which to highlight it."""

    text: str
    shade: int | None  # None for a mention; negative for evidence against the label


def format_headline(record: Record, explanation: dict[str, Any]) -> str:
    """Return a summary such as "uses(APT28, X-Agent), score 0.97"."""
    names = [record.text[entity.start : entity.end] for entity in record.entities]
    head, tail = reversed(names) if explanation["direction"] == "e2,e1" else names
    return f"{explanation['label']}({head}, {tail}), score {explanation['score']:.2f}"


def iter_shaded_segments(record: Record, explanation: dict[str, Any]) -> Iterator[ShadedSegment]:
    """Yield consecutive segments that cover the text of `record`."""
    words = explanation["words"]
    weight_scale = max([_MIN_WEIGHT_SCALE, *(abs(word["weight"]) for word in words)])
    spans: list[tuple[int, int, int | None]] = [
        (entity.start, entity.end, None) for entity in record.entities
    ]
    for word in words:
        word_shade = round(_MAX_SHADE * word["weight"] / weight_scale)
        spans.append((word["start"], word["end"], word_shade))
    offset = 0
    for start, end, shade in sorted(spans, key=lambda span: span[0]):
        if offset < start:
            yield ShadedSegment(record.text[offset:start], 0)
        if offset < end:  # one mention may be nested in the other
            yield ShadedSegment(record.text[max(offset, start) : end], shade)
            offset = end
    yield ShadedSegment(record.text[offset:], 0)


def render_explanation_html(record: Record, explanation: dict[str, Any]) -> str:
    """Return an HTML page with the shaded sentence and a table of word weights."""
    sentence = "".join(map(_render_segment, iter_shaded_segments(record, explanation)))
    rows = "".join(
        f"<tr><td>{escape(word['text'])}<td><code>{word['weight']:+z.3f}</code>"
        for word in sorted(explanation["words"], key=lambda word: -abs(word["weight"]))
    )
    body = (
        f'<main class="article"><h1>{escape(format_headline(record, explanation))}</h1>'
        f'<p class="sentence">{sentence}</p>'
        '<p class="muted">Green words support the label, and red words oppose it.</p>'
        f"<table><tr><th>Word<th>LIME weight{rows}</table></main>"
    )
    return render_document("Threatweave explanation", body).html


def _render_segment(segment: ShadedSegment) -> str:
    if segment.shade is None:
        return f"<b>{escape(segment.text)}</b>"
    return f'<span data-shade="{segment.shade}">{escape(segment.text)}</span>'
