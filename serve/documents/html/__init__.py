"""The HTML reader."""

from threatweave.serve.documents.html.reader import parse_html, read

__all__ = ["parse_html", "read"]
