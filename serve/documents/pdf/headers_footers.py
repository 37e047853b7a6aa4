"""Remove running headers, footers, page numbers and watermarks from PDF pages."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import median

from threatweave.models.text.line_layout import PAGE_NUMBER_PATTERN, ends_sentence, is_prose
from threatweave.serve.documents.layout.pages import find_running_lines
from threatweave.serve.documents.pdf.lines import WordRow, group_by_baseline, join_words
from threatweave.serve.documents.pdf.words import Page
from threatweave.serve.documents.tlp import TLP_MARKING

# Fractions of the page height, measured from the top and from the bottom.
_HEADER_FOOTER_FRACTION = 0.13  # may contain headers and footers
_MARGIN_FRACTION = 0.07  # rarely contains anything else


def remove_headers_footers(pages: Sequence[Page]) -> tuple[list[list[WordRow]], list[str]]:
    """Return the body rows of each page, and the texts of the removed rows."""
    page_rows = [group_by_baseline(page.words) for page in pages]
    running_lines = find_running_lines(
        [_list_candidate_lines(page, rows) for page, rows in zip(pages, page_rows, strict=True)]
    )
    bodies = []
    omitted_texts = []
    for page, rows, running in zip(pages, page_rows, running_lines, strict=True):
        body = _select_body_rows(page, rows, running, page_count=len(pages))
        bodies.append(body)
        body_row_ids = set(map(id, body))
        omitted_texts += [join_words(row) for row in rows if id(row) not in body_row_ids]
    if not any(bodies) and not any(page.image_fraction for page in pages):
        return page_rows, []  # the document has no other content
    return bodies, omitted_texts


def _list_candidate_lines(page: Page, rows: list[WordRow]) -> list[str]:
    """Return the text of the rows that are near an edge or, like watermarks, rotated."""
    return [
        join_words(row)
        for row in rows
        if _is_near_edge(row, page, _HEADER_FOOTER_FRACTION) or row[0].angle != page.angle
    ]


def _select_body_rows(
    page: Page, rows: list[WordRow], running_lines: set[str], page_count: int
) -> list[WordRow]:
    body_font_size = median([word.font_size for word in page.words] or [0])

    def is_header_or_footer(row: WordRow) -> bool:
        if not _is_near_edge(row, page, _HEADER_FOOTER_FRACTION):
            return False
        text = join_words(row)
        if TLP_MARKING.fullmatch(text):
            return True
        # Sentences and headings such as "Stage 2" may also recur.
        is_heading = row[0].font_size > 1.15 * body_font_size
        is_sentence = ends_sentence(text) and row[0].font_size >= body_font_size
        if (is_heading or is_sentence) and not _is_near_edge(row, page, _MARGIN_FRACTION):
            return False
        return text in running_lines or _is_page_number(text, page_count)

    upright_rows = [row for row in rows if row[0].angle == page.angle]
    # Each pass strips the start of the page and reverses it, so two passes restore the order.
    for _ in ("header", "footer"):
        strip_count = len(list(takewhile(is_header_or_footer, upright_rows)))
        # A header or footer is separated from the body by vertical space.
        while 0 < strip_count < len(upright_rows) and _are_in_same_paragraph(
            upright_rows[strip_count - 1], upright_rows[strip_count]
        ):
            strip_count -= 1
        upright_rows = upright_rows[strip_count:][::-1]
    rotated_rows = [row for row in rows if row[0].angle != page.angle]
    return upright_rows + [row for row in rotated_rows if join_words(row) not in running_lines]


def _is_page_number(text: str, page_count: int) -> bool:
    if not PAGE_NUMBER_PATTERN.fullmatch(text):
        return False
    return not text.isdecimal() or int(text) <= page_count


def _is_near_edge(row: WordRow, page: Page, height_fraction: float) -> bool:
    margin = height_fraction * (page.top - page.bottom)
    return not page.bottom + margin < row[0].baseline < page.top - margin


def _are_in_same_paragraph(outer_row: WordRow, inner_row: WordRow) -> bool:
    outer_text, font_size = join_words(outer_row), inner_row[0].font_size
    has_same_size = abs(outer_row[0].font_size - font_size) < 0.5
    if not has_same_size or TLP_MARKING.fullmatch(outer_text):
        return False
    # Prose may be double-spaced.
    max_spacing = 2.5 if is_prose(outer_text) and is_prose(join_words(inner_row)) else 1.5
    return abs(outer_row[0].baseline - inner_row[0].baseline) < max_spacing * font_size
