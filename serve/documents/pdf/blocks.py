"""Group the lines of a PDF page into paragraphs and table rows."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from threatweave.models.data.records import BlockKind
from threatweave.models.text.line_layout import (
    are_indicator_rows,
    ends_sentence,
    is_prose,
    sentence_continues,
)
from threatweave.serve.documents.layout.blocks import (
    BULLET_PATTERN,
    SOFT_HYPHEN,
    clean_text,
    format_table_row,
)
from threatweave.serve.documents.layout.pages import Block, append_or_merge_block
from threatweave.serve.documents.layout.wrapping import LineJoiner
from threatweave.serve.documents.pdf.lines import Line

_LIST_MARKER = re.compile(r"(?:\(?(?:\d{1,2}|[a-z])[.)]|[-–*]) (?=\S)")
_MAX_CELLS_PER_ROW = 20
_MAX_PARTIAL_TOKEN_LENGTH = 200
_CHARACTER_WIDTH = 0.6  # an estimate, as a fraction of the font size

type TextBox = list[Line]  # vertically adjacent lines: a table cell, or one or more paragraphs


@dataclass(frozen=True)
class Typography:
    """The typesetting of a document's body text."""

    font_size: float
    line_spacing: float  # the distance between baselines, in multiples of the font size
    joiner: LineJoiner


def find_blocks(lines: Sequence[Line], typography: Typography) -> list[Block]:
    """Return the paragraphs and table rows of a page, given its `lines` in reading order."""
    max_footnote_size = 0.95 * typography.font_size
    body_baselines = [line.baseline for line in lines if line.font_size > max_footnote_size]
    body_bottom, body_top = min(body_baselines, default=-1e9), max(body_baselines, default=1e9)
    right_margin = max((line.right for line in lines), default=0)
    blocks: list[Block] = []
    previous_baseline = math.inf
    for row in _group_into_rows(_group_into_boxes(lines, typography)):
        box = row[0]
        first_line = box[0]
        if len(row) > 1:
            cells = [_format_cell(cell, typography) for cell in row]
            blocks.append(Block(format_table_row(cells), first_line.font_size, kind="table_row"))
            continue
        is_outside_body = not body_bottom <= first_line.baseline <= body_top
        is_footnote = first_line.font_size <= max_footnote_size and is_outside_body
        paragraphs = [
            replace(paragraph, is_footnote=is_footnote)
            for paragraph in _split_paragraphs(box, typography, right_margin)
            if paragraph.text
        ]
        if blocks and not is_footnote and first_line.baseline < previous_baseline:
            # Text follows below it, so the previous block did not end for lack of space.
            blocks[-1] = replace(blocks[-1], free_characters=math.inf)
        previous_baseline = box[-1].baseline
        if paragraphs:  # the first may continue from the previous column, or around an image
            append_or_merge_block(blocks, paragraphs[0], typography.joiner)
        blocks += paragraphs[1:]
    return [block for block in blocks if block.text]


def _format_cell(cell: TextBox, typography: Typography) -> str:
    paragraphs = _split_paragraphs(cell, typography, right_margin=None)
    return "\n".join(paragraph.text for paragraph in paragraphs)


def _group_into_boxes(lines: Sequence[Line], typography: Typography) -> list[TextBox]:
    boxes: list[TextBox] = []
    current_box: TextBox = []
    for line in lines:
        if not (current_box and _continues_box(current_box, line, typography)):
            # A table may be drawn line by line across its cells. A line with fewer columns than
            # the row's first line continues a cell, because a new row would fill every column.
            matching_cells = (
                cell
                for cell in boxes[-_MAX_CELLS_PER_ROW:]
                if line.column_count < cell[0].column_count
                and abs(cell[-1].left - line.left) < 1
                and _continues_box(cell, line, typography)
            )
            current_box = next(matching_cells, [])
        if not current_box:
            boxes.append(current_box)
        current_box.append(line)
    return boxes


def _continues_box(box: TextBox, line: Line, typography: Typography) -> bool:
    above = box[-1]
    if line.column_count > above.column_count and ends_sentence(above.text):
        return False  # a table directly below the sentence that introduces it
    font_size = max(above.font_size, line.font_size)
    line_spacing = (above.baseline - line.baseline) / font_size
    if not 0.5 < line_spacing < max(1.6, 1.15 * typography.line_spacing):
        return False
    size_tolerance = 0.2 if sentence_continues(above.text, line.text) else 0.06
    has_same_size = abs(above.font_size - line.font_size) < size_tolerance * font_size
    return has_same_size and line.left < above.right and above.left < line.right


