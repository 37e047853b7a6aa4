"""ASGI middleware for access control, request limits and metrics."""

import asyncio
import secrets
import time

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threatweave.serve.http.access import TOKEN_VARIABLE, is_local_request
from threatweave.serve.http.metrics import RequestMetrics, ResponseSample
from threatweave.serve.http.schemas import LIMITS, MAX_SMALL_BODY_BYTES
from threatweave.serve.http.shutdown import ShutdownError, ShutdownSignal

# These routes expose nothing about the model or any report, so they need no token.
PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health"}
# These routes receive a graph, which is larger than its reports, so the upload limit applies.
_GRAPH_PATHS = ("/review", "/export")
BODY_IDLE_TIMEOUT_SECONDS = 30.0
# Requests whose body is still arriving. They are counted apart from pending requests, so that
# stalled uploads cannot fill the inference queue.
MAX_CONCURRENT_UPLOADS = 256
# Requests whose body is complete and whose response has not been sent. Small bodies have their own
# limit, so that long reports cannot lock them out.
MAX_PENDING_REQUESTS = LIMITS["queue"]
MAX_PENDING_SMALL_REQUESTS = 256
# The total size of the bodies of all requests in progress. A small body is accepted beyond it.
MAX_BUFFERED_BYTES = 500_000_000
# The status that is counted when a client disconnects before the response, as in nginx.
_CLIENT_CLOSED_REQUEST = 499


class RequestMiddleware:
    """Authorizes each HTTP request, enforces size, time and concurrency limits, and counts it."""

    def __init__(
        self, app: ASGIApp, token: str | None, metrics: RequestMetrics, shutdown: ShutdownSignal
    ) -> None:
        self.app = app
        self.expected_authorization = f"Bearer {token}".encode() if token else None
        self.metrics = metrics
        self.shutdown = shutdown
        self.uploads: set[object] = set()
        self.pending_requests: set[object] = set()
        self.pending_small_requests: set[object] = set()
        self.buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, has_responded = time.perf_counter(), False

        def record_status(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            latency_seconds = time.perf_counter() - start_time
            self.metrics.record_response(ResponseSample(route, status, latency_seconds))

        async def send_with_metrics(message: Message) -> None:
            nonlocal has_responded
            if message["type"] == "http.response.start":
                has_responded = True
                record_status(message["status"])
            await send(message)

        try:
            async with self.shutdown.cancel_on_shutdown():
                await self._call_with_limits(scope, receive, send_with_metrics)
        except ShutdownError:
            if not has_responded:
                response = JSONResponse({"detail": "The server is shutting down."}, 503)
                await response(scope, receive, send_with_metrics)
        except (asyncio.CancelledError, Exception) as error:
            # Ray Serve cancels this task when the client disconnects.
            if not has_responded:
                record_status(500 if isinstance(error, Exception) else _CLIENT_CLOSED_REQUEST)
            raise

    async def _call_with_limits(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_multipart = headers.get("content-type", "").startswith("multipart/")
        is_upload = is_multipart or scope["path"].endswith(_GRAPH_PATHS)
        max_bytes = LIMITS["upload_bytes" if is_upload else "body_bytes"]
        content_length = headers.get("content-length", "")
        declared_bytes = int(content_length) if content_length.isdecimal() else 0
        request_key, received_bytes, is_body_complete = object(), 0, False

        async def receive_with_limits() -> Message:
            nonlocal received_bytes, is_body_complete
            if is_body_complete:  # only a disconnect can follow the body
                return await receive()
            _check_body_size(declared_bytes, max_bytes)
            _acquire_slot(self.uploads, request_key, MAX_CONCURRENT_UPLOADS, "uploads")
            message = await _receive_body_chunk(receive)
            chunk_bytes = len(message.get("body", b""))
            received_bytes += chunk_bytes
            self.buffered_bytes += chunk_bytes
            _check_body_size(received_bytes, max_bytes)
            is_small = received_bytes <= MAX_SMALL_BODY_BYTES
            if not is_small and self.buffered_bytes > MAX_BUFFERED_BYTES:
                detail = f"The limit of {MAX_BUFFERED_BYTES:,} buffered request bytes is reached."
                raise HTTPException(503, detail)
            if not message.get("more_body"):
                is_body_complete = True
                self.uploads.remove(request_key)
                self._acquire_pending_slot(request_key, is_small)
            return message

        app = self._get_access_error(scope, headers) or self.app
        try:
            await app(scope, receive_with_limits, send)
        finally:
            self.buffered_bytes -= received_bytes
            for slots in (self.uploads, self.pending_requests, self.pending_small_requests):
                slots.discard(request_key)

    def _acquire_pending_slot(self, request_key: object, is_small: bool) -> None:
        if is_small:
            slots = self.pending_small_requests
            _acquire_slot(slots, request_key, MAX_PENDING_SMALL_REQUESTS, "small requests")
        else:
            _acquire_slot(self.pending_requests, request_key, MAX_PENDING_REQUESTS, "requests")

    def _get_access_error(self, scope: Scope, headers: Headers) -> JSONResponse | None:
        """Return the 401 or 403 response for an unauthorized request, otherwise None."""
        if self.expected_authorization is None:
            if is_local_request(headers.get("host", ""), headers.get("origin")):
                return None
            detail = (
                f"Without {TOKEN_VARIABLE}, the Host header must be localhost or a loopback "
                "address, and the Origin header, if present, must match it."
            )
            return JSONResponse({"detail": detail}, 403)
        # Ray Serve passes the application's route prefix as `root_path`.
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        authorization = headers.get("authorization", "").encode("latin-1")
        if path in PUBLIC_PATHS or secrets.compare_digest(
            authorization, self.expected_authorization
        ):
            return None
        return JSONResponse({"detail": "Send Authorization: Bearer TOKEN."}, 401)


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"The request body exceeds the limit of {max_bytes:,} bytes.")


def _acquire_slot(slots: set[object], request_key: object, capacity: int, kind: str) -> None:
    if request_key not in slots and len(slots) >= capacity:
        raise HTTPException(503, f"The limit of {capacity} concurrent {kind} is reached.")
    slots.add(request_key)


async def _receive_body_chunk(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(BODY_IDLE_TIMEOUT_SECONDS):
            message = await receive()
    except TimeoutError:
        detail = f"No request body data arrived for {BODY_IDLE_TIMEOUT_SECONDS:g} seconds."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    if message["type"] == "http.disconnect":
        raise HTTPException(400, "The client disconnected before the request body was complete.")
    return message
