"""Serialize an analysis as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from threatweave.serve.graph.types import Analysis, DocumentSpan, Node
from threatweave.serve.outputs.selection import remove_references

type Row = dict[str, object]

COLUMNS = (
    *("head", "head_type", "head_id", "relation", "tail", "tail_type", "tail_id"),
    *("score", "inferred", "document", "page", "evidence", "tlp"),
)
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel decodes the file with the local code page
_FORMULA_START = re.compile(r"^(?=\s*[=+@＝＋＠－-]|[\t\r])")
# In locales whose list separator is ";", a spreadsheet starts a cell after each one, even quoted.
_FORMULA_AFTER_SEMICOLON = re.compile(r"(?<=;)(?=\s*\"*[=+@-])")


def render_csv(analysis: Analysis) -> str:
    """Return one row per evidence sentence of each edge, then one per node without edges."""
    return write_table(COLUMNS, _iter_rows(remove_references(analysis)))


def write_table(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """Return `rows` as CSV with a header, escaping every cell that could run as a formula."""
    buffer = io.StringIO()
    buffer.write(_BYTE_ORDER_MARK)
    writer = csv.DictWriter(buffer, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _escape_formulas(cell) for column, cell in row.items()})
    return buffer.getvalue()


def _iter_rows(analysis: Analysis) -> Iterator[Row]:
    nodes = {node.id: node for node in analysis.nodes}
    for edge in analysis.edges:
        for evidence in edge.evidence:
            yield {
                **_get_node_cells(nodes[edge.head], "head"),
                "relation": edge.type,
                **_get_node_cells(nodes[edge.tail], "tail"),
                "score": evidence.score,
                "inferred": str(evidence.inferred).lower(),
                "page": evidence.page,
                **get_source_cells(analysis, evidence),
            }
    connected_ids = analysis.get_connected_ids()
    for node in analysis.nodes:
        if node.id not in connected_ids:
            yield {
                **_get_node_cells(node, "head"),
                "score": node.score,
                **get_source_cells(analysis, node.mentions[0]),
            }


def _get_node_cells(node: Node, role: str) -> Row:
    link_id = node.link.id if node.link else ""
    return {role: node.name, f"{role}_type": node.type, f"{role}_id": link_id}


def get_source_cells(analysis: Analysis, span: DocumentSpan) -> Row:
    """Return the `document`, `evidence` and `tlp` cells for `span`."""
    return {
        "document": analysis.documents[span.document].id or str(span.document + 1),
        "evidence": analysis.get_quote(span),
        "tlp": analysis.tlp,
    }


def _escape_formulas(cell: object) -> object:
    """Insert an apostrophe wherever a spreadsheet would start a formula."""
    if not isinstance(cell, str):
        return cell
    return _FORMULA_AFTER_SEMICOLON.sub("'", _FORMULA_START.sub("'", cell))
