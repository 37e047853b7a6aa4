"""Describe an edge and its evidence as text, for the formats that threat platforms import."""

from threatweave.serve.graph.types import Analysis, Edge, Node

_MAX_QUOTES = 5


def describe_edge(analysis: Analysis, edge: Edge, head: Node, tail: Node) -> str:
    """Return the edge as "head label tail", followed by its distinct evidence sentences."""
    summary = f"{head.name} {edge.type} {tail.name}"
    if edge.inferred:
        summary += " (inferred)"
    quotes = []
    for evidence in edge.evidence[:_MAX_QUOTES]:
        page_suffix = f" (page {evidence.page})" if evidence.page else ""
        quotes.append(f'"{analysis.get_quote(evidence)}"{page_suffix}')
    return "\n\n".join([summary, *dict.fromkeys(quotes)])


def describe_indicator(analysis: Analysis, node: Node) -> str:
    """Return how the report writes an indicator, with its port if it has one."""
    port_suffix = f" (port {node.port})" if node.port else ""
    return f"Written in the report as {analysis.get_quote(node.mentions[0])}{port_suffix}"
