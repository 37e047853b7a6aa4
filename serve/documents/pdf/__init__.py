"""Read PDF reports."""

from threatweave.serve.documents.pdf.reader import read

__all__ = ["read"]
