"""Size limits for reports."""

from threatweave.models.common.errors import UserError

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_TAGS = 2_000_000  # in HTML or in a DOCX file's XML
MAX_PARAGRAPHS = 100_000  # in a DOCX file
MAX_PAGES = 1_000
MAX_CHARACTERS = 2_000_000


class TooLarge(UserError):
    """A report exceeds a size limit."""


def check_size(name: str, size: int, limit: int, unit: str) -> None:
    """Raise `TooLarge` if `size` exceeds `limit`."""
    if size > limit:
        raise TooLarge(
            f"{name or 'The text'} has more than {limit:,} {unit}. Split it into smaller reports."
        )


def check_character_count(name: str, character_count: int) -> None:
    """Raise `TooLarge` if `character_count` exceeds `MAX_CHARACTERS`."""
    check_size(name, character_count, MAX_CHARACTERS, "characters")
