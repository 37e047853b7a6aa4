"""Name output files, and write one per report."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.serve.graph.types import Analysis

# Most file systems limit a name to 255 bytes, which must also hold the counter and the suffix.
_MAX_STEM_BYTES = 200


def write_output_files(
    outputs: Iterable[tuple[str, str]], output_directory: Path, suffix: str
) -> None:
    """Write each `(report_name, content)` atomically, appending `~N` to a name that is in use."""
    name_counts: Counter[str] = Counter()
    for report_name, content in outputs:
        stem = unique_stem = _sanitize_stem(report_name)
        # Case-insensitive, as on macOS and Windows. A generated name is itself reserved.
        while unique_stem.casefold() in name_counts:
            name_counts[stem.casefold()] += 1
            unique_stem = f"{stem}~{name_counts[stem.casefold()]}"
        name_counts[unique_stem.casefold()] = 1
        path = output_directory / f"{unique_stem}{suffix}"
        try:
            with atomic_write(path) as temporary_path:
                temporary_path.write_bytes(content.encode())
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def make_download_name(analysis: Analysis, format_name: str, suffix: str) -> str:
    """Return a file name that states the report, the review, the filters and the format."""
    parts = [_sanitize_stem(re.sub(r"[/\\]", "_", analysis.get_name())[:60])]
    if analysis.review:
        parts.append("reviewed")
    if analysis.min_score:
        parts.append(f"min-score-{analysis.min_score:g}")
    if analysis.stated_only:
        parts.append("stated-only")
    if suffix != f".{format_name}":
        parts.append(format_name)
    return ".".join(parts) + suffix


def _sanitize_stem(report_name: str) -> str:
    stem = unicodedata.normalize("NFC", PurePath(report_name).name)
    stem = re.sub(r"[\x00-\x1f]", "_", stem).lstrip(".-")[:150]
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "report"
