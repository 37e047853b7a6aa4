"""Reads the documents of an `/extract` request from a JSON body or a multipart form."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.serve.documents import Document, TooLarge, make_text_document, read_document
from threatweave.serve.http.schemas import LIMITS, MAX_SMALL_BODY_BYTES, ExtractRequest

# Parsing holds the GIL, so more threads would not be faster and would starve the event loop.
# Inputs up to this size have their own thread, so that they never wait for a large one.
_MAX_SMALL_INPUT_BYTES = 100_000
_SMALL_INPUT_EXECUTOR = ThreadPoolExecutor(max_workers=1, thread_name_prefix="parse-small")
_LARGE_INPUT_EXECUTOR = ThreadPoolExecutor(max_workers=1, thread_name_prefix="parse-large")

_FORM_SCHEMA = {
    "type": "object",
    "properties": {"file": {"type": "array", "items": {"type": "string", "format": "binary"}}},
    "required": ["file"],
}
# FastAPI cannot derive the OpenAPI schema of a body that has two content types.
EXTRACT_OPENAPI_EXTRA = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": ExtractRequest.model_json_schema()},
            "multipart/form-data": {"schema": _FORM_SCHEMA},
        },
    }
}


async def read_request_documents(request: Request) -> tuple[list[Document], list[str]]:
    """Return the documents in `request`, and one error message per unreadable file."""
    content_type = request.headers.get("content-type", "")
    if content_type.startswith("multipart/form-data"):
        async with request.form(max_files=LIMITS["files"]) as form:
            uploads = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            return await _read_uploads(uploads)
    if "json" not in content_type:
        raise HTTPException(415, "Send application/json, or files as multipart/form-data.")
    body = await request.body()
    if len(body) <= MAX_SMALL_BODY_BYTES:  # cheaper than a thread switch
        return _parse_json_body(body), []
    return await _run_parser(_parse_json_body, body, byte_count=len(body)), []


async def _run_parser[InputT, ResultT](
    parser: Callable[[InputT], ResultT], source: InputT, *, byte_count: int
) -> ResultT:
    is_small = byte_count <= _MAX_SMALL_INPUT_BYTES
    executor = _SMALL_INPUT_EXECUTOR if is_small else _LARGE_INPUT_EXECUTOR
    return await asyncio.wrap_future(executor.submit(parser, source))


def _parse_json_body(body: bytes) -> list[Document]:
    try:
        texts = ExtractRequest.model_validate_json(body).get_texts()
    except ValidationError as error:
        raise UserError(format_validation_errors(error.errors())) from None
    return [make_text_document("", text) for text in texts]


def _parse_upload(upload: UploadFile) -> Document:
    return read_document(upload.filename or "file", upload.file.read())


async def _read_uploads(uploads: Sequence[UploadFile]) -> tuple[list[Document], list[str]]:
    """Parse `uploads` one at a time, skipping unreadable files. Raise if none is readable."""
    documents: list[Document] = []
    errors: list[UserError] = []
    character_count, max_characters = 0, LIMITS["characters"]
    for upload in uploads:
        try:
            document = await _run_parser(_parse_upload, upload, byte_count=upload.size or 0)
        except UserError as error:
            errors.append(error)
            continue
        documents.append(document)
        character_count += len(document.text)
        if character_count > max_characters:
            raise TooLarge(f"The files exceed the limit of {max_characters:,} characters in total.")
    if not documents:
        raise errors[0] if errors else UserError("The form has no file. Send one as 'file'.")
    return documents, [str(error) for error in errors]
