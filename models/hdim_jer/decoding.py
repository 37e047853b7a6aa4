"""Greedy selection of mentions from scored candidate spans."""

from collections.abc import Iterable

from threatweave.models.joint.segments import WordSpan


def select_spans(candidates: Iterable[WordSpan], allow_nested: bool) -> list[WordSpan]:
    """Select spans by descending score, and return them in text order.

    Selected spans never cross. One contains another only if `allow_nested` is true.
    """
    selected: list[WordSpan] = []
    for candidate in sorted(candidates, key=lambda span: -span.score):
        if all(_are_compatible(candidate, span, allow_nested) for span in selected):
            selected.append(candidate)
    return sorted(selected)


def _are_compatible(first: WordSpan, second: WordSpan, allow_nested: bool) -> bool:
    if not first.overlaps(second):
        return True
    return allow_nested and (_contains_span(first, second) or _contains_span(second, first))


def _contains_span(outer: WordSpan, inner: WordSpan) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
