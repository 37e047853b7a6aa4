"""Parse and validate the `graph` output format, which is also the format of a saved review."""

from collections.abc import Iterator
from datetime import date

from pydantic import TypeAdapter, ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.text.host_artifacts import HOST_ARTIFACT_KINDS
from threatweave.models.text.indicators import HASH_ALGORITHMS_BY_LENGTH
from threatweave.serve.graph.types import Analysis, DocumentSpan, Node

_ANALYSIS_ADAPTER = TypeAdapter(Analysis)
_INDICATOR_KINDS = ("url", "email", "domain", "ipv4", "ipv6", "hash", *HOST_ARTIFACT_KINDS)


def parse_graph(name: str, content: str | bytes) -> Analysis:
    """Return the analysis in `content`. Errors refer to it as `name`."""
    try:
        analysis = _ANALYSIS_ADAPTER.validate_json(content)
    except ValidationError as error:
        details = format_validation_errors(error.errors())
        if "trailing characters" in details:
            details = "it has several graphs. Extract with --merge, or with --out for a file each."
        raise UserError(f"{name} is not a graph from `extract --format graph`: {details}") from None
    validate_graph(name, analysis)
    return analysis


def validate_graph(name: str, analysis: Analysis) -> None:
    """Raise `UserError` if `analysis` has an invalid reference, offset, score or date."""
    if inconsistency := next(_iter_inconsistencies(analysis), None):
        raise UserError(f"{name} is not a valid graph: {inconsistency}.")


def is_valid_span(analysis: Analysis, span: DocumentSpan) -> bool:
    """Return whether `span` is a non-empty range in one of the documents."""
    return 0 <= span.document < len(analysis.documents) and (
        0 <= span.start < span.end <= len(analysis.documents[span.document].text)
    )


def _iter_inconsistencies(analysis: Analysis) -> Iterator[str]:
    if len(analysis.metadata) not in (0, len(analysis.documents)):
        yield "`metadata` must have one entry per document"
    for metadata in analysis.metadata:
        try:
            date.fromisoformat(metadata.published or "1970-01-01")
        except ValueError:
            yield f"published={metadata.published!r} is not a date in the form YYYY-MM-DD"
    node_ids = {node.id for node in analysis.nodes}
    if len(node_ids) < len(analysis.nodes):
        yield "two nodes have the same id"
    for node in analysis.nodes:
        if not node.mentions or not all(is_valid_span(analysis, span) for span in node.mentions):
            yield f"node {node.id} needs at least one mention, and each must be inside its document"
        if not _has_valid_kind(node):
            yield f"node {node.id} is not an indicator of kind={node.kind!r}"
        if not 0 <= node.score <= 1:
            yield f"node {node.id} has score={node.score}, which is not between 0 and 1"
    if len({(edge.head, edge.type, edge.tail) for edge in analysis.edges}) < len(analysis.edges):
        yield "two edges have the same head, type and tail"
    for index, edge in enumerate(analysis.edges):
        if not {edge.head, edge.tail} <= node_ids:
            yield f"edge {index} refers to a node that does not exist"
        if not edge.evidence or not all(is_valid_span(analysis, span) for span in edge.evidence):
            yield f"edge {index} needs evidence, all of which must be inside its document"
        if not 0 <= edge.score <= 1:
            yield f"edge {index} has score={edge.score}, which is not between 0 and 1"


def _has_valid_kind(node: Node) -> bool:
    if node.kind == "hash":
        return len(node.name) in HASH_ALGORITHMS_BY_LENGTH
    return node.kind is None or node.kind in _INDICATOR_KINDS
