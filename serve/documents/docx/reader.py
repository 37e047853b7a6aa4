"""Read a DOCX file as Word displays it with all tracked changes accepted."""

import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from io import BytesIO

from lxml import etree

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import BlockKind
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.docx.conversion import undo_pdf_conversion
from threatweave.serve.documents.docx.elements import (
    Element,
    get_attribute,
    get_int_property,
    get_property,
    get_tag,
    has_property,
    iter_children,
)
from threatweave.serve.documents.docx.tables import iter_table_rows
from threatweave.serve.documents.layout.blocks import (
    BULLET_PATTERN,
    TextBlock,
    clean_text,
    format_superscript,
    join_blocks,
)
from threatweave.serve.documents.layout.headings import mark_headings
from threatweave.serve.documents.layout.pages import Block, join_pages
from threatweave.serve.documents.layout.wrapping import LineJoiner
from threatweave.serve.documents.limits import (
    MAX_PARAGRAPHS,
    MAX_TAGS,
    MAX_UNPACKED_BYTES,
    check_character_count,
    check_size,
)

_PART_NAME = re.compile(r"word/(document|footnotes|endnotes|header|footer)\d*\.xml")
# Deleted text, the source of moved text, and the compatibility copy of a text box.
_INVISIBLE_TAGS = ("{*}del", "{*}moveFrom", "{*}Fallback")
_CHARACTERS_BY_TAG = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_KINDS_BY_STYLE_PREFIX: dict[str, BlockKind] = {
    "Title": "title",
    "Heading": "heading",
    "List": "list_item",
    "Code": "code",
    "SourceCode": "code",
    "HTMLPreformatted": "code",
}
_CHUNK_BYTES = 1 << 20
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError)
_ZIP_ENCRYPTED_FLAG = 0x1


def read(name: str, data: bytes) -> Document:
    """Read the body, footnotes and endnotes of a DOCX file."""
    parts = _parse_parts(name, data)
    roots = [root for part_roots in parts.values() for root in part_roots]
    paragraph_count = sum(1 for root in roots for _ in root.iter("{*}p", "{*}tr", "{*}tbl"))
    check_size(name, paragraph_count, MAX_PARAGRAPHS, "paragraphs and table rows")
    bodies = [body for root in parts["document"] for body in iter_children(root, "body")]
    if not bodies:
        raise UserError(f"{name} is a ZIP archive, but not a Word document.")
    body = bodies[0]
    check_character_count(name, sum(len(element.text or "") for element in body.iter("{*}t")))

    pages = _split_pages(body)
    joiner = LineJoiner([block.text for page in pages for block in page])
    pages, omitted_texts = undo_pdf_conversion(pages, joiner)
    text_blocks, _ = join_pages(mark_headings(pages), joiner)
    footnotes = [note for root in parts["footnotes"] + parts["endnotes"] for note in root]
    for root in parts["header"] + parts["footer"]:
        omitted_texts.append(_extract_text(root))
        omitted_texts += [watermark.get("string", "") for watermark in root.iter("{*}textpath")]
    has_embedded_files = next(body.iter("{*}altChunk", "{*}OLEObject"), None) is not None
    text_blocks += [TextBlock(_extract_text(note), "paragraph") for note in footnotes]
    document = build_document(
        name,
        *join_blocks(text_blocks),
        omitted_texts=omitted_texts,
        notes=["Not read: files embedded in the document."] if has_embedded_files else [],
    )
    if not document.text:
        raise UserError(f"{name} has no text to read: it is blank, or scanned and needs OCR.")
    return document


