"""Blocks, metadata, hidden indicators and size limits, in model-written files of each format."""

from email.message import EmailMessage

import pytest

from tests.document_files import (
    PARAGRAPH,
    SHA256_HASH,
    draw_lines,
    draw_text,
    make_docx,
    make_paragraph,
    make_pdf,
    read_blocks,
)
from threatweave.models.common.errors import UserError
from threatweave.models.text.indicators import find_pattern_matches
from threatweave.serve.documents import TooLarge, read_document
from threatweave.serve.documents.discovery import read_reports

TITLE = "Lantern Moth returns to port"
BLOCKS = [
    ("title", TITLE),
    ("heading", "Servers"),
    ("list_item", "edge[.]example"),
    ("table_row", "192.0.2[.]8 | relay"),
]
MARKDOWN = (
    f"# {TITLE}\n\n{PARAGRAPH}\n\n## Servers\n\n- edge[.]example\n\n192.0.2[.]8 | relay\n--|--\n"
)
HTML = (
    f"<h1>{TITLE}</h1><p>{PARAGRAPH}<h2>Servers</h2><ul><li><p>edge[.]example</ul>"
    "<table><tr><td>192.0.2[.]8<td>relay</table>"
)
DOCX = make_docx(
    make_paragraph(TITLE, '<pStyle w:val="Title"/>')
    + make_paragraph(PARAGRAPH)
    + make_paragraph("Servers", '<pStyle w:val="Heading2"/>')
    + make_paragraph("edge[.]example", "<numPr/>")
    + f"<tbl><tr><tc>{make_paragraph('192.0.2[.]8')}</tc>"
    + f"<tc>{make_paragraph('relay')}</tc></tr></tbl>"
)
PDF = make_pdf(
    draw_text(TITLE, 700, font_size=18) + draw_lines([PARAGRAPH[:71], "Quillback ran later."]),
    draw_text("Servers", 650, font_size=14)
    + draw_text("• edge[.]example", 620)
    + draw_text("192.0.2[.]8", 580)
    + draw_text("relay", 580, x=300),
)


def read_file(name, content):
    return read_document(name, content.encode() if isinstance(content, str) else content)


def find_values(document):
    return [match.value for match in find_pattern_matches(document.text)]


