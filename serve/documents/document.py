"""The document type that every format reader returns."""

from bisect import bisect_right
from dataclasses import dataclass
from pathlib import PurePath

from threatweave.models.data.records import Block, TlpLevel


@dataclass(frozen=True)
class Document:
    """The text of one report, with its structure, metadata and TLP marking."""

    name: str
    text: str
    page_starts: tuple[int, ...] = ()  # the offset of each PDF page's first character
    tlp: TlpLevel | None = None
    notes: tuple[str, ...] = ()  # warnings about content that could not be read
    blocks: tuple[Block, ...] | None = None  # as in `Record.blocks`
    title: str | None = None
    published: str | None = None  # the publication date, as YYYY-MM-DD
    publisher: str | None = None

    def format_notes(self) -> list[str]:
        """Return `notes` prefixed with the file name, omitting the user's private directory."""
        return [f"{PurePath(self.name).name}: {note}" for note in self.notes]

    def page_at(self, offset: int) -> int | None:
        """Return the 1-based page number of `offset` in `text`, or None if there are no pages."""
        return bisect_right(self.page_starts, offset) or None
