"""Read the text layer of a PDF."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from threatweave.models.common.errors import UserError
from threatweave.models.text.line_layout import is_prose, sentence_continues
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.layout.blocks import join_blocks
from threatweave.serve.documents.layout.headings import mark_headings
from threatweave.serve.documents.layout.pages import join_pages
from threatweave.serve.documents.layout.wrapping import LineJoiner
from threatweave.serve.documents.pdf.blocks import Typography, find_blocks
from threatweave.serve.documents.pdf.columns import order_columns
from threatweave.serve.documents.pdf.headers_footers import remove_headers_footers
from threatweave.serve.documents.pdf.lines import Line, find_lines
from threatweave.serve.documents.pdf.words import Page, read_pages

_DEFAULT_LINE_SPACING = 1.2
_SCANNED_PAGE_ERROR = "scanned or a picture, and needs OCR"


def read(name: str, data: bytes) -> Document:
    """Read a PDF, listing any unreadable pages in the document's `notes`."""
    pages = read_pages(name, data)
    bodies, omitted_texts = remove_headers_footers(pages)
    page_lines = [order_columns(find_lines(body)) for body in bodies]
    typography = _estimate_typography([line for lines in page_lines for line in lines])
    page_blocks = [find_blocks(lines, typography) for lines in page_lines]
    text_blocks, page_starts = join_pages(mark_headings(page_blocks), typography.joiner)
    text, blocks = join_blocks(text_blocks)

    pages_by_error = defaultdict(list)
    for page_number, (page, lines) in enumerate(zip(pages, page_lines, strict=True), start=1):
        if page.error or _is_scanned(page, lines):
            pages_by_error[page.error or _SCANNED_PAGE_ERROR].append(page_number)
    unreadable_page_count = sum(map(len, pages_by_error.values()))
    if not text or unreadable_page_count == len(pages):
        causes = " or ".join(pages_by_error) or "blank"
        raise UserError(f"{name} has no text to read: every page is {causes}.")
    notes = [
        f"Not read, as it is {error}: {_format_page_numbers(page_numbers)}."
        for error, page_numbers in pages_by_error.items()
    ]
    if b"%%EOF" not in data.rstrip(b"\0")[-2048:]:
        notes.append("The file is truncated, so text may be missing.")
    return build_document(
        name, text, blocks, page_starts=page_starts, omitted_texts=omitted_texts, notes=notes
    )


def _is_scanned(page: Page, lines: Sequence[Line]) -> bool:
    # A scanner may stamp a few words on a full-page image.
    is_stamped = page.image_fraction > 0.7 and sum(len(line.text) for line in lines) < 40
    return is_stamped or (page.image_fraction > 0.1 and not lines)


def _format_page_numbers(page_numbers: Sequence[int]) -> str:
    noun = "pages" if len(page_numbers) > 1 else "page"
    return f"{noun} {', '.join(map(str, page_numbers))}"


def _estimate_typography(lines: Sequence[Line]) -> Typography:
    size_weights: Counter[float] = Counter()
    for line in lines:
        # Prose has more weight, so that long tables and listings do not set the body font size.
        size_weights[round(line.font_size, 1)] += len(line.text) * (
            10 if is_prose(line.text) else 1
        )
    line_spacings = []
    for above, line in pairwise(lines):
        if is_prose(above.text) and sentence_continues(above.text, line.text):
            line_spacing = (above.baseline - line.baseline) / line.font_size
            if 0.8 < line_spacing < 3:
                line_spacings.append(line_spacing)
    return Typography(
        font_size=max(size_weights, key=size_weights.__getitem__, default=0),
        line_spacing=median_low(line_spacings or [_DEFAULT_LINE_SPACING]),
        joiner=LineJoiner([line.text for line in lines]),
    )