def make_email(body, subtype="plain", encoding="quoted-printable"):
    message = EmailMessage()
    message["From"] = "Duty Desk <desk@mail.cert.example.org>"
    message["Subject"] = f"{TITLE} – flash"
    message["Date"] = "Tue, 04 Mar 2025 09:00:00 +0100"
    message["Received"] = "from mx.example.net ([192.0.2.99])"
    message.set_content(body, subtype=subtype, cte=encoding)
    return message


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("md", MARKDOWN.encode()),
        ("html", HTML.encode()),
        ("docx", DOCX),
        ("pdf", PDF),
        ("eml", bytes(make_email(HTML, "html"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_blocks_reach_the_record(tmp_path, suffix, content):
    path = tmp_path / f"report.{suffix}"
    path.write_bytes(content)
    ((document, record),) = read_reports(path)
    assert [(block.kind, record.text[block.start : block.end]) for block in record.blocks] == BLOCKS
    assert document.title.startswith(TITLE)


def test_code_is_a_block_and_plain_text_has_none():
    assert [block.kind for block in read_file("a.md", "Run:\n\n    id -u\n").blocks] == ["code"]
    assert read_file("a.txt", MARKDOWN).blocks is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", f"---\ntitle: {TITLE}\ndate: 2025-03-04\npublisher: Harbor CERT\n---\nIt spread."),
        ("a.txt", f"TLP:CLEAR\n\n{TITLE}\n\nPublished: 4 March 2025\n\n© 2025 Harbor CERT. Text."),
        (
            "a.html",
            f"<title>{TITLE} | Blog</title><meta property=og:site_name content='Harbor CERT'>"
            "<meta property=article:published_time content=2025-03-04T23:00:00-05:00><p>It spread.",
        ),
        (
            "a.html",
            '<script type="application/ld+json">{"@graph": [{"datePublished": "2025-03-04", '
            f'"publisher": {{"name": "Harbor CERT"}}}}]}}</script><h1>{TITLE}</h1>',
        ),
    ],
    ids=["front matter", "text", "meta", "JSON-LD"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_metadata(name, content, newline):
    document = read_file(name, content.replace("\n", newline))
    metadata = (document.title, document.published, document.publisher)
    assert metadata == (TITLE, "2025-03-04", "Harbor CERT")


@pytest.mark.parametrize("text", ["It began on March 4, 2025.", "Date: 03/04/2025", "2025-13-40"])
def test_publication_date_is_not_guessed(text):
    assert read_file("a.txt", text).published is None


def test_front_matter_is_not_text_but_keeps_its_marking():
    document = read_file("a.md", "---\r\nid: 7\r\ntags: [moth, 'tlp:amber']\r\n---\r\nIt spread.")
    assert (document.text, document.tlp) == ("It spread.", "AMBER")
    assert read_blocks("a.md", "---\n\nIt spread.\n\n---\n") == ["It spread."]


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
def test_email_body_is_decoded(encoding):
    body = (
        f"TLP:AMBER\n\nThe café loader at hxxp://edge[.]example/in?id=7 has the hash {SHA256_HASH}"
    )
    message = make_email(body, encoding=encoding)
    message.add_attachment(b"%PDF-", "application", "pdf", filename="full.pdf")
    document = read_file("a.eml", bytes(message))
    assert (document.text, document.tlp) == (body, "AMBER")
    assert (document.published, document.publisher) == ("2025-03-04", "example.org")
    assert document.notes == ("Not read: the attachments 'full.pdf'.",)


def test_email_subject_can_hold_the_marking():
    assert read_file("a.eml", "Subject: [TLP:RED] Moth\n\nIt spread.").tlp == "RED"
    with pytest.raises(UserError, match="no email headers"):
        read_file("a.eml", "It spread.")


def test_protected_email_address_is_decoded_or_reported():
    encoded = bytes([7, *(byte ^ 7 for byte in b"ops@mx.example")]).hex()
    page = '<p>From <a data-cfemail="{}">[email&#160;protected]</a>.'
    assert read_file("a.html", page.format(encoded)).text == "From ops@mx.example."
    assert "1 email address" in read_file("a.html", page.format("zz")).notes[0]


@pytest.mark.parametrize("attribute", ['style="display: block"', 'class="line"'])
def test_adjacent_spans_are_separate_indicators(attribute):
    page = f"<pre><span {attribute}>192.0.2[.]8</span><span {attribute}>192.0.2[.]9</span></pre>"
    assert find_values(read_file("a.html", page)) == ["192.0.2.8", "192.0.2.9"]


def test_deleted_text_is_omitted():
    assert read_blocks("a.html", "<p>It is <del>FIN6</del><ins>FIN7</ins>.") == ["It is FIN7."]
    assert read_blocks("a.md", "It is ~~FIN6~~ FIN7.") == ["It is FIN7."]


@pytest.mark.parametrize("width", [32, 40])
def test_hash_with_a_line_break_in_a_cell_is_rejoined(width):
    cell = f"{SHA256_HASH[:width]}<br>{SHA256_HASH[width:]}"
    page = f"<table><tr><th>SHA256<th>Size<tr><td>{cell}<td>9 kB</table>"
    assert find_values(read_file("a.html", page)) == [SHA256_HASH]


def test_other_posts_and_comments_are_omitted():
    page = """<main><article><h1>Moth</h1><p>It spread.
    <div><h3>Related posts</h3><a>FIN7 used Carbanak</a></div></article>
    <aside><a>Turla used Kazuar</a></aside></main>
    <div class="comments-area"><article>Buy at https://shop.example/</article></div>"""
    assert read_blocks("a.html", page) == ["Moth", "It spread."]


def test_unmapped_glyph_gives_a_warning_and_no_indicator():
    document = read_file("a.pdf", make_pdf(draw_text("It polls of\x01ce-sync[.]example.", 600)))
    assert find_values(document) == []
    assert "corrupt" in document.notes[0]


def test_columns_drawn_line_by_line_are_paragraphs():
    left = [
        "Lantern Moth sent false invoices",
        "to many shipping firms during",
        "the winter, and each one",
    ]
    left += ["of them carried a small", "loader that ran at once."]
    right = [
        "Another group stole many cards",
        "from several hotels along the",
        "coast, and then sold them",
    ]
    right += ["on a forum that closed", "soon after the first arrests."]
    page = "".join(
        draw_text(left_line, 650 - 12 * index) + draw_text(right_line, 650 - 12 * index, x=320)
        for index, (left_line, right_line) in enumerate(zip(left, right, strict=True))
    )
    assert read_blocks("a.pdf", make_pdf(page)) == [" ".join(left), " ".join(right)]


@pytest.mark.parametrize(
    ("name", "make_content", "unit"),
    [
        ("a.docx", lambda: make_docx("<p/>" * 100_001), "paragraphs"),
        ("a.docx", lambda: make_docx("<p/>" * 5_000_000), "tags"),
        ("a.html", lambda: "<p>" * 2_000_001, "tags"),
    ],
)
def test_empty_markup_is_limited(name, make_content, unit):
    with pytest.raises(TooLarge, match=unit):
        read_file(name, make_content())
