"""Serialize the indicators of an analysis as a CSV table."""

from collections import defaultdict

from threatweave.models.text.indicators import HASH_ALGORITHMS_BY_LENGTH
from threatweave.serve.graph.types import Analysis, Node
from threatweave.serve.outputs.csv import Row, get_source_cells, write_table

COLUMNS = ("type", "value", "role", "threat", "port", "document", "evidence", "tlp")
_ROLE_ORDER = ("malicious", None, "benign", "reference")


def render_iocs(analysis: Analysis) -> str:
    """Return one row per indicator, malicious ones first, with the threats that it indicates."""
    names = {node.id: node.name for node in analysis.nodes}
    threat_names: dict[int, list[str]] = defaultdict(list)
    for edge in analysis.edges:
        if edge.type == "indicates":
            threat_names[edge.head].append(names[edge.tail])
    indicators = [node for node in analysis.nodes if node.kind]
    indicators.sort(key=lambda node: _ROLE_ORDER.index(node.role))
    rows: list[Row] = [
        {
            "type": get_indicator_type(node),
            "value": node.name,
            "role": node.role,
            "threat": " | ".join(threat_names[node.id]),
            "port": node.port,
            **get_source_cells(analysis, node.mentions[0]),
        }
        for node in indicators
    ]
    return write_table(COLUMNS, rows)


def get_indicator_type(node: Node) -> str:
    """Return the `kind` of an indicator node, or for a hash its algorithm, such as `sha256`."""
    if node.kind == "hash":
        return HASH_ALGORITHMS_BY_LENGTH[len(node.name)].lower().replace("-", "")
    return str(node.kind)