def _parse_parts(name: str, data: bytes) -> defaultdict[str, list[Element]]:
    """Return the root elements of the archive's XML parts, keyed by part type."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    parts: defaultdict[str, list[Element]] = defaultdict(list)
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = archive.infolist()
            unpacked_bytes = sum(member.file_size for member in members)
            check_size(name, unpacked_bytes, MAX_UNPACKED_BYTES, "bytes unpacked")
            if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
                raise UserError(f"{name} is encrypted. Save a copy without the password.")
            _check_markup_size(name, archive)
            for member in members:
                if match := _PART_NAME.fullmatch(member.filename):
                    # Streaming decompresses no more than the size that the archive declares.
                    with archive.open(member) as stream:
                        root = etree.parse(stream, parser).getroot()
                    if root.getroottree().docinfo.doctype:
                        raise ValueError("A DOCX part must not contain a DTD.")
                    _accept_changes(root)
                    parts[match[1]].append(root)
    except (etree.LxmlError, *_ARCHIVE_ERRORS):
        raise UserError(f"{name} is corrupt, or is not a Word document.") from None
    return parts


def _check_markup_size(name: str, archive: zipfile.ZipFile) -> None:
    """Count tags and attributes before parsing, because a tree takes 150 bytes for each."""
    tag_count = attribute_count = 0
    for member in archive.infolist():
        if _PART_NAME.fullmatch(member.filename):
            with archive.open(member) as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    tag_count += chunk.count(b"<")
                    attribute_count += chunk.count(b"=")
                    check_size(
                        name, max(tag_count, attribute_count), MAX_TAGS, "tags or attributes"
                    )


def _accept_changes(root: Element) -> None:
    for element in list(root.iter(*_INVISIBLE_TAGS)):
        element.clear()  # not removed: an empty <del> marks a deleted row or paragraph mark


def _split_pages(body: Element) -> list[list[Block]]:
    pages: list[list[Block]] = [[]]
    for block in _iter_blocks(body):
        if block:
            pages[-1].append(block)
        elif pages[-1]:
            pages.append([])
    return pages


def _extract_text(container: Element) -> str:
    return "\n".join(block.text for block in _iter_blocks(container) if block)


def _iter_blocks(container: Element) -> Iterator[Block | None]:
    """Yield the paragraphs and table rows in `container`, and None for each page break."""
    pending_text = ""  # from paragraphs whose paragraph mark was deleted
    for element in iter_children(container, "p", "tbl"):
        if get_tag(element) == "tbl":
            for row in filter(None, iter_table_rows(element, _extract_text)):
                yield Block(row, font_size=0, is_item=True, kind="table_row")
            continue
        text, font_size = _read_paragraph(element)
        if has_property(element, "pPr/rPr/del"):
            pending_text += text
        else:
            text, pending_text = clean_text(pending_text + text), ""
            if bullet := BULLET_PATTERN.match(text):
                text = text[bullet.end() :]
            if text:
                kind = "list_item" if bullet else _get_kind(element)
                yield Block(text, font_size, is_item=kind != "paragraph", kind=kind)
        for text_box in element.iter("{*}txbxContent"):
            if _get_enclosing_paragraph(text_box) is element:
                yield from filter(None, _iter_blocks(text_box))
        has_page_break = any(get_attribute(br, "type") == "page" for br in element.iter("{*}br"))
        if has_page_break or has_property(element, "pPr/sectPr"):
            yield None
    if pending_text.strip():
        yield Block(clean_text(pending_text), font_size=0)


def _get_kind(paragraph: Element) -> BlockKind:
    style = get_property(paragraph, "pPr/pStyle") or ""
    for prefix, kind in _KINDS_BY_STYLE_PREFIX.items():
        if style.startswith(prefix):
            return kind
    return "list_item" if has_property(paragraph, "pPr/numPr") else "paragraph"


def _get_enclosing_paragraph(element: Element) -> Element | None:
    return next(element.iterancestors("{*}p"), None)


def _read_paragraph(paragraph: Element) -> tuple[str, int]:
    """Return the paragraph's text and dominant font size, which is 0 if its style sets it."""
    texts: list[str] = []
    characters_by_size: Counter[int] = Counter()
    previous_size = 0
    for run in paragraph.iter("{*}r"):
        if len(run) == 0 or _get_enclosing_paragraph(run) is not paragraph:
            continue  # it is empty, or belongs to a text box
        if get_property(run, "rPr/vanish") in ("", "1", "true", "on"):
            continue
        text = "".join(map(_get_run_child_text, run))
        font_size = get_int_property(run, "rPr/sz", 0)
        # A PDF converter may only shrink a footnote reference, without marking it superscript.
        is_shrunk = 0 < font_size < 0.7 * previous_size
        if texts and (is_shrunk or get_property(run, "rPr/vertAlign") == "superscript"):
            text = format_superscript(texts[-1], text)
        if text:
            texts.append(text)
            characters_by_size[font_size] += len(text)
            previous_size = font_size
    return "".join(texts), max(characters_by_size, key=characters_by_size.__getitem__, default=0)


def _get_run_child_text(child: Element) -> str:
    tag = get_tag(child)
    return (child.text or "") if tag == "t" else _CHARACTERS_BY_TAG.get(tag, "")
