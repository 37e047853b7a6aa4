"""Recognize the title and headings of a paginated report by their size and form."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from threatweave.models.text.line_layout import is_prose
from threatweave.serve.documents.layout.pages import Block
from threatweave.serve.documents.tlp import TLP_MARKING

_MIN_SIZE_RATIO = 1.12  # of a heading's font size to the body's
_MIN_TITLE_WORDS = 4
_MAX_HEADING_CHARACTERS = 200
# A heading in the body's font size, whose weight is not known.
_SHORT_PHRASE_PATTERN = re.compile(r"[A-Z][\w&/()'’-]{2,24}(?::? [\w&/()'’–-]{1,24}){0,7}")


def mark_headings(pages: Sequence[Sequence[Block]]) -> list[list[Block]]:
    """Return `pages` with the kind of each paragraph that is a heading or the title changed."""
    size_weights: Counter[int] = Counter()
    for block in (block for page in pages for block in page if block.kind == "paragraph"):
        size_weights[round(block.font_size)] += len(block.text)
    body_size = max(size_weights, key=size_weights.__getitem__, default=0)
    marked_pages = [
        [
            replace(block, kind="heading") if _is_heading(block, body_size) else block
            for block in page
        ]
        for page in pages
    ]
    first_page = marked_pages[0] if marked_pages else []
    heading_indices = [index for index, block in enumerate(first_page) if block.kind == "heading"]
    if heading_indices and all(block.kind != "title" for block in first_page):
        index = max(heading_indices, key=lambda index: _rank_title(first_page[index], body_size))
        if index == 0 or _is_enlarged(first_page[index], body_size):
            first_page[index] = replace(first_page[index], kind="title")
    return marked_pages


def _rank_title(block: Block, body_size: float) -> tuple[bool, float]:
    """Prefer the largest heading, unless it is as short as a series' masthead."""
    is_long = len(block.text.split()) >= _MIN_TITLE_WORDS
    return is_long and _is_enlarged(block, body_size), block.font_size


def _is_enlarged(block: Block, body_size: float) -> bool:
    return 0 < _MIN_SIZE_RATIO * body_size <= block.font_size


def _is_heading(block: Block, body_size: float) -> bool:
    text = block.text
    if block.is_footnote or len(text) > _MAX_HEADING_CHARACTERS or TLP_MARKING.fullmatch(text):
        return False
    if _is_enlarged(block, body_size):  # a numbered heading was read as a list item
        return block.kind in ("paragraph", "list_item") and not text.endswith(".")
    is_phrase = _SHORT_PHRASE_PATTERN.fullmatch(text) and not is_prose(text)
    return block.kind == "paragraph" and bool(is_phrase)
