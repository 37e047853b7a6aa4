"""Group the words of a PDF page into lines, each within one column or table cell."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_high

from threatweave.models.text.line_layout import is_prose_word
from threatweave.serve.documents.layout.blocks import BULLET_PATTERN, SOFT_HYPHEN, clean_text
from threatweave.serve.documents.pdf.words import Word

type WordRow = list[Word]  # all the words on one baseline, from left to right


@dataclass(frozen=True)
class Line:
    """A line of text within one column or table cell, with coordinates in points."""

    text: str
    left: float
    right: float
    baseline: float
    font_size: float
    draw_order: int
    first_word_width: float
    column_count: int  # the number of lines on its baseline, including itself
    is_text_column: bool = False  # known to be prose, and not a table cell


def group_by_baseline(words: Sequence[Word]) -> list[WordRow]:
    """Return the rows of `words`, from the top of the page to the bottom for each angle."""
    rows: list[WordRow] = []
    for word in sorted(words, key=lambda word: (word.angle, -word.baseline)):
        if rows and _is_on_baseline(word, rows[-1][0]):
            rows[-1].append(word)
        else:
            rows.append([word])
    return [sorted(row, key=lambda word: word.left) for row in rows]


def _is_on_baseline(word: Word, reference: Word) -> bool:
    tolerance = 0.3 * min(reference.font_size, word.font_size)
    return word.angle == reference.angle and reference.baseline - word.baseline < tolerance


def join_words(words: Sequence[Word]) -> str:
    """Return the text of `words`, preserving a trailing soft hyphen."""
    parts = [words[0].text]
    for previous, word in pairwise(words):
        tolerance = 0.1 * word.font_size
        if word.text == previous.text and abs(word.left - previous.left) < tolerance:
            continue  # drawn twice to simulate bold
        is_adjacent = abs(word.left - previous.right) < tolerance
        parts.append(word.text if is_adjacent else f" {word.text}")
    text = "".join(parts)
    if text.endswith(SOFT_HYPHEN) and len(text.strip()) > 1:
        return clean_text(text) + SOFT_HYPHEN
    return clean_text(text)


def find_lines(rows: Sequence[WordRow]) -> list[Line]:
    """Return the lines of `rows` in drawing order, which is almost always reading order."""
    lines: list[Line] = []
    for index, row in enumerate(rows):
        adjacent_rows = [*rows[max(index - 1, 0) : index], *rows[index + 1 : index + 2]]
        columns = [
            (words, text)
            for words in _split_at_gutters(row, adjacent_rows)
            if (text := join_words(words))
        ]
        for words, text in columns:
            font_size, baseline = median_high((word.font_size, word.baseline) for word in words)
            line = Line(
                text=text,
                left=words[0].left,
                right=words[-1].right,
                baseline=baseline,
                font_size=font_size,
                draw_order=median_high(word.draw_order for word in words),
                first_word_width=words[0].right - words[0].left,
                column_count=len(columns),
            )
            # Hyperlinks may be drawn before the rest of their paragraph.
            if lines and _is_directly_below(line, lines[-1]):
                line = replace(line, draw_order=max(line.draw_order, lines[-1].draw_order))
            lines.append(line)
    return sorted(lines, key=lambda line: line.draw_order)


def _is_directly_below(line: Line, above: Line) -> bool:
    return (
        above.column_count == line.column_count == 1
        and abs(above.left - line.left) < line.font_size
        and 0 < above.baseline - line.baseline < 1.6 * line.font_size
    )


def _split_at_gutters(row: WordRow, adjacent_rows: Sequence[WordRow]) -> Iterator[list[Word]]:
    """Yield the words of `row` column by column."""
    words = [row[0]]
    # Gaps are in multiples of the font size.
    gaps = [(word.left - previous.right) / word.font_size for previous, word in pairwise(row)]
    for index, (previous, word) in enumerate(pairwise(row)):
        gap = gaps[index]
        is_drawn_next = word.draw_order == previous.draw_order + 1
        is_wide = gap > (0.95 if is_drawn_next else 0.1)
        nearby_gaps = gaps[max(index - 1, 0) : index + 2]
        is_evenly_spaced = sum(abs(other - gap) < 0.1 for other in nearby_gaps) > 1
        is_justified = is_evenly_spaced and is_drawn_next and is_prose_word(previous.text)
        if gap < 4 and (is_justified or (len(words) == 1 and _is_list_marker(previous.text))):
            is_wide = False
        # A gutter extends through the adjacent rows; a wide space in justified text does not.
        if is_wide and (
            gap > 2.5 or not any(_covers_gap(other, previous, word) for other in adjacent_rows)
        ):
            yield words
            words = []
        words.append(word)
    yield words


def _is_list_marker(text: str) -> bool:
    if text in ("", "o", "-", "–", "*") or BULLET_PATTERN.fullmatch(text):
        return True
    return len(text) <= 4 and text[-1] in ".)"


def _covers_gap(row: WordRow, before: Word, after: Word) -> bool:
    """Return whether the text of `row` extends across the gap between `before` and `after`."""
    if abs(row[0].baseline - after.baseline) > 1.6 * after.font_size:
        return False
    end = bisect_left(row, after.left, key=lambda word: word.left)
    covered_width = sum(
        max(min(word.right, after.left) - max(word.left, before.right), 0)
        for word in row[max(end - 3, 0) : end]
    )
    # A longer table cell may extend into the gap, but the next cell is still left-aligned.
    is_aligned = any(abs(word.left - after.left) < 0.05 for word in row[max(end - 1, 0) : end + 1])
    return covered_width > 0.5 * (after.left - before.right) and not is_aligned
