"""Functions that read users' files as bytes or UTF-8 text."""

import sys
from pathlib import Path

from threatweave.models.common.errors import UserError


def read_bytes(path: Path) -> bytes:
    """Read the file at `path`, or standard input if `path` is `-`."""
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def decode_utf8(name: str, data: bytes) -> str:
    """Decode `data`, preserving line endings and thus offsets. Errors refer to it as `name`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {line_number}: not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{name} has NUL bytes: it is UTF-16 or not text. Save it as UTF-8.")
    return text


def read_text(path: Path) -> str:
    """Read the file at `path`, or standard input if `path` is `-`, as UTF-8."""
    return decode_utf8(str(path), read_bytes(path))
