"""The FastAPI application, which is independent of the server that runs it."""

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.serve.documents import TooLarge
from threatweave.serve.extractor import Extractor
from threatweave.serve.http.extraction import run_extraction
from threatweave.serve.http.inference_queue import InferenceQueue
from threatweave.serve.http.metrics import LocalRequestMetrics, RequestMetrics
from threatweave.serve.http.middleware import RequestMiddleware
from threatweave.serve.http.model_reloader import ModelReloader
from threatweave.serve.http.review_routes import create_review_router
from threatweave.serve.http.schemas import LIMITS, ClassifyRequest, ExplainRequest, ExtractQuery
from threatweave.serve.http.shutdown import ShutdownSignal
from threatweave.serve.http.uploads import EXTRACT_OPENAPI_EXTRA, read_request_documents
from threatweave.serve.web import Page, render_docs_page, render_main_page

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body cannot be parsed"},
    401: {"description": "The API token is missing or incorrect"},
    403: {"description": "No API token is set, and Host or Origin is not local"},
    408: {"description": "The request body timed out"},
    413: {"description": "The request exceeds a limit listed in /info"},
    415: {"description": "The content type is not supported"},
    422: {"description": "The input is invalid; `detail` names the cause"},
    503: {"description": "The server is overloaded or shutting down"},
}
# LIME scores hundreds of perturbed copies of a text, which determines its priority.
_EXPLAIN_COST_FACTOR = 1_000


def create_app(
    source: Extractor | ModelReloader,
    token: str | None = None,
    *,
    metrics: RequestMetrics | None = None,
    shutdown: ShutdownSignal | None = None,
) -> FastAPI:
    """Create the application for a fixed extractor, or for a reloader's current one.

    With `token`, every route outside `middleware.PUBLIC_PATHS` requires it as a bearer token.
    """
    # FastAPI's built-in documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(
        title="Threatweave",
        version=version("threatweave"),
        docs_url=None,
        redoc_url=None,
        # Only declares the token to Swagger UI. `RequestMiddleware` enforces it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    metrics = metrics or LocalRequestMetrics()
    shutdown = shutdown or ShutdownSignal()
    app.add_middleware(RequestMiddleware, token=token, metrics=metrics, shutdown=shutdown)
    app.exception_handler(UserError)(_handle_user_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    inference_queue = InferenceQueue()

    def get_extractor() -> Extractor:
        return source.extractor if isinstance(source, ModelReloader) else source

    # A route's `name` determines its OpenAPI operation ID, which generated clients depend on.
    @app.post(
        "/extract", name="extract", openapi_extra=EXTRACT_OPENAPI_EXTRA, responses=_ERROR_RESPONSES
    )
    async def extract_reports(
        request: Request, query: Annotated[ExtractQuery, Query()]
    ) -> Response:
        """Return one record per text or file, in order, or one graph of all in another `format`."""
        documents, errors = await read_request_documents(request)
        return await run_extraction(inference_queue, get_extractor, documents, errors, query)

    @app.post("/classify", name="classify", responses=_ERROR_RESPONSES)
    async def classify_pair(request: ClassifyRequest) -> dict[str, Any]:
        """Return Bert-Vote's label for two mentions, with each member's top three labels."""
        return await inference_queue.run_task(
            lambda: get_extractor().classify(request.to_record()),
            character_count=len(request.text),
        )

    @app.post("/explain", name="explain", responses=_ERROR_RESPONSES)
    async def explain_pair(request: ExplainRequest) -> dict[str, Any]:
        """Return each word's LIME weight for Bert-Vote's label."""
        return await inference_queue.run_task(
            lambda: get_extractor().explain(request.to_record(), request.label),
            character_count=len(request.text) * _EXPLAIN_COST_FACTOR,
        )

    @app.get("/info", name="info")
    async def get_info() -> dict[str, Any]:
        """Return the model's name, training data and labels, and the server's limits."""
        return get_extractor().get_info() | {
            "limits": LIMITS,
            "infer_by_default": get_extractor().infers_by_default,
            "swap_fault": source.reload_error if isinstance(source, ModelReloader) else None,
        }

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Return 200 once the model is loaded."""
        return {"status": "ok"}

    @app.get("/metrics", name="metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return request counts and latencies in the Prometheus text format."""
        return Response(await metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def get_main_page() -> HTMLResponse:
        return _build_page_response(render_main_page())

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> HTMLResponse:
        return _build_page_response(render_docs_page())

    app.include_router(create_review_router(inference_queue), responses=_ERROR_RESPONSES)
    return app


def _build_page_response(page: Page) -> HTMLResponse:
    return HTMLResponse(page.html, headers={"Content-Security-Policy": page.security_policy})


async def _handle_user_error(request: Request, error: UserError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 422)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
    is_json = "json" in request.headers.get("content-type", "")
    if not is_json and any(field_error["loc"][0] == "body" for field_error in error.errors()):
        return JSONResponse({"detail": "Send Content-Type: application/json."}, 415)
    # The message can quote a key from the request, which may contain a lone surrogate.
    detail = format_validation_errors(error.errors()).encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, 422)
