"""Read the body of an email message. Its headers are metadata, not text."""

import codecs
import email
import email.policy
from collections.abc import Iterator
from email.errors import MessageError
from email.message import EmailMessage, MIMEPart

from threatweave.models.common.errors import UserError
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.html import parse_html
from threatweave.serve.documents.layout.blocks import TextBlock, join_blocks
from threatweave.serve.documents.metadata import Metadata, get_site_name

_BODY_TYPES = ("text/html", "text/plain")  # in order of preference


def read(name: str, data: bytes) -> Document:
    """Read an RFC 5322 message, listing its attachments in the document's `notes`."""
    try:
        message = email.message_from_bytes(
            data.removeprefix(codecs.BOM_UTF8).lstrip(), policy=email.policy.default
        )
        return _read_message(name, message)
    except (MessageError, LookupError, ValueError, RecursionError) as error:
        raise UserError(f"{name} is a malformed email message: {error}.") from None


def _read_message(name: str, message: EmailMessage) -> Document:
    if not any(header in message for header in ("From", "Subject", "Content-Type")):
        raise UserError(f"{name} has no email headers. If it is plain text, name it .txt.")
    subject = str(message.get("Subject", ""))
    omitted_texts = [subject]
    omitted_texts += [f"TLP:{value}" for key, value in message.items() if "tlp" in key.lower()]
    blocks: list[TextBlock] = []
    attachment_names = []
    for part in _iter_leaf_parts(message):
        if part.is_attachment() or part.get_content_type() not in _BODY_TYPES:
            attachment_names.append(repr(part.get_filename() or part.get_content_type()))
            continue
        content = (
            part.get_content(errors="replace")
            if part.get_param("charset")
            else _decode_payload(part)
        )
        if part.get_content_type() == "text/html":
            page = parse_html(name, content)
            blocks += page.blocks
            omitted_texts += page.omitted_texts
        else:
            blocks.append(TextBlock(content.replace("\r\n", "\n").strip(), "paragraph"))
    attachment_list = ", ".join(attachment_names)
    text, block_spans = join_blocks(blocks)
    if not text:
        raise UserError(
            f"{name} has no text in its body. Save and read its attachments: "
            f"{attachment_list or 'none'}."
        )
    # The sender's domain, because the display name and the mailbox may identify a person.
    publisher = get_site_name(str(message.get("From", "")))
    return build_document(
        name,
        text,
        block_spans,
        omitted_texts=omitted_texts,
        notes=[f"Not read: the attachments {attachment_list}."] if attachment_names else [],
        metadata=Metadata.parse(subject, str(message.get("Date", "")), publisher),
    )


def _decode_payload(part: MIMEPart) -> str:
    """Decode a part that declares no charset, as UTF-8."""
    payload = part.get_payload(decode=True)
    assert isinstance(payload, bytes)
    return payload.decode(errors="replace")


def _iter_leaf_parts(part: MIMEPart) -> Iterator[MIMEPart]:
    """Yield the parts that a mail client shows, with one of each set of alternatives."""
    if part.get_content_maintype() != "multipart":
        yield part
    elif part.get_content_subtype() == "alternative" and (body := part.get_body(("html", "plain"))):
        yield body
    else:
        for child in part.iter_parts():
            yield from _iter_leaf_parts(child)
