"""Restore the reading order of text columns that a PDF draws line by line across the page."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

from threatweave.models.text.line_layout import ends_sentence, is_prose, sentence_continues
from threatweave.serve.documents.pdf.lines import Line

_MIN_LINE_COUNT = 4  # of each column
_MIN_CONTINUING_FRACTION = 0.5
_MIN_MEAN_WORD_COUNT = 4
_MAX_INDENT = 3  # in multiples of the font size


def order_columns(lines: Sequence[Line]) -> list[Line]:
    """Return `lines`, with each run of interleaved columns of prose in column order."""
    ordered: list[Line] = []
    while len(ordered) < len(lines):
        start = len(ordered)
        columns = _collect_columns(lines, start)
        if len(columns) > 1 and all(map(_is_prose_column, columns)) and not _has_rows(columns):
            ordered += [replace(line, is_text_column=True) for line in chain.from_iterable(columns)]
        else:
            ordered += lines[start : start + sum(map(len, columns))]
    return ordered


def _collect_columns(lines: Sequence[Line], start: int) -> list[list[Line]]:
    """Return the run of lines from `start` that fit the columns of its first baseline."""
    first = lines[start]
    first_row = lines[start : start + first.column_count]
    lefts = [line.left - _MAX_INDENT * line.font_size for line in first_row]
    is_one_row = all(abs(line.baseline - first.baseline) < 1 for line in first_row)
    if len(first_row) < 2 or not is_one_row or lefts != sorted(lefts):
        return [[first]]
    columns = [[line] for line in first_row]
    for index in range(start + len(first_row), len(lines)):
        line = lines[index]
        column_index = max(bisect_right(lefts, line.left) - 1, 0)
        is_last_column = column_index == len(columns) - 1
        fits_column = is_last_column or line.right < first_row[column_index + 1].left
        if not fits_column or line.baseline > lines[index - 1].baseline + 1:
            break
        columns[column_index].append(line)
    return columns


def _is_prose_column(lines: Sequence[Line]) -> bool:
    word_count = sum(len(line.text.split()) for line in lines)
    continuing_count = sum(
        is_prose(line.text) and sentence_continues(line.text, next_line.text)
        for line, next_line in pairwise(lines)
    )
    return (
        len(lines) >= _MIN_LINE_COUNT
        and word_count >= _MIN_MEAN_WORD_COUNT * len(lines)
        and continuing_count >= _MIN_CONTINUING_FRACTION * (len(lines) - 1)
    )


def _has_rows(columns: Sequence[Sequence[Line]]) -> bool:
    """Return whether most sentences that start a line do so in all columns, as in a table."""
    start_baselines = [
        {round(line.baseline) for above, line in pairwise(column) if ends_sentence(above.text)}
        for column in columns
    ]
    return 2 * len(set.intersection(*start_baselines)) > len(set.union(*start_baselines))
