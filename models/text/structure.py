"""The structure of a report: the block, heading and list lead-in that govern each offset."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from threatweave.models.data.records import Block, BlockKind, Span
from threatweave.models.text.sentences import split_sentences

_LIST_MARKER = re.compile(r"(?:[-*•◦▪●■+]|\(?\d{1,2}[.)])\s")
_HEADING_MARKER = re.compile(r"#{1,6}\s")
_SENTENCE_END = re.compile(r"[.!?:;,][\"'”’)\]]*$")
_PLAIN_WORDS = re.compile(r"[A-Z][\w ,:&/()'’–-]{2,79}")
_MAX_HEADING_WORDS = 10
_MAX_ITEM_WORDS = 12  # of a list item that has no marker
_CONTAINED_KINDS = ("list_item", "table_row", "code")


def infer_blocks(text: str, sentences: Sequence[Span] | None = None) -> tuple[Block, ...]:
    """Return the blocks of plain `text` other than paragraphs, judged by markers and length.

    `sentences` is `split_sentences(text)`, if the caller already has it.
    """
    lines = list(_join_sentences(text, split_sentences(text) if sentences is None else sentences))
    blocks = []
    is_in_list = False
    for index, line in enumerate(lines):
        content = text[line.start : line.end]
        kind = _classify_line(content, is_in_list=is_in_list, is_last=index == len(lines) - 1)
        is_in_list = content.endswith(":") or (kind == "list_item" and not _has_marker(content))
        if kind != "paragraph":
            is_title = index == 0 and kind == "heading"
            blocks.append(Block(line.start, line.end, "title" if is_title else kind))
    return tuple(blocks)


def _join_sentences(text: str, sentences: Sequence[Span]) -> Iterator[Span]:
    """Yield each run of sentences that no line break separates."""
    start = None
    for index, sentence in enumerate(sentences):
        start = sentence.start if start is None else start
        if index == len(sentences) - 1 or "\n" in text[sentence.end : sentences[index + 1].start]:
            yield Span(start, sentence.end)
            start = None


def _has_marker(content: str) -> bool:
    return bool(_LIST_MARKER.match(content))


def _classify_line(content: str, *, is_in_list: bool, is_last: bool) -> BlockKind:
    if _HEADING_MARKER.match(content):
        return "heading"
    if _has_marker(content):
        return "list_item"
    if " | " in content or "\t" in content:
        return "table_row"
    if _SENTENCE_END.search(content[-8:]):
        return "paragraph"
    word_count = len(content.split(maxsplit=_MAX_ITEM_WORDS))
    if is_in_list and word_count <= _MAX_ITEM_WORDS:
        return "list_item"
    # A heading has content after it. A hash is one long word.
    is_heading = word_count <= _MAX_HEADING_WORDS and not is_last and len(content) < 30 * word_count
    return "heading" if is_heading and _PLAIN_WORDS.fullmatch(content) else "paragraph"


class Outline:
    """An index from character offsets to the sentences and blocks of one text."""

    def __init__(self, text: str, blocks: Sequence[Block] | None = None) -> None:
        """Index `text`. If `blocks` is None, they are inferred from the text."""
        self.sentences = split_sentences(text)
        self._blocks = infer_blocks(text, self.sentences) if blocks is None else blocks
        self._block_starts = [block.start for block in self._blocks]
        self._sentence_starts = [sentence.start for sentence in self.sentences]
        self._headings = [block for block in self._blocks if block.kind in ("title", "heading")]
        self._heading_starts = [heading.start for heading in self._headings]
        self._lead_ins = list(self._find_lead_ins(text))

    def get_sentence_index(self, offset: int) -> int:
        """Return the index of the last sentence that starts at or before `offset`, or 0."""
        return max(bisect_right(self._sentence_starts, offset) - 1, 0)

    def get_block(self, offset: int) -> Block | None:
        """Return the block that contains `offset`, or None if no block does."""
        index = bisect_right(self._block_starts, offset) - 1
        return self._blocks[index] if index >= 0 and offset < self._blocks[index].end else None

    def get_kind(self, offset: int) -> BlockKind:
        """Return the kind of the block that contains `offset`."""
        block = self.get_block(offset)
        return block.kind if block else "paragraph"

    def get_heading(self, offset: int) -> Block | None:
        """Return the last heading or title that starts at or before `offset`."""
        index = bisect_right(self._heading_starts, offset) - 1
        return self._headings[index] if index >= 0 else None

    def get_lead_in(self, offset: int) -> Span | None:
        """Return the sentence that introduces the list, table or code at `offset`, if any."""
        return self._lead_ins[self.get_sentence_index(offset)] if self.sentences else None

    def _find_lead_ins(self, text: str) -> Iterator[Span | None]:
        """Yield each sentence's lead-in: the last line of prose, if only fragments follow it."""
        lead_in = None
        for sentence in self.sentences:
            kind = self.get_kind(sentence.start)
            content = text[sentence.start : sentence.end]
            is_fragment = not _SENTENCE_END.search(content[-8:])
            if kind in ("title", "heading"):
                lead_in = None
                yield None
            elif kind in _CONTAINED_KINDS or is_fragment:
                yield lead_in
                # A table's header row, or a caption, introduces what follows it.
                if lead_in is None and kind != "list_item" and _PLAIN_WORDS.match(content):
                    lead_in = sentence
            else:
                lead_in = sentence
                yield None
