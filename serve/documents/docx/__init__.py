"""Read DOCX reports."""

from threatweave.serve.documents.docx.reader import read

__all__ = ["read"]
