"""Dispatch a report to the reader for its file format."""

from importlib import import_module
from pathlib import PurePath

from threatweave.serve.documents.document import Document
from threatweave.serve.documents.limits import MAX_FILE_BYTES, check_size
from threatweave.serve.documents.signatures import check_signature

# Each key is a module that defines `read(name, data)`. It is imported on first use.
_SUFFIXES_BY_FORMAT = {
    "plain_text": (".txt", ".text"),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm", ".xhtml"),
    "eml": (".eml",),
    "pdf": (".pdf",),
    "docx": (".docx",),
}
_FORMATS_BY_SUFFIX = {
    suffix: format_name
    for format_name, suffixes in _SUFFIXES_BY_FORMAT.items()
    for suffix in suffixes
}
SUFFIXES = tuple(_FORMATS_BY_SUFFIX)


def read_document(name: str, data: bytes) -> Document:
    """Parse `data` in the format given by the suffix of `name`, defaulting to plain text."""
    check_size(name, len(data), MAX_FILE_BYTES, "bytes")
    format_name = _FORMATS_BY_SUFFIX.get(PurePath(name).suffix.lower(), "plain_text")
    check_signature(name, data, format_name)
    reader = import_module(f"{__package__}.{format_name}")
    document: Document = reader.read(name, data)
    return document
