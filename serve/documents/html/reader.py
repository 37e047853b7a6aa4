"""Extract the main content of an HTML page, without the site's boilerplate."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

from lxml import etree

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import decode_utf8
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.html.blocks import iter_blocks
from threatweave.serve.documents.html.boilerplate import remove_boilerplate
from threatweave.serve.documents.html.head import read_metadata
from threatweave.serve.documents.layout.blocks import (
    TextBlock,
    join_blocks,
)
from threatweave.serve.documents.limits import MAX_TAGS, check_character_count, check_size
from threatweave.serve.documents.metadata import Metadata

_CHARSET_DECLARATION = re.compile(
    rb"""(?i)<(?:meta\s[^<>]{0,200}?charset|\?xml\s[^<>]{0,50}?encoding)\s*=\s*["']?([\w-]+)"""
)
_CHARSET_SEARCH_BYTES = 65_536
# lxml drops the content after these end tags, whereas browsers display it.
_DOCUMENT_END_TAG = re.compile(r"(?i)</(?:body|html)\s*>")
_INVISIBLE_TAGS = ("script", "style", "template", "iframe", "noscript")


class ParsedPage(NamedTuple):
    """The content of an HTML page."""

    blocks: list[TextBlock]
    omitted_texts: list[str]  # boilerplate and hidden text
    metadata: Metadata


def read(name: str, data: bytes) -> Document:
    """Read an HTML file in the charset that it declares."""
    page = parse_html(name, _decode_html(name, data))
    document = build_document(
        name, *join_blocks(page.blocks), omitted_texts=page.omitted_texts, metadata=page.metadata
    )
    if not document.text:
        raise UserError(f"{name} has no text. If JavaScript renders the page, print it to PDF.")
    return document


def parse_html(name: str, markup: str) -> ParsedPage:
    """Return the main content of `markup`."""
    check_size(name, markup.count("<"), MAX_TAGS, "tags")
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, no_network=True, huge_tree=True
    )
    source = _DOCUMENT_END_TAG.sub("", markup).encode(errors="replace")
    root = etree.fromstring(source or b" ", parser)
    if fatal_errors := parser.error_log.filter_from_fatals():
        cause = fatal_errors[0].message.partition(",")[0].strip()
        raise UserError(f"{name} is malformed HTML: {cause}.")
    if root is None:
        return ParsedPage([], [], Metadata())
    metadata = read_metadata(root)
    etree.strip_elements(root, *_INVISIBLE_TAGS, with_tail=False)
    omitted_texts = remove_boilerplate(root)
    _decode_protected_addresses(root)
    check_character_count(name, sum(len(text.strip()) for text in root.itertext()))
    blocks = [block for block in iter_blocks(root) if block.text]
    heading_indices = [i for i, block in enumerate(blocks) if block.kind in ("title", "heading")]
    for index in heading_indices[1:]:
        blocks[index] = TextBlock(blocks[index].text, "heading")
    # A declared title often ends with the site's name, and an <h1> may be only that name.
    title = next((block.text for block in blocks if block.kind == "title"), "")
    if 2 * len(title) > len(metadata.title or ""):
        metadata = Metadata.parse(title, None, None).fill_from(metadata)
    time = root.find(".//article//time[@datetime]")
    dated = Metadata.parse(None, None if time is None else time.get("datetime"), None)
    return ParsedPage(blocks, omitted_texts, metadata.fill_from(dated))


def _decode_protected_addresses(root: etree._Element) -> None:
    """Restore the email addresses that Cloudflare's script would, from their XOR encoding."""
    for element in root.iterfind(".//*[@data-cfemail]"):
        with suppress(ValueError):  # the placeholder remains, which `build_document` reports
            key, *encoded = bytes.fromhex(element.get("data-cfemail", ""))
            element.text = bytes(byte ^ key for byte in encoded).decode()


def _decode_html(name: str, data: bytes) -> str:
    declaration = _CHARSET_DECLARATION.search(data, 0, _CHARSET_SEARCH_BYTES)
    if not declaration or data.startswith(codecs.BOM_UTF8):
        return decode_utf8(name, data)
    label = declaration[1].decode()
    try:
        charset = codecs.lookup(label).name
        if charset.startswith("utf"):  # the declaration matched as ASCII, so it is not UTF-16
            return decode_utf8(name, data)
        # As in browsers, these two labels mean Windows-1252.
        return data.decode("cp1252" if charset in ("ascii", "iso8859-1") else charset)
    except LookupError, UnicodeError:
        raise UserError(f"{name} cannot be decoded with its declared charset, {label}.") from None
