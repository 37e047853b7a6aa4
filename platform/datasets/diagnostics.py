"""Diagnostics about annotations that were skipped or repaired while reading a corpus."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from threatweave.models.common.errors import UserError

MAX_LOCATIONS_PER_KIND = 100


@dataclass
class Diagnostics:
    """The warnings and file metadata that readers collect."""

    # By kind of warning. Counts are exact; locations stop at MAX_LOCATIONS_PER_KIND.
    counts: dict[str, int] = field(default_factory=dict)
    locations: dict[str, list[str]] = field(default_factory=dict)
    record_counts_by_format: dict[str, int] = field(default_factory=Counter)
    # Relation labels that the annotation files declare symmetric.
    symmetric_labels: list[str] = field(default_factory=list)

    def add(self, kind: str, location: str) -> None:
        """Record one warning of `kind` at `location`."""
        self.counts[kind] = self.counts.get(kind, 0) + 1
        if self.counts[kind] <= MAX_LOCATIONS_PER_KIND:
            self.locations.setdefault(kind, []).append(location)

    def format_lines(self) -> list[str]:
        """Return one line per kind of warning, with its count and first location."""
        return [
            f"{kind}: {count:,}, {'first at' if count > 1 else 'at'} {self.locations[kind][0]}"
            for kind, count in self.counts.items()
        ]


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """A line, row or item of an input file. `position` counts from 1."""

    diagnostics: Diagnostics
    path: Path
    position: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.position}"

    def add_warning(self, kind: str, detail: str = "") -> None:
        """Record a warning of `kind` at this location."""
        self.diagnostics.add(kind, f"{self}, {detail}" if detail else str(self))

    def make_error(self, message: str) -> UserError:
        """Return a `UserError` whose message starts with this location."""
        return UserError(f"{self}: {message}")
