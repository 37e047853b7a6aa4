"""`/review` and `/export`, which take a saved graph and run no model."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field, ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.data.records import Record
from threatweave.serve.format_names import FormatName
from threatweave.serve.graph.graph_file import parse_graph, validate_graph
from threatweave.serve.graph.ignore_list import IgnoreList
from threatweave.serve.graph.types import Analysis, DocumentSpan, EntityLink, Node
from threatweave.serve.http.inference_queue import InferenceQueue
from threatweave.serve.http.schemas import RequestSchema
from threatweave.serve.outputs import OUTPUT_FORMATS
from threatweave.serve.outputs.directory import make_download_name
from threatweave.serve.review.actions import Action
from threatweave.serve.review.apply import apply_actions, apply_filters

_MAX_ACTIONS = 100
# Converting this many bytes of a graph takes about as long as extracting from one character.
_BYTES_PER_CHARACTER = 100
_EXAMPLE_LINK = EntityLink("mitre-attack", "G0007", "APT28", "Actor", matched="APT28")
_EXAMPLE_NODE = Node(0, "Actor", "APT28", [], _EXAMPLE_LINK, 0.9, [DocumentSpan(0, 0, 5)])
_EXAMPLE_GRAPH = Analysis(
    "example", [Record(text="APT28 returned.")], [_EXAMPLE_NODE], []
).to_json()
_EXAMPLE_REVIEW = {"graph": _EXAMPLE_GRAPH, "actions": [{"action": "accept_node", "node": 0}]}


class ReviewRequest(RequestSchema):
    """The body of `/review`."""

    graph: Analysis
    actions: list[Annotated[Action, Field(discriminator="action")]] = Field(max_length=_MAX_ACTIONS)


class ExportQuery(RequestSchema):
    """The query parameters of `/export`."""

    format: FormatName = "graph"
    min_score: float = Field(0, ge=0, le=1)
    infer: bool = Field(True, description="Keep the inferred edges.")


def create_review_router(queue: InferenceQueue) -> APIRouter:
    """Create the routes. They parse their bodies on `queue`, to keep the event loop responsive."""
    router = APIRouter()

    async def process_body(request: Request, handler: Callable[[bytes], Response]) -> Response:
        if "json" not in request.headers.get("content-type", ""):
            raise HTTPException(415, "Send Content-Type: application/json.")
        body = await request.body()
        return await queue.run_task(
            lambda: handler(body), character_count=len(body) // _BYTES_PER_CHARACTER
        )

    @router.post("/review", name="review", openapi_extra=_describe_body(_EXAMPLE_REVIEW))
    async def review_graph(request: Request) -> Response:
        """Apply `actions` to `graph`, which is in the `graph` format, and return the new graph."""
        return await process_body(request, _build_review_response)

    @router.post("/export", name="export", openapi_extra=_describe_body(_EXAMPLE_GRAPH))
    async def export_graph(request: Request, query: Annotated[ExportQuery, Query()]) -> Response:
        """Return the graph in the body in another `format`."""
        return await process_body(request, lambda body: _build_export_response(body, query))

    return router


def _describe_body(example: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "examples": [example]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _build_review_response(body: bytes) -> Response:
    try:
        request = ReviewRequest.model_validate_json(body)
    except ValidationError as error:
        raise UserError(format_validation_errors(error.errors())) from None
    validate_graph("`graph`", request.graph)
    analysis = apply_actions(request.graph, request.actions)
    return JSONResponse(IgnoreList.load().filter_analysis(analysis).to_json())


def _build_export_response(body: bytes, query: ExportQuery) -> Response:
    analysis = IgnoreList.load().filter_analysis(parse_graph("The body", body))
    analysis = apply_filters(analysis, min_score=query.min_score, infer=query.infer)
    response: Response
    if query.format == "json":
        suffix = ".json"
        response = JSONResponse({"documents": [record.to_json() for record in analysis.documents]})
    else:
        suffix, media_type, render = OUTPUT_FORMATS[query.format]
        response = Response(render(analysis), media_type=media_type)
    file_name = quote(make_download_name(analysis, query.format, suffix), safe="")
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{file_name}"
    return response
