"""Conversion of annotation tools' character offsets to the code point offsets of records."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate

from threatweave.models.text.words import WORD_PATTERN
from threatweave.platform.datasets.formats.builder import SpanAnnotation

# Offset conventions. The names appear in diagnostics.
CODE_POINTS = "code points"
UTF16 = "UTF-16 units"
_WITH_BOM = "a byte order mark"
_NEWLINE_AS_CRLF = "each line end as CRLF"

# The number of offset units that one character occupies, by convention.
_CHARACTER_LENGTHS: dict[str, Callable[[str], int]] = {
    CODE_POINTS: lambda character: 1,
    UTF16: lambda character: 2 if character > "\uffff" else 1,
    "CRLF as one character": lambda character: 0 if character == "\r" else 1,
    "UTF-16 units, and CRLF as one": lambda character: (
        0 if character == "\r" else _CHARACTER_LENGTHS[UTF16](character)
    ),
    _NEWLINE_AS_CRLF: lambda character: 2 if character == "\n" else 1,
}
_ALL_CONVENTIONS = (*_CHARACTER_LENGTHS, _WITH_BOM)
_TOOL_CONVENTIONS = tuple(name for name in _CHARACTER_LENGTHS if name != _NEWLINE_AS_CRLF)


def build_offset_table(text: str, convention: str) -> list[int]:
    """Return the offset under `convention` of each code point offset from 0 to `len(text)`."""
    if convention == _WITH_BOM:
        return list(range(1, len(text) + 2))
    return [0, *accumulate(map(_CHARACTER_LENGTHS[convention], text))]


def convert_to_code_points(
    text: str, spans: Sequence[SpanAnnotation], default_convention: str
) -> Sequence[SpanAnnotation]:
    """Convert `spans` from `default_convention`, unless only another aligns them with `text`.

    Spans that still differ from their quotes are skipped. Raise `UserError` if most do.
    """
    if not isinstance(text, str):
        raise TypeError("its text is not a string")
    spans = [
        span._replace(start=_parse_offset(span.start), end=_parse_offset(span.end))
        for span in spans
    ]
    default_spans = _convert_spans(text, spans, default_convention)
    if _are_aligned(text, default_spans):
        return default_spans
    # Word boundaries are weaker evidence than quotes, so try fewer conventions without quotes.
    has_quotes = all(span.quote is not None for span in spans)
    for convention in _ALL_CONVENTIONS if has_quotes else _TOOL_CONVENTIONS:
        converted_spans = _convert_spans(text, spans, convention)
        if _are_aligned(text, converted_spans):
            spans[0].location.add_warning(f"Converted, texts whose offsets count {convention}")
            return converted_spans
    mismatches = [
        (original, converted)
        for original, converted in zip(spans, default_spans, strict=True)
        if _differs_from_quote(text, converted)
    ]
    for original, converted in mismatches:
        actual, expected = text[converted.start : converted.end][:60], str(original.quote)[:60]
        detail = f"span {original.start}-{original.end} is {actual!r} in the text, not {expected!r}"
        if 2 * len(mismatches) > len(spans):
            raise original.location.make_error(
                f"{detail}. The text may have changed after annotation."
            )
        original.location.add_warning("Skipped, spans that differ from their quoted text", detail)
    return [span for span in default_spans if not _differs_from_quote(text, span)]


def _parse_offset(offset: object) -> int:
    """Parse an integer offset. Accept 8.0 and "8", which data frames write."""
    if not re.fullmatch(r"-?\d+(\.0)?", str(offset)):
        raise ValueError(f"the offset {offset!r} is not an integer")
    return int(str(offset).removesuffix(".0"))


def _convert_spans(
    text: str, spans: Sequence[SpanAnnotation], convention: str
) -> Sequence[SpanAnnotation]:
    if convention == CODE_POINTS:
        return spans
    tool_offsets = build_offset_table(text, convention)
    # Next to a zero-length character, a span starts after it and ends before it.
    start_indices = {offset: index for index, offset in enumerate(tool_offsets)}
    end_indices = {offset: index for index, offset in reversed(list(enumerate(tool_offsets)))}

    def convert_offset(offset: int, indices: dict[int, int]) -> int:
        # An offset outside the text stays outside it, so that `build_record` reports it.
        if offset < tool_offsets[0]:
            return offset - tool_offsets[0]
        if offset > tool_offsets[-1]:
            return len(text) + offset - tool_offsets[-1]
        return indices.get(offset, indices.get(offset + 1, 0))

    return [
        span._replace(
            start=convert_offset(span.start, start_indices),
            end=convert_offset(span.end, end_indices),
        )
        for span in spans
    ]


def _are_aligned(text: str, spans: Sequence[SpanAnnotation]) -> bool:
    """Return whether each span matches its quote or, without one, lies on word boundaries."""
    unquoted_spans = [span for span in spans if span.quote is None]
    words = [match.span() for match in WORD_PATTERN.finditer(text)] if unquoted_spans else []
    word_starts, word_ends = {start for start, _ in words}, {end for _, end in words}
    if not all(span.start in word_starts and span.end in word_ends for span in unquoted_spans):
        return False
    return not any(_differs_from_quote(text, span) for span in spans)


def _differs_from_quote(text: str, span: SpanAnnotation) -> bool:
    if span.quote is None:
        return False
    return _split_words(text[span.start : span.end]) != _split_words(span.quote)


def _split_words(text: str) -> list[str]:
    """Split on whitespace and on the escaped line breaks of Label Studio's quotes."""
    return text.replace("\\n", " ").replace("\\r", " ").split()
