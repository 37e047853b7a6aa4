"""Find and read the report files under the input paths of `threatweave extract`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import read_bytes
from threatweave.models.data.jsonl import read_records
from threatweave.models.data.records import Record, TlpLevel
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.formats import SUFFIXES, read_document
from threatweave.serve.documents.limits import MAX_FILE_BYTES, check_size
from threatweave.serve.documents.plain_text import make_text_document
from threatweave.serve.documents.tlp import get_strictest_level

# A subdirectory that contains this file holds extraction output, and is not searched for reports.
_OUTPUT_MARKER = ".threatweave-output"


def find_report_files(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return `(report_files, skipped_files)` for `paths`.

    A file in `paths` is always a report. A directory is searched recursively, and its files with
    an unsupported suffix are skipped.
    """
    report_files: dict[Path, None] = {}  # an ordered set
    skipped_files = []
    for path in paths:
        if not path.is_dir():
            report_files[path] = None
            continue
        files = sorted(_list_input_files(path))
        supported_files = [file for file in files if file.suffix.lower() in SUFFIXES]
        if not supported_files:
            raise UserError(f"{path} has no file ending in {', '.join(sorted(SUFFIXES))}.")
        report_files |= dict.fromkeys(supported_files)
        skipped_files += [file for file in files if file not in report_files]
    return list(report_files), skipped_files


def _list_input_files(directory: Path) -> Iterator[Path]:
    """Yield files recursively, except hidden files, Word's `~$` lock files and earlier output."""
    for parent, subdirectories, file_names in directory.walk():
        subdirectories[:] = [
            name
            for name in subdirectories
            if not _is_hidden(name) and not (parent / name / _OUTPUT_MARKER).exists()
        ]
        for name in file_names:
            if not _is_hidden(name) and (parent / name).is_file():
                yield parent / name


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$"))


def exclude_from_inputs(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Make later searches skip `output_directory` if it is inside one of `input_paths`."""
    if any(output_directory.is_relative_to(path.resolve()) for path in input_paths):
        try:
            output_directory.mkdir(exist_ok=True)
            (output_directory / _OUTPUT_MARKER).touch()
        except OSError as error:
            raise UserError(f"Cannot write {output_directory}: {error.strerror}.") from None


def is_records_file(path: Path) -> bool:
    """Return whether `path` is a JSON Lines file of records."""
    return path.suffix.lower() == ".jsonl"


def read_reports(path: Path) -> list[tuple[Document, Record]]:
    """Return each report in `path` with the record that identifies it in the output."""
    name = str(path).encode(errors="replace").decode()  # a file name need not be valid Unicode
    if is_records_file(path):
        return _read_record_reports(name, path)
    if path.is_file():
        check_size(name, path.stat().st_size, MAX_FILE_BYTES, "bytes")
    document = read_document(name, read_bytes(path))
    return [
        (document, Record(id=name, text=document.text, tlp=document.tlp, blocks=document.blocks))
    ]


def _read_record_reports(name: str, path: Path) -> list[tuple[Document, Record]]:
    """Read a `.jsonl` file. Records with the same `document` get their strictest marking."""
    reports = [
        (make_text_document(record.id or name, record.text, record.tlp), record)
        for record in read_records(path)
    ]
    document_levels: dict[str | None, TlpLevel | None] = {}
    for document, record in reports:
        if record.document:
            levels = [document.tlp, document_levels.get(record.document)]
            document_levels[record.document] = get_strictest_level(levels)
    marked_reports = []
    for document, record in reports:
        level = document_levels.get(record.document, document.tlp)
        marked_reports.append(
            (replace(document, tlp=level, blocks=record.blocks), replace(record, tlp=level))
        )
    return marked_reports
