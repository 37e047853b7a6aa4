"""Extract positioned words from a PDF. This module makes all the calls to pdfium."""

import ctypes
import math
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import pypdfium2 as pdfium
from pypdfium2 import raw

from threatweave.models.common.errors import UserError
from threatweave.serve.documents.layout.blocks import format_superscript
from threatweave.serve.documents.limits import MAX_PAGES, check_character_count, check_size

# pdfium is not thread-safe, even across documents. Its objects are also closed under this lock.
_PDFIUM_LOCK = threading.Lock()
# pdfium replaces a line-final hyphen and its line break with \x02.
_TOKEN = re.compile(r"[^\s\x02]+\x02?|\x02")
_LIGATURES = dict(enumerate(["ff", "fi", "fl", "ffi", "ffl"], start=0xFB00))
_CHARACTER_REPLACEMENTS = {0x02: "-", 0xFFFE: "-"} | _LIGATURES
_UNMAPPED_CHARACTER = re.compile(r"[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_UNMAPPED_CONTROL_CHARACTER = re.compile(r"[\x00\x01\x03-\x08\x0e-\x1f]")
# A page with more paths than this may contain text that was converted to outlines.
_MAX_PATH_COUNT = 200


@dataclass(frozen=True, slots=True)
class Word:
    """A word whose coordinates are in points, rotated by `angle` so that it runs left to right."""

    text: str
    left: float
    right: float
    baseline: float  # increases toward the top of the page
    font_size: float
    angle: int  # in degrees
    draw_order: int


@dataclass(frozen=True)
class Page:
    """The words and vertical bounds of one PDF page."""

    words: list[Word] = field(default_factory=list)
    bottom: float = 0
    top: float = 0
    angle: int = 0  # the most common angle of its words
    image_fraction: float = 0  # measured only on pages with few words
    error: str | None = None  # why it is unreadable, as a phrase that follows "the page is"


def read_pages(name: str, data: bytes) -> list[Page]:
    """Return the pages of a PDF, after checking the page and character limits."""
    with _PDFIUM_LOCK:
        try:
            document = pdfium.PdfDocument(data)
        except pdfium.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise UserError(f"{name} is encrypted. Save a copy without the password.") from None
            raise UserError(f"{name} is corrupt, or is not a PDF.") from None
        with closing(document):
            check_size(name, len(document), MAX_PAGES, "pages")
            # Counting characters first is much faster than extracting words up to the limit.
            character_count = 0
            for page_index in range(len(document)):
                character_count += _count_characters(document, page_index)
                check_character_count(name, character_count)
            return [_read_page(document, page_index) for page_index in range(len(document))]


def _count_characters(document: pdfium.PdfDocument, page_index: int) -> int:
    try:
        with closing(document[page_index]) as page:
            return int(page.get_textpage().count_chars())
    except pdfium.PdfiumError:
        return 0


def _read_page(document: pdfium.PdfDocument, page_index: int) -> Page:
    try:
        with closing(document[page_index]) as page:
            textpage = page.get_textpage()
            code_points = (
                raw.FPDFText_GetUnicode(textpage.raw, index)
                for index in range(textpage.count_chars())
            )
            text = "".join(chr(min(code_point, 0x10FFFF)) for code_point in code_points)
            if 2 * len(_UNMAPPED_CHARACTER.findall(text)) > len("".join(text.split())):
                return Page(error="set in a font that does not map to text")
            words = _normalize_words(_iter_words(textpage.raw, text))
            angle = Counter(word.angle for word in words).most_common(1)[0][0] if words else 0
            left, bottom, right, top = page.get_bbox()
            corner_heights = [
                _rotate_point(x, y, angle)[1] for x in (left, right) for y in (bottom, top)
            ]
            image_fraction = _measure_image_fraction(page) if len(words) < 100 else 0
            return Page(words, min(corner_heights), max(corner_heights), angle, image_fraction)
    except pdfium.PdfiumError:
        return Page(error="corrupt")


def _measure_image_fraction(page: pdfium.PdfPage) -> float:
    """Return the fraction of the page area that images cover."""
    image_area = 0.0
    path_count = 0
    for page_object in page.get_objects():
        if page_object.type == raw.FPDF_PAGEOBJ_PATH:
            path_count += 1
        elif page_object.type == raw.FPDF_PAGEOBJ_IMAGE:
            # Objects inside a form XObject use its coordinates, so measure the outermost form.
            while page_object.container is not None:
                page_object = page_object.container
            left, bottom, right, top = page_object.get_bounds()
            image_area += (right - left) * (top - bottom)
    if path_count > _MAX_PATH_COUNT:
        return 1.0
    return float(image_area / max(math.prod(page.get_size()), 1))


def _rotate_point(x: float, y: float, angle: int) -> tuple[float, float]:
    """Return the coordinates of (`x`, `y`) on axes that are rotated by `angle` degrees."""
    if not angle:
        return x, y
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return x * cos + y * sin, y * cos - x * sin


def _iter_words(textpage: object, text: str) -> Iterator[Word]:
    """Yield the words of `text`, with `draw_order` set to the index of their first character."""
    matrix, box, x, y = raw.FS_MATRIX(), raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()

    def read_character(index: int) -> Word:
        raw.FPDFText_GetMatrix(textpage, index, matrix)
        raw.FPDFText_GetCharOrigin(textpage, index, x, y)
        raw.FPDFText_GetLooseCharBox(textpage, index, box)
        angle = round(math.degrees(math.atan2(matrix.b, matrix.a)))
        font_size = abs(raw.FPDFText_GetFontSize(textpage, index)) * math.hypot(matrix.c, matrix.d)
        left, baseline = _rotate_point(x.value, y.value, angle)
        right = max(
            _rotate_point(box.left, box.bottom, angle)[0],
            _rotate_point(box.right, box.top, angle)[0],
        )
        return Word(text[index], left, right, baseline, font_size or 1.0, angle, index)

    def split_token(start: int, end: int) -> Iterator[Word]:
        """Split a token wherever its font size or baseline changes."""
        first, last = read_character(start), read_character(end - 1)
        if not _have_same_size_and_baseline(first, last):
            last = first
            for index in range(start + 1, end):
                character = read_character(index)
                if not _have_same_size_and_baseline(first, character):
                    yield replace(first, text=text[first.draw_order : index], right=last.right)
                    first = character
                last = character
        left, right = min(first.left, last.left), max(first.right, last.right)
        yield replace(first, text=text[first.draw_order : end], left=left, right=right)

    for token in _TOKEN.finditer(text):
        yield from split_token(*token.span())


def _normalize_words(raw_words: Iterable[Word]) -> list[Word]:
    """Renumber `draw_order` consecutively, expand ligatures and remove footnote references."""
    words: list[Word] = []
    for word in raw_words:
        # pdfium may return a supplementary character as two surrogates; recombine them.
        text = word.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if any(map(str.isalnum, text)):  # dropping a letter would leave another valid word
            text = _UNMAPPED_CONTROL_CHARACTER.sub("\ufffd", text)
        word = replace(word, text=text.translate(_CHARACTER_REPLACEMENTS), draw_order=len(words))
        previous = words[-1] if words else word
        gap = word.left - previous.right
        if word.font_size < 0.2 * previous.font_size and abs(gap) < previous.font_size:
            continue  # Microsoft Word's invisible footnote anchor
        if _is_superscript(word, previous, gap):
            text = format_superscript(previous.text, word.text)
            word = replace(
                word, text=text, baseline=previous.baseline, font_size=previous.font_size
            )
        elif previous.text.isdecimal() and _is_superscript(previous, word, gap):
            # The number that starts a footnote is treated as a list marker.
            words[-1] = replace(
                previous, text="•", baseline=word.baseline, font_size=word.font_size
            )
        words.append(word)
    return words


def _is_superscript(word: Word, base: Word, gap: float) -> bool:
    rise = (word.baseline - base.baseline) / base.font_size
    is_smaller = word.font_size < 0.85 * base.font_size
    return is_smaller and 0.15 < rise < 0.7 and abs(gap) < 0.6 * base.font_size


def _have_same_size_and_baseline(first: Word, second: Word) -> bool:
    return (
        abs(first.font_size - second.font_size) < 0.1 * first.font_size
        and abs(first.baseline - second.baseline) < 0.15 * first.font_size
    )
