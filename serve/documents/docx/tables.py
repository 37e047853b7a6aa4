"""Read DOCX tables, including those in which a PDF converter made a row of each printed line."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from threatweave.serve.documents.docx.elements import (
    Element,
    get_attribute,
    get_int_property,
    get_property,
    get_tag,
    has_property,
    iter_children,
)
from threatweave.serve.documents.layout.blocks import format_table_row

# Punctuation or the rest of a path, which joins the preceding text without a space.
_CONTINUATION = re.compile(r"[.,;:](?!\S)|\\\w")


@dataclass
class _Cell:
    """A table cell that spans the grid columns from `start` to `end`, exclusive."""

    text: str
    start: int
    end: int
    last_row_index: int  # the last row of a vertically merged cell
    borders: set[str]  # the sides that have a border


def iter_table_rows(table: Element, read_cell: Callable[[Element], str]) -> Iterator[str]:
    """Yield the text of each row of `table`, getting the text of a cell from `read_cell`."""
    rows = _parse_grid(table, read_cell)
    group_start = 0
    for index, row in enumerate(rows):
        # A converter represents each horizontal rule as an empty row with a bottom border.
        border_width = sum(cell.end - cell.start for cell in row if "bottom" in cell.borders)
        if row and border_width > 0.6 * row[-1].end:
            row_group = rows[group_start : index + 1]
            group_start = index + 1
            is_empty = not any(cell.text for cell in row)
            if is_empty and (merged_cells := _merge_converted_rows(row_group)):
                yield format_table_row(merged_cells)
            else:
                yield from map(_format_row, row_group)
    yield from map(_format_row, rows[group_start:])


def _format_row(row: Sequence[_Cell]) -> str:
    return format_table_row(cell.text for cell in row)


def _parse_grid(table: Element, read_cell: Callable[[Element], str]) -> list[list[_Cell]]:
    rows: list[list[_Cell]] = []
    merge_origins: dict[int, _Cell] = {}  # by grid column, the cell that a vertical merge extends
    for row in iter_children(table, "tr"):
        if has_property(row, "trPr/del"):
            continue
        cells = []
        start = get_int_property(row, "trPr/gridBefore", 0)
        for element in iter_children(row, "tc"):
            borders = {
                get_tag(side)
                for side in element.iterfind("{*}tcPr/{*}tcBorders/*")
                if get_attribute(side, "val") not in ("nil", "none")
            }
            end = start + get_int_property(element, "tcPr/gridSpan", 1)
            cells.append(_Cell(read_cell(element), start, end, len(rows), borders))
            if get_property(element, "tcPr/vMerge") in ("", "continue") and start in merge_origins:
                merge_origins[start].last_row_index = len(rows)
            else:
                merge_origins[start] = cells[-1]
            start = end
        rows.append(cells)
    return rows


def _merge_converted_rows(rows: Sequence[list[_Cell]]) -> list[str]:
    """Return the text between the vertical rules of `rows`, or [] unless they look converted."""
    non_empty_cells = [cell for row in rows for cell in row if cell.text]
    right_borders = [
        {cell.end for cell in row if "right" in cell.borders} for row in rows[:-1] or rows
    ]
    vertical_rules = set.intersection(*right_borders)
    if not vertical_rules or not any(cell.end - cell.start > 3 for cell in non_empty_cells):
        return []
    columns: dict[int, list[str]] = {}
    for cell in sorted(non_empty_cells, key=lambda cell: (cell.last_row_index, cell.start)):
        column_index = sum(rule <= cell.start for rule in vertical_rules)
        separator = "" if _CONTINUATION.match(cell.text) else " "
        columns.setdefault(column_index, []).append(separator + cell.text)
    return ["".join(columns[column_index]) for column_index in sorted(columns)]
