"""The last step of every reader: find the marking, the metadata and unreadable indicators."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from threatweave.models.data.records import Block
from threatweave.models.text.indicators import find_corrupt_indicators
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.layout.blocks import BLOCK_SEPARATOR
from threatweave.serve.documents.limits import check_character_count
from threatweave.serve.documents.metadata import Metadata, find_stated_metadata, find_title_line
from threatweave.serve.documents.tlp import find_tlp

_MASKED_ADDRESS_PATTERN = re.compile(r"\[email\sprotected\]")
_MAX_INDICATOR_WARNINGS = 20
_MAX_QUOTE_CHARACTERS = 80


def build_document(
    name: str,
    text: str,
    blocks: Sequence[Block] = (),
    *,
    page_starts: Sequence[int] = (),
    omitted_texts: Iterable[str] = (),
    notes: Sequence[str] = (),
    metadata: Metadata | None = None,
) -> Document:
    """Return the document of `text`.

    Args:
        name: The file's name.
        text: The report's content.
        blocks: The blocks other than paragraphs. With none, the structure is unknown.
        page_starts: The offset of each page.
        omitted_texts: Headers, footers and other text that may hold a marking or a date.
        notes: The reader's warnings.
        metadata: What the file declares, which takes precedence over what its text states.
    """
    check_character_count(name, len(text))
    omitted_text = BLOCK_SEPARATOR.join(omitted_texts)
    titles = (text[block.start : block.end] for block in blocks if block.kind == "title")
    title = next(titles, None) if blocks else find_title_line(text)
    metadata = (metadata or Metadata()).fill_from(find_stated_metadata(text, title, omitted_text))
    return Document(
        name,
        text,
        tuple(page_starts),
        find_tlp(text, omitted_text),
        (*notes, *_iter_indicator_warnings(text)),
        tuple(blocks) or None,
        metadata.title,
        metadata.published,
        metadata.publisher,
    )


def _iter_indicator_warnings(text: str) -> Iterator[str]:
    spans = find_corrupt_indicators(text)
    for span in islice(spans, _MAX_INDICATOR_WARNINGS):
        quote = " ".join(text[span.start : span.end].split())[:_MAX_QUOTE_CHARACTERS]
        yield (
            f"Not extracted, as its word is corrupt or it may be a wrapped hash: {quote!r} "
            f"at offset {span.start}."
        )
    if remaining_count := sum(1 for _ in spans):
        yield f"Not extracted: {remaining_count} more corrupt indicator(s)."
    if masked_count := len(_MASKED_ADDRESS_PATTERN.findall(text)):
        yield f"Not read: {masked_count} email address(es) that the site has masked."
