"""Text substitution that keeps the offsets of the original text."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple, Self


class Edit(NamedTuple):
    """A replacement for the characters from `start` to `end`."""

    start: int
    end: int
    replacement: str


class RewrittenText:
    """A text, and the means to map its offsets back through the edits that produced it."""

    def __init__(self, text: str) -> None:
        self.text = text
        # For each pass: the offset of each replacement in the pass's output, and its edit.
        self._passes: list[tuple[list[int], list[Edit]]] = []

    def apply_edits(self, edits: Iterable[Edit]) -> Self:
        """Apply `edits`, which are ordered and disjoint, to `self.text` in place."""
        edit_list = list(edits)
        fragments: list[str] = []
        output_starts = []
        previous_end = shift = 0
        for edit in edit_list:
            fragments += (self.text[previous_end : edit.start], edit.replacement)
            output_starts.append(edit.start + shift)
            shift += len(edit.replacement) - (edit.end - edit.start)
            previous_end = edit.end
        if edit_list:
            self.text = "".join(fragments) + self.text[previous_end:]
            self._passes.append((output_starts, edit_list))
        return self

    def replace_matches(self, pattern: re.Pattern[str], replacements: dict[str, str]) -> Self:
        """Replace each match of `pattern` with the entry of `replacements` for its named group."""
        return self.apply_edits(
            Edit(*match.span(), replacements[str(match.lastgroup)])
            for match in pattern.finditer(self.text)
        )

    def get_original_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the original offsets of the non-empty range `self.text[start:end]`."""
        for output_starts, edits in reversed(self._passes):
            start = _map_character(start, output_starts, edits)[0]
            end = _map_character(end - 1, output_starts, edits)[1]
        return start, end


def _map_character(offset: int, output_starts: list[int], edits: list[Edit]) -> tuple[int, int]:
    """Return the input range that produced the output character at `offset`."""
    index = bisect_right(output_starts, offset) - 1
    if index < 0:
        return offset, offset + 1
    edit = edits[index]
    distance = offset - output_starts[index] - len(edit.replacement)
    return (
        (edit.start, edit.end) if distance < 0 else (edit.end + distance, edit.end + distance + 1)
    )
