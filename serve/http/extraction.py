"""Runs an `/extract` request on the inference queue and builds its response."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fastapi.responses import JSONResponse, Response

from threatweave.models.data.records import Record
from threatweave.serve.documents import Document
from threatweave.serve.extractor import Extractor
from threatweave.serve.http.inference_queue import InferenceQueue
from threatweave.serve.http.schemas import ExtractQuery
from threatweave.serve.outputs import OUTPUT_FORMATS


@dataclass(frozen=True, slots=True)
class _Extraction:
    """One request. `errors` has one message per file that was skipped."""

    documents: Sequence[Document]
    errors: Sequence[str]
    query: ExtractQuery


async def run_extraction(
    queue: InferenceQueue,
    get_extractor: Callable[[], Extractor],
    documents: Sequence[Document],
    errors: Sequence[str],
    query: ExtractQuery,
) -> Response:
    """Return the response for `documents`, which may share a model call with other requests."""
    response = await queue.run_batched(
        lambda batch: _extract_batch(get_extractor(), batch),
        _Extraction(documents, errors, query),
        character_count=sum(len(document.text) for document in documents),
        batch_key=(query.infer, query.subject),
    )
    response.headers["Threatweave-Skipped-Files"] = str(len(errors))
    return response


def _extract_batch(extractor: Extractor, batch: Sequence[_Extraction]) -> list[Response]:
    """Return one response per request of `batch`, whose `infer` and `subject` must be equal."""
    query = batch[0].query
    documents = [document for extraction in batch for document in extraction.documents]
    records = iter(extractor.extract_documents(documents, infer=query.infer, subject=query.subject))
    return [
        _build_response(extractor, extraction, list(islice(records, len(extraction.documents))))
        for extraction in batch
    ]


def _build_response(
    extractor: Extractor, extraction: _Extraction, records: Sequence[Record]
) -> Response:
    query = extraction.query
    if query.format == "json":
        return _build_records_response(extraction, records)
    analysis = extractor.build_analysis(extraction.documents, records, extraction.errors)
    output_format = OUTPUT_FORMATS[query.format]
    content = output_format.render(analysis.filter_by_score(query.min_score))
    return Response(content, media_type=output_format.media_type)


def _build_records_response(extraction: _Extraction, records: Sequence[Record]) -> Response:
    min_score = extraction.query.min_score
    body: dict[str, Any] = {
        "documents": [record.filter_relations(min_score).to_json() for record in records]
    }
    if extraction.errors:
        body["errors"] = extraction.errors
    if warnings := [note for document in extraction.documents for note in document.format_notes()]:
        body["notes"] = warnings
    return JSONResponse(body)
