"""Format text blocks (headings, paragraphs, list items, table rows) alike for every reader."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from threatweave.models.data.records import Block, BlockKind

BLOCK_SEPARATOR = "\n\n"
CELL_SEPARATOR = " | "
SOFT_HYPHEN = "\u00ad"
# Word's bullets are private-use characters of the Symbol and Wingdings fonts, or the letter o.
BULLET_PATTERN = re.compile(r"[•◦▪▫●○■□‣⁃➢►✓\uf000-\uf0ff]\s*|o\s+")

# ANSI color codes, control characters, soft hyphens and byte order marks.
_NON_PRINTING = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u00ad\ufeff]")
_FOOTNOTE_REFERENCE = re.compile(r"\s*\d{1,3}(?:, ?\d{1,3})*\s*")


class TextBlock(NamedTuple):
    """The text and the kind of one block."""

    text: str
    kind: BlockKind


def clean_text(text: str) -> str:
    """Remove non-printing characters and empty lines, and collapse whitespace within lines."""
    lines = (" ".join(line.split()) for line in _NON_PRINTING.sub("", text).split("\n"))
    return "\n".join(filter(None, lines))


def format_table_row(cells: Iterable[str]) -> str:
    """Join the non-empty `cells` with `CELL_SEPARATOR`."""
    return CELL_SEPARATOR.join(filter(None, map(clean_text, cells)))


def format_superscript(preceding_text: str, superscript: str) -> str:
    """Return the inline text for `superscript`, so that its digits do not join `preceding_text`.

    A number is dropped as a footnote reference, or written `^2` if it follows a digit.
    """
    if not _FOOTNOTE_REFERENCE.fullmatch(superscript):
        return superscript
    if preceding_text[-1:].isdigit():
        return f"^{superscript}"
    return " " if superscript[-1].isspace() else ""


def join_blocks(blocks: Iterable[TextBlock]) -> tuple[str, list[Block]]:
    """Return the text of the non-empty `blocks`, and the spans of those that are not paragraphs."""
    texts: list[str] = []
    spans = []
    offset = 0
    for text, kind in blocks:
        if text:
            texts.append(text)
            if kind != "paragraph":
                spans.append(Block(offset, offset + len(text), kind))
            offset += len(text) + len(BLOCK_SEPARATOR)
    return BLOCK_SEPARATOR.join(texts), spans
