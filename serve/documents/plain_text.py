"""Read plain text without modifying it."""

from threatweave.models.common.text_io import decode_utf8
from threatweave.models.data.records import TlpLevel
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document


def make_text_document(name: str, text: str, tlp: TlpLevel | None = None) -> Document:
    """Return `text` as a document whose marking is at least as strict as `tlp`."""
    return build_document(name, text, omitted_texts=[f"TLP:{tlp}"] if tlp else [])


def read(name: str, data: bytes) -> Document:
    """Read a UTF-8 text file."""
    return make_text_document(name, decode_utf8(name, data))
