"""Tests for the PDF reader."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.document_files import (
    FULL_PAGE_IMAGE,
    MD5_HASHES,
    PARAGRAPH,
    SHA256_HASH,
    draw_lines,
    draw_text,
    get_sentences,
    make_docx,
    make_pdf,
    make_run,
    read_blocks,
)
from threatweave.serve.documents import make_text_document, read_document


def test_sentence_continues_across_footnote_footer_and_header():
    def draw_page(page_number, content):
        return (
            draw_text("Harbour CERT weekly", 740)
            + draw_text(f"Report 7 | {page_number}", 40)
            + content
        )

    lines = textwrap.wrap(PARAGRAPH, 40)
    first = draw_lines(lines[:2], 160) + draw_text("Seen by two vendors.", 110, font_size=7)
    document = read_document(
        "a.pdf", make_pdf(draw_page(1, first), draw_page(2, draw_lines(lines[2:])))
    )
    assert document.text == f"Seen by two vendors.\n\n{PARAGRAPH}"
    pages = [
        document.page_at(document.text.index(term)) for term in ("vendors", "Norway", "Quillback")
    ]
    assert pages == [1, 1, 2]


@given(st.integers(30, 75), st.integers(2, 9), st.sampled_from([12, 15, 22]))
def test_text_is_invariant_to_wrapping_and_pagination(width, lines_per_page, line_height):
    text = " ".join(PARAGRAPH.replace("firms", f"firms{index}") for index in range(3))
    lines = textwrap.wrap(text, width)
    pages = [
        lines[start : start + lines_per_page] for start in range(0, len(lines), lines_per_page)
    ]
    content_streams = (
        draw_lines(page, line_height=line_height) + draw_text(str(index), 40, 300)
        for index, page in enumerate(pages, 1)
    )
    document = read_document("a.pdf", make_pdf(*content_streams))
    assert get_sentences(document) == get_sentences(make_text_document("a", text))
    for start, page in zip(document.page_starts, pages, strict=True):
        assert document.text.startswith(page[0], start)


@pytest.mark.parametrize("line", ["203.0.113.{}", "APT28 used X-Agent.", "Victim {} paid."])
def test_body_text_near_the_page_edge_is_kept(line):
    pages = [
        draw_text(line.format(index), 720) + draw_text("It spread.", 600) for index in (1, 2, 3)
    ]
    assert read_blocks("a.pdf", make_pdf(*pages))[::2] == [
        line.format(index) for index in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("line", "next_line", "expected"),
    [
        ("creden-", "tials", "credentials"),
        ("Quill-", "Back", "QuillBack"),
        ("X-", "Agent", "X-Agent"),
        ("third-", "party", "third-party"),
        ("CVE-2031-", "10442", "CVE-2031-10442"),
        ("bad-", "host.example", "bad-host.example"),
        ("update.bad[.]", "example", "update.bad[.]example"),
        ("https://bad.example/a/", "gate.php", "https://bad.example/a/gate.php"),
        ("https://bad.example/a/", "hourly", "https://bad.example/a/ hourly"),
        (SHA256_HASH[:30], SHA256_HASH[30:], SHA256_HASH),
    ],
)
def test_tokens_split_by_line_wrap_are_rejoined(line, next_line, expected):
    page = draw_lines([f"QuillBack is seen here with the {line}", f"{next_line} too."])
    assert read_blocks("a.pdf", make_pdf(page)) == [
        f"QuillBack is seen here with the {expected} too."
    ]


@pytest.mark.parametrize("draw_by_cell", [True, False])
@pytest.mark.parametrize("width", [20, 24, 32])
def test_indicators_wrapped_in_table_cells_are_rejoined(width, draw_by_cell):
    cells = ["a.exe", SHA256_HASH, "hxxps://cdn.bad[.]example/assets/update/check.php?id=77"]
    fragments = [
        (start // width, column, cell[start : start + width])
        for column, cell in enumerate(cells)
        for start in range(0, len(cell), width)
    ]
    page = draw_text("File", 680, 20) + draw_text("SHA-256", 680, 80) + draw_text("URL", 680, 300)
    for row, column, text in fragments if draw_by_cell else sorted(fragments):
        page += draw_text(text, 650 - 12 * row, (20, 80, 300)[column])
    assert read_blocks("a.pdf", make_pdf(page)) == ["File | SHA-256 | URL", " | ".join(cells)]


def test_indicators_on_consecutive_lines_stay_separate():
    indicators = [
        *MD5_HASHES,
        "hxxp://bad[.]example/a/b/c/gate.php",
        "other[.]example",
        "203.0.113.7",
    ]
    assert (
        read_blocks(
            "a.pdf", make_pdf(draw_text("No SHA-256 is known.", 680) + draw_lines(indicators))
        )[1:]
        == indicators
    )


def test_columns_are_read_in_order():
    lines = textwrap.wrap(PARAGRAPH, 30)
    assert read_blocks("a.pdf", make_pdf(draw_lines(lines[:3]) + draw_lines(lines[3:], x=320))) == [
        PARAGRAPH
    ]


def test_rotated_page_is_read():
    page = "0 1 -1 0 792 0 cm " + draw_lines(textwrap.wrap(PARAGRAPH, 60), 600)
    assert read_blocks("a.pdf", make_pdf(page)) == [PARAGRAPH]


def test_footnote_references_are_not_appended_to_names():
    superscript = '<vertAlign w:val="superscript"/>'
    files = {
        "a.pdf": make_pdf(
            draw_text("Quillback", 600)
            + draw_text("2", 604, 126, 6)
            + draw_text("spread.", 600, 135)
        ),
        "a.html": "Quillback<sup>2</sup> spread.",
        "a.docx": make_docx(
            f"<p>{make_run('Quillback')}{make_run('2', superscript)}{make_run(' spread.')}</p>"
        ),
    }
    assert [read_blocks(*file) for file in files.items()] == [["Quillback spread."]] * 3
    assert read_blocks("a.html", "CVE-2031-1044<sup>2</sup>") == ["CVE-2031-1044^2"]


def test_scanned_pages_are_listed_in_notes():
    document = read_document(
        "a.pdf", make_pdf(FULL_PAGE_IMAGE, draw_text("It spread.", 600), "", FULL_PAGE_IMAGE)
    )
    assert document.notes == (
        "Not read, as it is scanned or a picture, and needs OCR: pages 1, 4.",
    )
    assert (document.text, document.page_at(0)) == ("It spread.", 2)


def test_reading_is_thread_safe():
    texts = [f"Sample {index} spread." for index in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(
            lambda text: read_blocks("a.pdf", make_pdf(draw_text(text, 600)))[0], texts
        )
    assert list(results) == texts
