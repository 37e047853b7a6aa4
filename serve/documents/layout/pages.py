"""Detect running headers and footers, and join paragraphs across page breaks."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from threatweave.models.data.records import BlockKind
from threatweave.models.text.line_layout import ends_sentence, is_prose, sentence_continues
from threatweave.serve.documents.layout.blocks import BLOCK_SEPARATOR, CELL_SEPARATOR, TextBlock
from threatweave.serve.documents.layout.wrapping import LineJoiner

# A number that is not part of an address or an identifier.
_STANDALONE_NUMBER = re.compile(r"(?<![^\s|\[(/])\d{1,4}(?![^\s|\])/])")
_MAX_NUMBERED_LINE_LENGTH = 300


@dataclass(frozen=True)
class Block:
    """A heading, paragraph, list item or table row."""

    text: str
    font_size: float
    is_item: bool = False  # a list item or heading, which never continues the previous block
    free_characters: float = math.inf  # about how many more characters fit on its last line
    is_footnote: bool = False  # includes other small print at the edge of the page
    kind: BlockKind = "paragraph"


def find_running_lines(edge_lines: Sequence[Sequence[str]]) -> list[set[str]]:
    """Return each page's running headers and footers, given the lines near its edges.

    A line is running if it recurs on other pages, verbatim or with a number that counts pages.
    """
    pages = [
        {line: _make_line_keys(line, page_index) for line in lines}
        for page_index, lines in enumerate(edge_lines)
    ]
    page_counts: Counter[str] = Counter()
    for keys_by_line in pages:
        page_counts.update(set().union(*keys_by_line.values()))
    # Headers may differ between odd and even pages, and between chapters.
    min_verbatim_count = max(2, min(len(pages) // 3, 5))
    running_keys = {
        key
        for key, page_count in page_counts.items()
        if page_count >= (2 if "\0" in key else min_verbatim_count)
    }
    return [
        {line for line, keys in keys_by_line.items() if keys & running_keys}
        for keys_by_line in pages
    ]


def _make_line_keys(line: str, page_index: int) -> set[str]:
    """Return `line` and variants with one number made relative to `page_index`, without spaces.

    NUL characters delimit the relative number.
    """
    variants = [line]
    if len(line) < _MAX_NUMBERED_LINE_LENGTH:
        for number in _STANDALONE_NUMBER.finditer(line):
            page_offset = int(number[0]) - page_index
            variants.append(f"{line[: number.start()]}\0{page_offset}\0{line[number.end() :]}")
    return {"".join(variant.split()) for variant in variants}


def _paragraph_continues(block: Block, next_block: Block) -> bool:
    """Return whether the two blocks are one paragraph split by a page or column break."""
    if next_block.is_item or CELL_SEPARATOR in next_block.text or ends_sentence(block.text):
        return False
    font_size_differs = abs(block.font_size - next_block.font_size) > 0.1 * block.font_size
    if font_size_differs or not is_prose(block.text):
        return False
    next_is_body_text = is_prose(next_block.text) or ends_sentence(next_block.text)
    next_word = next_block.text.split(maxsplit=1)[0]
    is_line_full = block.free_characters < len(next_word) + 4
    return sentence_continues(block.text, next_block.text) or (is_line_full and next_is_body_text)


def append_or_merge_block(blocks: list[Block], block: Block, joiner: LineJoiner) -> None:
    """Merge `block` into the last of `blocks` if it continues that paragraph, else append it."""
    last = blocks[-1] if blocks else None
    if last and last.is_footnote == block.is_footnote and _paragraph_continues(last, block):
        prefix = joiner.get_joinable_prefix(last.text, block.text) or f"{last.text} "
        blocks[-1] = replace(block, text=prefix + block.text, is_item=last.is_item, kind=last.kind)
    else:
        blocks.append(block)


def join_pages(
    pages: Sequence[Sequence[Block]], joiner: LineJoiner
) -> tuple[list[TextBlock], list[int]]:
    """Return the blocks of `pages`, and the offset at which each page starts in their text."""
    bodies = [[block for block in page if not block.is_footnote] for page in pages]
    text_blocks: list[TextBlock] = []
    page_starts = []
    text_length = 0
    continues_previous = False
    for page, body, next_body in zip(pages, bodies, [*bodies[1:], []], strict=False):
        continues_on_next = bool(body and next_body) and _paragraph_continues(
            body[-1], next_body[0]
        )
        # Footnotes precede a paragraph that continues on the next page, so they keep their page,
        # unless that paragraph also began on the previous page.
        footnote_index = len(body)
        if continues_on_next and not (continues_previous and len(body) == 1):
            footnote_index -= 1
        footnotes = [block for block in page if block.is_footnote]
        blocks = [*body[:footnote_index], *footnotes, *body[footnote_index:]]
        page_start = text_length
        for index, block in enumerate(blocks):
            if index == 0 and continues_previous:
                previous_text, kind = text_blocks.pop()
                prefix = joiner.get_joinable_prefix(previous_text, block.text)
                prefix = prefix or f"{previous_text} "
                text_length += len(prefix) - len(previous_text)
                text_blocks.append(TextBlock(prefix + block.text, kind))
            else:
                text_length += len(BLOCK_SEPARATOR) if text_blocks else 0
                text_blocks.append(TextBlock(block.text, block.kind))
            page_start = text_length if index == 0 else page_start
            text_length += len(block.text)
        page_starts.append(page_start)
        continues_previous = continues_on_next and blocks[-1] is body[-1]
    return text_blocks, page_starts
