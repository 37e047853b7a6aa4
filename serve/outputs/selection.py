"""Decide which nodes are exported as intelligence, and which of them are public knowledge."""

import re
from collections.abc import Callable
from dataclasses import replace

from threatweave.serve.graph.types import Analysis, Node

_ATTACK_ID = re.compile(r"[TSG][01]\d{3}(\.\d{3})?")
_CVE_ID = re.compile(r"CVE-\d{4}-\d+")
# A group gets such a name when it is published, so these are public even without the galaxy.
_PUBLISHED_GROUP_NAME = re.compile(r"(APT|FIN)[ -]?\d+", re.IGNORECASE)
# Names of these types describe the context of an intrusion, and every platform shares them.
_CONTEXT_TYPES = ("Location", "Sector", "Product", "Time")


def get_attack_id(node: Node) -> str | None:
    """Return the ATT&CK id that `node` is linked to or named by."""
    if node.link and node.link.source == "mitre-attack":
        return node.link.id
    return node.name if _ATTACK_ID.fullmatch(node.name) else None


def get_cve_ids(node: Node) -> list[str]:
    """Return the CVE ids among the names of `node`."""
    return [name for name in (node.name, *node.aliases) if _CVE_ID.fullmatch(name)]


def is_public(node: Node) -> bool:
    """Return whether other sources know the entity, so that a platform may already hold it."""
    return bool(
        node.type in _CONTEXT_TYPES
        or (node.link and node.link.source != "user")
        or get_attack_id(node)
        or get_cve_ids(node)
        or _PUBLISHED_GROUP_NAME.fullmatch(node.name)
    )


def remove_references(analysis: Analysis) -> Analysis:
    """Return `analysis` without the indicators that are citations or contacts."""
    return select_nodes(analysis, lambda node: node.role != "reference")


def select_intelligence(analysis: Analysis) -> Analysis:
    """Return `analysis` without references, and without names that nothing supports.

    A name is supported by an edge, a reviewer, or being a known threat, technique or CVE.
    """
    analysis = remove_references(analysis)
    connected_ids = analysis.get_connected_ids()

    def is_supported(node: Node) -> bool:
        is_known = node.type not in _CONTEXT_TYPES and (node.link or is_public(node))
        return bool(node.kind or node.accepted or is_known) or node.id in connected_ids

    return select_nodes(analysis, is_supported)


def select_nodes(analysis: Analysis, predicate: Callable[[Node], bool]) -> Analysis:
    """Return the subgraph of the nodes that satisfy `predicate`. The records are unchanged."""
    nodes = [node for node in analysis.nodes if predicate(node)]
    node_ids = {node.id for node in nodes}
    edges = [edge for edge in analysis.edges if {edge.head, edge.tail} <= node_ids]
    return replace(analysis, nodes=nodes, edges=edges)
