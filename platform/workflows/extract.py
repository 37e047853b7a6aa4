"""Single-process extraction for `threatweave extract`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from threatweave.models.common.errors import UserError
from threatweave.models.data.jsonl import serialize_record
from threatweave.models.data.records import Record
from threatweave.serve.documents import Document
from threatweave.serve.documents.discovery import read_reports
from threatweave.serve.extractor import Extractor, add_page_numbers
from threatweave.serve.outputs import OUTPUT_FORMATS

log = logging.getLogger(__name__)

# Large enough to fill the model's batches, and small enough to bound memory use.
_CHARACTERS_PER_BATCH = 500_000

type _ReportBatch = list[tuple[Document, Record]]


@dataclass(frozen=True)
class ExtractOptions:
    """The output options of `threatweave extract`. Parquet metadata stores these field names."""

    format: str = "json"
    merge: bool = False
    infer: bool | None = None
    min_score: float = 0.0
    subject: str | None = None


def generate_outputs(
    extractor: Extractor, files: Sequence[Path], options: ExtractOptions, errors: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each report's name and rendered output, appending read errors to `errors`."""
    batches = _read_batches(files, errors)
    if options.format == "json":
        for batch in batches:
            predictions = extractor.extract_records(
                [record for _, record in batch], infer=options.infer, subject=options.subject
            )
            for (document, _), prediction in zip(batch, predictions, strict=True):
                record = add_page_numbers(prediction, document).filter_relations(options.min_score)
                yield document.name, serialize_record(record) + "\n"
    elif options.merge:
        documents = [document for batch in batches for document, _ in batch]
        if documents:
            yield "merged", _render_analysis(extractor, documents, options, len(errors))
    else:
        for batch in batches:
            for document, _ in batch:
                yield document.name, _render_analysis(extractor, [document], options)


def _render_analysis(
    extractor: Extractor,
    documents: Sequence[Document],
    options: ExtractOptions,
    error_count: int = 0,
) -> str:
    """Analyze `documents` together, and render the result in `options.format`."""
    # Outputs are shared with others, so they state the error count but no local paths.
    errors = [f"{error_count} other file(s) could not be read."] if error_count else []
    analysis = extractor.analyse(
        documents, infer=options.infer, subject=options.subject, errors=errors
    )
    return OUTPUT_FORMATS[options.format].render(analysis.filter_by_score(options.min_score))


def _read_batches(files: Sequence[Path], errors: list[str]) -> Iterator[_ReportBatch]:
    """Yield the reports of `files` in batches, appending read errors to `errors`."""
    batch: _ReportBatch = []
    character_count = 0
    previous_document_id = None
    for file in files:
        try:
            reports = read_reports(file)
        except UserError as error:
            errors.append(str(error))
            log.error("Error: %s", error)
            continue
        for document, record in reports:
            for warning in document.format_notes():
                log.warning("%s", warning)
            # The records of a document are each other's context, so they stay in one batch.
            is_same_document = record.document and record.document == previous_document_id
            if character_count > _CHARACTERS_PER_BATCH and not is_same_document:
                yield batch
                batch, character_count = [], 0
            batch.append((document, record))
            character_count += len(record.text)
            previous_document_id = record.document
    if batch:
        yield batch
