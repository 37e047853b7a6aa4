"""Discovery of the annotation files at a path, and of the split that each belongs to."""

import re
from pathlib import Path

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.platform.datasets.corpus import SPLITS, Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.formats.brat import NAME_MAP_FILE
from threatweave.platform.datasets.formats.detect import SUPPORTED_SUFFIXES, read_annotation_file
from threatweave.platform.datasets.formats.label_lists import LABEL_FILE_SUFFIX

# The split name of records that have not been split.
UNSPLIT = "all"

_SPLITS_BY_KEYWORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Files that are distributed with corpora but contain no records.
_AUXILIARY_FILE_PATTERN = re.compile(
    r"[._].*|(readme|licen[cs]e).*|(.*_)?rel2id\.json|(.*_)?types\.json|schema\..*"
    rf"|{NAME_MAP_FILE}|.*{LABEL_FILE_SUFFIX}",
    re.IGNORECASE,
)


def read_splits(path: Path, diagnostics: Diagnostics) -> Splits:
    """Read the file or directory `path`, taking split names from the names of its entries."""
    split_paths = _find_split_paths(path, diagnostics) if path.is_dir() else {}
    splits = {
        split: _read_recursively(split_path, diagnostics)
        for split, split_path in (split_paths or {UNSPLIT: path}).items()
    }
    if not any(splits.values()):
        raise UserError(" ".join([f"{path} has no records.", *diagnostics.format_lines()]))
    return splits


def _list_data_entries(directory: Path) -> list[Path]:
    """List subdirectories and data files in sorted order, omitting the text of brat pairs."""
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise UserError(f"Cannot read {directory}: {error.strerror}.") from None
    brat_stems = {entry.stem for entry in entries if entry.suffix == ".ann"}
    return [
        entry
        for entry in entries
        if not _AUXILIARY_FILE_PATTERN.fullmatch(entry.name)
        and (entry.is_dir() or entry.suffix.lower() in SUPPORTED_SUFFIXES)
        and not (entry.suffix == ".txt" and entry.stem in brat_stems)
    ]


def _infer_split(entry: Path) -> str | None:
    # A brat file is one document, whose title may contain a keyword such as "test".
    words = [entry.stem] if entry.suffix == ".ann" else re.findall("[a-z]+", entry.stem.lower())
    splits = {_SPLITS_BY_KEYWORD[word] for word in words if word in _SPLITS_BY_KEYWORD}
    return splits.pop() if len(splits) == 1 else None


def _find_split_paths(directory: Path, diagnostics: Diagnostics) -> dict[str, Path]:
    """Return the entry of each split, or an empty dict if `directory` is unsplit."""
    entries_by_split: dict[str | None, list[Path]] = {}
    for entry in _list_data_entries(directory):
        entries_by_split.setdefault(_infer_split(entry), []).append(entry)
    unassigned_entries = entries_by_split.pop(None, [])
    if not entries_by_split or any(entry.suffix == ".ann" for entry in unassigned_entries):
        return {}
    for split, entries in entries_by_split.items():
        if len(entries) > 1:
            raise UserError(
                f"{directory} has several {split} files: {entries[0].name} and {entries[1].name}. "
                f"Keep one, or move them to a subdirectory named {split} to read them all."
            )
    for entry in unassigned_entries:
        diagnostics.add("Ignored, files whose names specify no split", str(entry))
    return {split: entries_by_split[split][0] for split in SPLITS if split in entries_by_split}


def _read_recursively(path: Path, diagnostics: Diagnostics) -> list[Record]:
    if not path.is_dir():
        return read_annotation_file(path, diagnostics)
    entries = _list_data_entries(path)
    is_brat_directory = any(entry.suffix == ".ann" for entry in entries)
    records = []
    for entry in entries:
        if is_brat_directory and entry.suffix == ".txt":
            diagnostics.add("Skipped, brat texts that have no .ann file", str(entry))
        else:
            records += _read_recursively(entry, diagnostics)
    return records
