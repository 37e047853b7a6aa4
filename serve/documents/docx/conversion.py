"""Restore the structure of a DOCX file that was converted from PDF."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile

from threatweave.serve.documents.layout.pages import (
    Block,
    append_or_merge_block,
    find_running_lines,
)
from threatweave.serve.documents.layout.wrapping import LineJoiner

_PAGE_NUMBER = re.compile(r"(?i)\bpage \d|^\d+$")
_EDGE_BLOCK_COUNT = 5  # blocks at each end of a page that may be its header or footer


def undo_pdf_conversion(
    pages: list[list[Block]], joiner: LineJoiner
) -> tuple[list[list[Block]], list[str]]:
    """Remove inline headers and footers, rejoin split paragraphs and flag footnotes.

    Returns the new pages and the removed texts. `pages` is returned unchanged unless at least
    half of them have a page number in the body.
    """
    edge_lines = [
        [block.text for block in page[:_EDGE_BLOCK_COUNT] + page[-_EDGE_BLOCK_COUNT:]]
        for page in pages
    ]
    running_lines = find_running_lines(edge_lines)
    numbered_page_count = sum(any(map(_PAGE_NUMBER.search, lines)) for lines in running_lines)
    if 2 * numbered_page_count < len(pages):
        return pages, []
    bodies = []
    omitted_texts = []
    for page, lines in zip(pages, running_lines, strict=True):
        # Each pass strips the start of the page and reverses it, so two passes restore the order.
        for _ in ("header", "footer"):
            removed_texts = list(takewhile(lines.__contains__, (block.text for block in page)))
            omitted_texts += removed_texts
            page = page[len(removed_texts) :][::-1]
        body: list[Block] = []
        for block in page:
            append_or_merge_block(body, block, joiner)
        bodies.append(body)
    _flag_footnotes(bodies)
    return bodies, omitted_texts


def _flag_footnotes(pages: list[list[Block]]) -> None:
    """Set `is_footnote` on each page's trailing blocks that are smaller than the body font."""
    size_counts = Counter(
        block.font_size for page in pages for block in page if len(block.text) > 200
    )
    body_font_size = max(size_counts, key=size_counts.__getitem__, default=0)
    for page in pages:
        for index in reversed(range(len(page))):
            if not 0 < page[index].font_size < 0.95 * body_font_size:
                break
            page[index] = replace(page[index], is_footnote=True)
