"""Conversion of token spans to character spans."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import SpanAnnotation


class TokenSpan(NamedTuple):
    """An entity as a half-open range of token indices."""

    key: Hashable
    start: int
    end: int
    type: str


def convert_token_spans(
    tokens: Sequence[str], token_spans: Iterable[TokenSpan], location: SourceLocation
) -> Iterator[SpanAnnotation]:
    """Yield each valid span with character offsets into `" ".join(tokens)`."""
    token_offsets = [0, *accumulate(len(token) + 1 for token in tokens)]
    for key, start, end, label in token_spans:
        if 0 <= start < end <= len(tokens):
            yield SpanAnnotation(key, token_offsets[start], token_offsets[end] - 1, label, location)
        else:
            detail = f"tokens {start}-{end} of {len(tokens)}"
            location.add_warning("Skipped, spans that are empty or outside their sentence", detail)
