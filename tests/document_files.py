"""Builders for minimal PDF and DOCX files, and helpers that read them back."""

import hashlib
import zipfile
from html import escape
from io import BytesIO

from threatweave.models.text.sentences import split_sentences
from threatweave.serve.documents import read_document

MD5_HASHES = [hashlib.md5(bytes([byte])).hexdigest() for byte in range(3)]
SHA256_HASH = hashlib.sha256(b"quillback").hexdigest()
PARAGRAPH = (
    "Lantern Moth sent false invoices to shipping firms in Norway and Denmark, and each "
    "attachment installed Quillback. The loader then fetched a second stage from a rented server."
)
FULL_PAGE_IMAGE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q"


def draw_text(text, y, x=72, font_size=10):
    """Return PDF operators that draw `text` in Courier, whose glyphs are 0.6 em wide."""
    return f"BT /F {font_size} Tf {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET\n"


def draw_lines(lines, y=650, x=72, line_height=12):
    """Return PDF operators that draw `lines` downward from `y`."""
    return "".join(draw_text(line, y - line_height * index, x) for index, line in enumerate(lines))


def make_pdf(*pages, trailer=""):
    """Return a PDF with one page per content stream in `pages`."""
    page_references = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{page_references}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Courier/Encoding/WinAnsiEncoding>>",
    ]
    for page in pages:
        objects += [
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(page)}>>stream\n{page}\nendstream",
        ]
    body = "%PDF-1.4\n"
    xref_table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for object_number, content in enumerate(objects, start=1):
        xref_table += f"{len(body):010} 00000 n \n"
        body += f"{object_number} 0 obj\n{content}\nendobj\n"
    end = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF"
    return (body + xref_table + end).encode()


def make_zip(members):
    """Return a ZIP archive of `members`, which maps file names to contents."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def make_docx(body, **parts):
    """Return a DOCX file from WordprocessingML whose tags have no namespace prefix."""
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    parts["document"] = f"<body>{body}</body>"
    root_tag = f'<root xmlns="{namespace}" xmlns:w="{namespace}">'
    return make_zip({f"word/{name}.xml": f"{root_tag}{xml}</root>" for name, xml in parts.items()})


def make_run(text, properties=""):
    """Return the XML of a DOCX text run."""
    return f"<r><rPr>{properties}</rPr><t>{escape(text)}</t></r>"


def make_paragraph(text, properties=""):
    """Return the XML of a DOCX paragraph."""
    return f"<p><pPr>{properties}</pPr>{make_run(text)}</p>"


def read_blocks(name, data):
    """Return the text blocks of a file whose content is the str or bytes `data`."""
    data = data.encode() if isinstance(data, str) else data
    return read_document(name, data).text.split("\n\n")


def get_sentences(document):
    """Return the sentences of `document` with their whitespace collapsed."""
    text = document.text
    return [" ".join(text[span.start : span.end].split()) for span in split_sentences(text)]
