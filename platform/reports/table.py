"""A table of strings, for the terminal or the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """A titled table whose cells are already formatted."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def format_lines(self) -> list[str]:
        """Return the title, the aligned rows and the caption as lines of text."""
        lines = [self.title] if self.title else []
        lines += align_columns([self.header, *self.rows])
        if self.caption:
            lines.append(self.caption)
        return lines


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with left-aligned columns."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, column_widths, strict=True))
        lines.append("  ".join(cells).rstrip())
    return lines


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` with aligned columns."""
    print(*align_columns(rows), sep="\n")
