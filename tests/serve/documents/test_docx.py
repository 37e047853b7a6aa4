"""Tests for the DOCX reader."""

from tests.document_files import PARAGRAPH, make_docx, make_paragraph, make_run, read_blocks


def test_tracked_changes_are_accepted():
    box = f"<txbxContent>{make_paragraph('In a box.')}</txbxContent>"
    body = (
        f"<p><pPr><rPr><del/></rPr></pPr>{make_run('Moth used ')}"
        f"<del>{make_run('Emotet')}</del></p>"
        f"<p><ins>{make_run('Quillback')}</ins><moveFrom>{make_run('moved')}</moveFrom>"
        f"<r><instrText>HYPERLINK</instrText></r><hyperlink>{make_run(' at bad')}</hyperlink>"
        f"<r><noBreakHyphen/><t>host.example.</t><Choice>{box}</Choice><Fallback>{box}</Fallback>"
        f"</r></p><sdt><sdtContent>{make_paragraph('In a control.')}</sdtContent></sdt>"
        f"<tbl><tr><trPr><del/></trPr><tc>{make_paragraph('gone')}</tc></tr>"
        f"<tr><tc>{make_paragraph('a')}</tc><tc><tbl><tr><tc>{make_paragraph('b')}</tc></tr></tbl></tc></tr></tbl>"
    )
    assert read_blocks(
        "a.docx", make_docx(body, footnotes=f"<footnote>{make_paragraph('A note.')}</footnote>")
    ) == [
        "Moth used Quillback at bad-host.example.",
        "In a box.",
        "In a control.",
        "a | b",
        "A note.",
    ]


def test_pdf_conversion_artifacts_are_removed():
    def make_row(side, *texts):
        properties = f'<gridSpan w:val="4"/><tcBorders><{side} w:val="single"/></tcBorders>'
        cells = (f"<tc><tcPr>{properties}</tcPr>{make_paragraph(text)}</tc>" for text in texts)
        return f"<tr>{''.join(cells)}</tr>"

    table = make_row("right", "Process", "Quillback hides in") + make_row(
        "right", "Injection", "a browser."
    )
    pages = [
        make_paragraph(PARAGRAPH[:74]),
        f"{make_paragraph(PARAGRAPH[74:])}<tbl>{table}{make_row('bottom', '', '')}</tbl>",
    ]
    body = "".join(
        make_paragraph("Harbour CERT")
        + page
        + make_paragraph(f"Page {page_number} of 2", "<sectPr/>")
        for page_number, page in enumerate(pages, 1)
    )
    expected = [PARAGRAPH, "Process Injection | Quillback hides in a browser."]
    assert read_blocks("a.docx", make_docx(body)) == expected
