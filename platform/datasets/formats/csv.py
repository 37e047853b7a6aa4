"""Reader of CSV and TSV files with a column of marked sentences and a column of labels."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation
from threatweave.platform.datasets.formats.marked import MARKER_PATTERN, parse_marked_pair

# The normalized header names of each column, in order of preference.
_HEADER_NAMES = {
    "label": ("relation", "relationtype", "relationlabel", "label", "labels", "class", "type"),
    "id": ("id",),
    "document": ("document", "documentid", "doc", "docid"),
}
_DELIMITERS = "\t|;,"  # ties go to the earlier one, which is rarer in prose
_MARKERS_PER_ROW = 4


class _TableLayout(NamedTuple):
    """The structure of a table under one candidate delimiter."""

    delimiter: str
    header_line: int  # 0 if there is no header
    column_count: int
    column_indices: dict[str, int]


def read_csv(text: str, path: Path, diagnostics: Diagnostics) -> list[Record]:
    """Read one marked pair per row of `text`, detecting the delimiter and the columns."""
    if not MARKER_PATTERN.search(text):
        raise UserError(f"{path} has no sentence with entities marked as <e1>..</e1> <e2>..</e2>.")
    layouts = [layout for delimiter in _DELIMITERS if (layout := _detect_layout(text, delimiter))]
    if not layouts:
        raise UserError(
            f"{path}: cannot detect the label column. "
            "Add a header row that names it 'label' or 'relation'."
        )
    layout = max(layouts, key=lambda layout: _score_layout(text, layout))
    has_header = layout.header_line > 0
    records: list[Record] = []
    for line_number, row in _iter_rows(text, layout.delimiter):
        location = SourceLocation(diagnostics, path, line_number)
        if line_number == layout.header_line:
            continue
        may_be_preamble = not records and (not has_header or line_number < layout.header_line)
        if may_be_preamble and not any(map(MARKER_PATTERN.search, row)):
            location.add_warning("Ignored, lines above the data")
            continue
        if any(row[layout.column_count :]):
            raise location.make_error(
                f"the row has more than {layout.column_count} cells. "
                f"Quote any cell that contains {layout.delimiter!r}."
            )
        cells = {
            column: row[index]
            for column, index in layout.column_indices.items()
            if index < len(row)
        }
        record = parse_marked_pair(
            cells.get("sentence", ""),
            cells.get("label", ""),
            location,
            record_id=cells.get("id") or None,
            document=cells.get("document") or None,
        )
        records.append(record)
    labels = [relation.type for record in records for relation in record.relations]
    row_numbers = [str(index + 1) for index in range(len(labels))]
    if not has_header and len(labels) > 2 and labels == row_numbers:
        raise UserError(f"{path} has numbered sentences, but no column of labels.")
    return records


def _score_layout(text: str, layout: _TableLayout) -> tuple[bool, int]:
    """Return a sort key that prefers a header, then the most rows of the expected length."""
    rows = _iter_rows(text, layout.delimiter)
    return layout.header_line > 0, sum(len(row) == layout.column_count for _, row in rows)


def _iter_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each non-blank row."""
    lines = io.StringIO(text, newline="").readlines()
    # Scripts often write TSV without quoting, so a quote character may be part of the sentence.
    is_unquoted = delimiter == "\t" and not _is_valid_quoted_tsv(lines)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
    )
    line_number = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        # Yield the error as a row: it is then reported only if this delimiter is selected.
        yield line_number, [str(error)]


def _is_valid_quoted_tsv(lines: list[str]) -> bool:
    try:
        rows = csv.reader(lines, delimiter="\t", strict=True)
        return all(len(MARKER_PATTERN.findall("".join(row))) <= _MARKERS_PER_ROW for row in rows)
    except csv.Error:
        return False


def _detect_layout(text: str, delimiter: str) -> _TableLayout | None:
    """Infer the layout from the header and first data row. Return None if it is ambiguous."""
    header_layout = None
    named_columns: dict[str, int] = {}
    for line_number, row in _iter_rows(text, delimiter):
        marked_indices = [index for index, cell in enumerate(row) if MARKER_PATTERN.search(cell)]
        if not marked_indices:
            named_columns = _match_header_names(row)
            if "label" in named_columns and len(row) > 1 and not header_layout:
                header_layout = _TableLayout(delimiter, line_number, len(row), named_columns)
            continue
        sentence_index = marked_indices[0]
        columns = {"sentence": sentence_index}
        if header_layout:
            return header_layout._replace(column_indices=header_layout.column_indices | columns)
        other_indices = [
            index for index, cell in enumerate(row) if cell and index != sentence_index
        ]
        if len(other_indices) == 2 and other_indices[0] == 0 and row[0].isdigit():
            columns["id"] = other_indices.pop(0)
        if len(other_indices) != 1 or len(marked_indices) != 1:
            return None
        if other_indices[0] in named_columns.values():
            return None
        return _TableLayout(delimiter, 0, len(row), columns | {"label": other_indices[0]})
    return None


def _match_header_names(row: list[str]) -> dict[str, int]:
    """Return the index of each known column that `row` names."""
    cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    column_indices: dict[str, int] = {}
    for column, names in _HEADER_NAMES.items():
        for name in names:
            if name in cells:
                column_indices.setdefault(column, cells.index(name))
    return column_indices
