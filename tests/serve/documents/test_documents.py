"""Tests that apply to every report format: text, TLP marking, errors and limits."""

import subprocess
import sys
import textwrap
from io import BytesIO
from itertools import combinations

import docx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.document_files import (
    FULL_PAGE_IMAGE,
    MD5_HASHES,
    PARAGRAPH,
    draw_lines,
    draw_text,
    get_sentences,
    make_docx,
    make_paragraph,
    make_pdf,
    make_zip,
    read_blocks,
)
from threatweave.models.common.errors import UserError
from threatweave.serve import documents
from threatweave.serve.documents import TooLarge, make_text_document, read_document


def make_sample_files():
    """Return the same report as DOCX, PDF, HTML and Markdown, keyed by file name."""
    docx_buffer, docx_document = BytesIO(), docx.Document()
    docx_document.add_heading("Initial access")
    docx_document.add_paragraph(PARAGRAPH)
    for item in ("Quillback", "PsExec"):
        docx_document.add_paragraph(item, style="List Bullet")
    cells = docx_document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "a.exe", MD5_HASHES[0]
    docx_document.save(docx_buffer)
    page = draw_text("Initial access", 670, font_size=14) + draw_lines(textwrap.wrap(PARAGRAPH, 60))
    page += (
        draw_lines(["• Quillback", "• PsExec"], 590)
        + draw_text("a.exe", 550)
        + draw_text(MD5_HASHES[0], 550, 200)
    )
    markup = f"<h2>Initial access</h2><p>{textwrap.fill(PARAGRAPH)}<ul><li>Quillback<li>PsExec</ul>"
    markdown = f"# Initial access\n{textwrap.fill(PARAGRAPH)}\n- Quillback\n- **PsExec**\n\n"
    return {
        "a.DOCX": docx_buffer.getvalue(),
        "a.pdf": make_pdf(page),
        "a.htm": f"{markup}<table><tr><td>a.exe<td>{MD5_HASHES[0]}</table>".encode(),
        "a.md": f"{markdown}| a.exe | {MD5_HASHES[0]} |\n|-|-|".encode(),
    }


SAMPLE_FILES = make_sample_files()


@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_all_formats_produce_the_same_text(name):
    expected = ["Initial access", PARAGRAPH, "Quillback", "PsExec", f"a.exe | {MD5_HASHES[0]}"]
    assert read_blocks(name, SAMPLE_FILES[name]) == expected


@given(st.text().filter(lambda text: "\0" not in text))
def test_plain_text_is_unmodified(text):
    text = f"A\r\n{text}"
    document = read_document("notes", text.encode())
    assert (document.text, document.page_at(0)) == (text, None)


@pytest.mark.parametrize("name", SAMPLE_FILES)
@settings(max_examples=60)
@given(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=8))
def test_corrupt_file_is_read_or_rejected_with_its_name(
    name, relative_offset, deleted_count, noise
):
    data = SAMPLE_FILES[name]
    offset = int(relative_offset * len(data))
    try:
        document = read_document(name, data[:offset] + noise + data[offset + deleted_count :])
    except UserError as error:
        assert str(error).startswith(name)
    else:
        assert document.text == document.text.strip()


def test_parsers_are_imported_lazily():
    code = "import sys, threatweave.serve.documents; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lxml", "pypdfium2", "markdown_it", "nupunkt", "torch"}.intersection(loaded_modules)


LEGEND = (
    "TLP:RED - Not for disclosure, restricted to participants.\n"
    "TLP:AMBER - Limited disclosure, within the organisation.\n"
    "TLP:GREEN - May be shared with the community.\n"
)


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("The red team used TLP reduction.", None),
        ("tlp: green", "GREEN"),
        ("[TLP:AMBER + STRICT] Weekly notes", "AMBER+STRICT"),
        ("TLP:WHITE\nThe appendix is TLP:AMBER.", "AMBER"),
        ("TLP:CLEAR\nSources may use TLP:RED when harm is likely.", "CLEAR"),
        ("TLP:CLEAR\nTLP:RED means that nobody else may be told.", "CLEAR"),
        ("TLP:CLEAR\nThe levels are TLP:RED, TLP:AMBER, TLP:GREEN and TLP:CLEAR.", "CLEAR"),
        ("The levels are TLP:GREEN, TLP:AMBER and TLP:RED.\nTLP:CLEAR", "CLEAR"),
        (f"TLP:CLEAR\n{LEGEND}", "CLEAR"),
        (f"{LEGEND}TLP:AMBER", "AMBER"),
        (f"This report is marked TLP:RED and must not be shared.\n{LEGEND}TLP:CLEAR", "RED"),
        (f"TLP:RED - do not share\nSummary\n{LEGEND}TLP:CLEAR", "RED"),
        ("TLP:GREEN It began in May.\nTLP:RED Acme was hit.\nTLP:AMBER It ended.", "RED"),
        ("Sources may use TLP:AMBER when harm is possible.", "AMBER"),
        ("TLP:RED information must not be shared.\nSee the advisory (TLP:WHITE).", "RED"),
        ("TLP:RED information must not be shared.\nTLP:WHITE", "RED"),
        ("TLP:RED means that nobody else may be told.\n(TLP:WHITE)", "RED"),
        ("Sources may use TLP:RED when harm is likely.\n[1] Advisory, TLP:CLEAR", "RED"),
        ("TLP:GREEN\nHandle the appendix at no less than TLP:AMBER.", "AMBER"),
        ("TLP:CLEAR\nIt contains TLP:RED, TLP:AMBER and TLP:GREEN findings.", "RED"),
        ("TLP:CLEAR\nTLP:RED A share.\nTLP:AMBER Limited use.\nTLP:GREEN Recipients.", "RED"),
        (f"{LEGEND}See the advisory (TLP:WHITE).", "RED"),
        (f"This document is marked TLP:WHITE.\n{LEGEND}", "WHITE"),
    ],
)
def test_tlp_level_is_detected(text, level):
    assert make_text_document("pasted", text).tlp == level


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.html", b"<header><b>TLP:</b>AMBER</header><p>It spread."),
        ("a.html", b"<img src=tlp.png alt='TLP:AMBER'><p>It spread."),
        ("a.docx", make_docx(make_paragraph("It spread."), footer2=make_paragraph("TLP:AMBER"))),
        ("a.pdf", make_pdf(draw_text("TLP:AMBER", 760) + draw_text("It spread.", 600))),
    ],
    ids=["banner", "image", "footer", "header"],
)
def test_tlp_marking_is_detected_in_omitted_text(name, data):
    document = read_document(name, data)
    assert (document.text, document.tlp) == ("It spread.", "AMBER")


OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
ENCRYPTION_TRAILER = (
    f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
)
INVALID_FILES = [
    (
        "a.pdf",
        make_pdf(FULL_PAGE_IMAGE, FULL_PAGE_IMAGE + draw_text("Scanned by Acme", 300)),
        "scanned",
    ),
    ("a.pdf", make_pdf(""), "blank"),
    ("a.pdf", make_pdf(draw_text("Secret", 600), trailer=ENCRYPTION_TRAILER), "encrypted"),
    ("a.pdf", SAMPLE_FILES["a.pdf"][:200], "corrupt"),
    ("a.pdf", b"", "corrupt"),
    ("a.docx", OLE_SIGNATURE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    ("a.docx", SAMPLE_FILES["a.DOCX"][:5000], "corrupt"),
    ("a.docx", make_docx("<p>"), "corrupt"),
    ("a.docx", make_zip({"word/document.xml": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}), "corrupt"),
    ("a.docx", make_zip({"xl/workbook.xml": "<a/>"}), "not a Word document"),
    ("a.docx", make_docx("<p/>"), "scanned"),
    ("a.doc", OLE_SIGNATURE, "legacy Office file"),
    ("a.txt", SAMPLE_FILES["a.pdf"], "is a PDF"),
    ("a", SAMPLE_FILES["a.DOCX"], "ZIP"),
    ("a.md", b">" * 40 + b" a", "nested"),
    ("a.png", b"\x89PNG", "OCR"),
    ("a.html", b"<script>fill()</script>", "no text"),
    ("a.html", b"<meta charset=moth>a", "charset"),
    ("a.html", b"<p>Caf\xe9", "not UTF-8"),
    ("a.html", b"a" + b"<div>" * 5000 + b"b", "malformed"),
]


@pytest.mark.parametrize(
    ("name", "data", "cause"), INVALID_FILES, ids=[cause for *_, cause in INVALID_FILES]
)
def test_invalid_file_error_names_the_cause(name, data, cause):
    with pytest.raises(UserError, match=f"^{name}.*{cause}"):
        read_document(name, data)


OVERSIZED_TEXT = "a" * (documents.MAX_CHARACTERS + 1)


@pytest.mark.parametrize(
    ("name", "make_data", "unit"),
    [
        ("a.pdf", lambda: bytes(documents.MAX_FILE_BYTES + 1), "bytes"),
        ("a.pdf", lambda: make_pdf(*[""] * (documents.MAX_PAGES + 1)), "pages"),
        ("a.pdf", lambda: make_pdf(*[draw_text(OVERSIZED_TEXT[:20_000], 600)] * 101), "characters"),
        ("a.docx", lambda: make_zip({"a": bytes(documents.MAX_UNPACKED_BYTES + 1)}), "unpacked"),
        ("a.docx", lambda: make_docx(make_paragraph(OVERSIZED_TEXT)), "characters"),
        *((name, OVERSIZED_TEXT.encode, "characters") for name in ("a.txt", "a.md", "a.html")),
    ],
)
def test_oversized_report_is_rejected(name, make_data, unit):
    with pytest.raises(TooLarge, match=unit):
        read_document(name, make_data())


def test_advisory_sentences_agree_across_three_formats(mirror):
    sentences_by_suffix = {}
    for path in sorted(mirror.glob("*/tram/*/tests/data/AA20-302A.*")):
        document = read_document(path.name, path.read_bytes())
        assert (document.tlp, document.notes) == ("WHITE", ())
        assert "Cybercriminals disseminate TrickBot" in document.text  # spans a page break
        assert "Product ID" not in document.text
        sentences_by_suffix[path.suffix] = set(get_sentences(document))
    assert len(sentences_by_suffix) == 3
    for first, second in combinations(sentences_by_suffix, 2):
        first_set, second_set = sentences_by_suffix[first], sentences_by_suffix[second]
        dice = 2 * len(first_set & second_set) / (len(first_set) + len(second_set))
        print(f"{first} and {second}: {dice:.0%}")
        assert dice > (0.8 if ".html" in (first, second) else 0.94)  # the HTML is a later revision
