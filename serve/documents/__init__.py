"""Convert plain text, Markdown, HTML, PDF, DOCX and email reports to text."""

from threatweave.serve.documents.document import Document
from threatweave.serve.documents.formats import SUFFIXES, read_document
from threatweave.serve.documents.limits import (
    MAX_CHARACTERS,
    MAX_FILE_BYTES,
    MAX_PAGES,
    MAX_UNPACKED_BYTES,
    TooLarge,
)
from threatweave.serve.documents.plain_text import make_text_document

__all__ = [
    "MAX_CHARACTERS",
    "MAX_FILE_BYTES",
    "MAX_PAGES",
    "MAX_UNPACKED_BYTES",
    "SUFFIXES",
    "Document",
    "TooLarge",
    "make_text_document",
    "read_document",
]