def _group_into_rows(boxes: Sequence[TextBox]) -> list[list[TextBox]]:
    """Group the boxes that are cells of one table row; any other box is a group of one."""
    rows: list[list[TextBox]] = []
    for box in boxes:
        if rows and _is_next_cell(rows[-1][-1], box):
            rows[-1].append(box)
        else:
            rows.append([box])
    return rows


def _is_next_cell(cell: TextBox, box: TextBox) -> bool:
    """Return whether `box` is the table cell to the right of `cell`, and not a text column."""
    if (
        box[0].is_text_column
        or min(line.left for line in box) < max(line.right for line in cell) - 1
    ):
        return False
    tolerance = 1.2 * cell[0].font_size
    is_above = box[-1].baseline > cell[0].baseline + tolerance
    is_below = box[0].baseline < cell[-1].baseline - tolerance
    if is_above or is_below:
        return False
    is_body_text = len(box) > 1 or ends_sentence(box[0].text)
    are_prose = is_body_text and len(cell) > 1 and is_prose(f"{cell[-2].text} {cell[-1].text}")
    return not (are_prose and (len(cell) > 5 or sentence_continues(cell[-1].text, box[0].text)))


def _split_paragraphs(
    box: TextBox, typography: Typography, right_margin: float | None
) -> Iterator[Block]:
    """Yield the paragraphs of `box`. `right_margin` is the page's, or None in a table cell."""
    in_cell = right_margin is None
    right_edge = max(line.right for line in box)
    if right_margin and right_edge - box[0].left < 14 * box[0].font_size:
        right_edge = right_margin  # too narrow for a column, so its lines are short, not wrapped
    outer_edge = right_margin or right_edge
    joiner = typography.joiner
    hash_breaks = joiner.find_hash_breaks([line.text for line in box], in_cell=in_cell)
    parts: list[str] = []
    partial_token = ""  # the start of a token that continues on the current line

    def build_block(last_line: Line) -> Block:
        text = clean_text("".join([*parts, last_line.text]))
        if marker := BULLET_PATTERN.match(text) or _LIST_MARKER.match(text):
            text = text[marker.end() :]
        free_width = (right_edge if parts else outer_edge) - last_line.right
        free_characters = free_width / (_CHARACTER_WIDTH * last_line.font_size)
        kind: BlockKind = "list_item" if marker else "paragraph"
        return Block(text, last_line.font_size, bool(marker), free_characters, kind=kind)

    for index, (line, next_line) in enumerate(pairwise(box)):
        is_short = line.right + next_line.first_word_width + 2 * line.font_size < right_edge
        is_full_width = outer_edge - line.right < 1.5 * line.font_size
        prefix = joiner.get_joinable_prefix(
            partial_token + line.text, next_line.text, is_full_width=is_full_width
        )
        may_be_wrapped = not is_short or line.text.endswith(("-", SOFT_HYPHEN))
        starts_item = _starts_list_item(next_line, above=line, above_is_short=is_short)
        # Lines in table cells are often wrapped short of the edge.
        may_end_paragraph = are_indicator_rows(line.text, next_line.text) or (
            is_short and not in_cell
        )
        if index in hash_breaks:
            parts.append(line.text)
        elif prefix and may_be_wrapped and not starts_item:
            parts.append(prefix[len(partial_token) :])
            partial_token = prefix.rpartition(" ")[2][:_MAX_PARTIAL_TOKEN_LENGTH]
            continue
        elif starts_item or (
            may_end_paragraph and not sentence_continues(line.text, next_line.text)
        ):
            yield build_block(line)
            parts = []
        else:
            parts.append(f"{line.text} ")
        partial_token = ""
    yield build_block(box[-1])


def _starts_list_item(line: Line, *, above: Line, above_is_short: bool) -> bool:
    if BULLET_PATTERN.match(line.text):
        return True
    if not _LIST_MARKER.match(line.text):
        return False
    is_outdented = line.left < above.left - 1
    follows_item = bool(_LIST_MARKER.match(above.text))
    return above_is_short or is_outdented or follows_item or ends_sentence(above.text)
