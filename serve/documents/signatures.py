"""Reject files whose leading bytes contradict their suffix."""

from threatweave.models.common.errors import UserError

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_IMAGE_DESCRIPTION = "an image. Run it through OCR first"
_EXECUTABLE_DESCRIPTION = "an executable, not a report"
# Each entry is (signature, the format that reads it, its description in the error message).
_SIGNATURES = (
    (b"%PDF-", "pdf", "a PDF. Rename it to end in .pdf"),
    (b"PK\x03\x04", "docx", "a ZIP archive. Unpack it or, if it is from Word, name it .docx"),
    (_OLE_SIGNATURE, None, "a legacy Office file, such as a .doc. Save it as .docx or PDF"),
    (b"{\\rtf", None, "an RTF file. Save it as .docx or PDF"),
    (b"\x1f\x8b", None, "a gzip archive. Unpack it"),
    (b"\x89PNG", None, _IMAGE_DESCRIPTION),
    (b"\xff\xd8\xff", None, _IMAGE_DESCRIPTION),
    (b"II*\0", None, _IMAGE_DESCRIPTION),
    (b"\x7fELF", None, _EXECUTABLE_DESCRIPTION),
    (b"MZ\x90\0", None, _EXECUTABLE_DESCRIPTION),
)


def check_signature(name: str, data: bytes, expected_format: str) -> None:
    """Raise `UserError` if `data` has the signature of a format other than `expected_format`."""
    # Word stores a password-protected DOCX file in an OLE container.
    if data.startswith(_OLE_SIGNATURE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise UserError(f"{name} is encrypted. Save a copy without the password.")
    for signature, format_name, description in _SIGNATURES:
        if data.startswith(signature) and format_name != expected_format:
            raise UserError(f"{name} is {description}.")
