"""Apply review actions and export filters to an analysis."""

from collections.abc import Iterable
from dataclasses import replace

from threatweave.models.common.errors import UserError
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.graph.types import Analysis, DocumentSpan, Node
from threatweave.serve.review import edges, nodes
from threatweave.serve.review.actions import (
    AcceptOrRejectNode,
    Action,
    AddNode,
    EdgeAction,
    MergeNodes,
    RetypeEdge,
    RetypeNode,
    SetRole,
)


def apply_actions(analysis: Analysis, actions: Iterable[Action]) -> Analysis:
    """Apply `actions` in order, and append a description of each to `Analysis.review`."""
    for action in actions:
        if isinstance(action, EdgeAction | RetypeEdge):
            analysis, description = _apply_edge_action(analysis, action)
        elif isinstance(action, AddNode):
            span = DocumentSpan(action.document, action.start, action.end)
            analysis = nodes.add_node(analysis, span, action.type, action.name, EntityLinker.load())
            description = f"Added {action.type} {action.name or analysis.get_quote(span)}"
        else:
            analysis, description = _apply_node_action(analysis, action)
        analysis = replace(analysis, review=[*analysis.review, description])
    return analysis


def apply_filters(analysis: Analysis, *, min_score: float, infer: bool) -> Analysis:
    """Return `analysis` without scores below `min_score` and, unless `infer`, inferred edges."""
    if not infer:
        analysis = edges.remove_inferred_edges(analysis)
    return analysis.filter_by_score(min_score)


def _apply_node_action(
    analysis: Analysis, action: AcceptOrRejectNode | RetypeNode | SetRole | MergeNodes
) -> tuple[Analysis, str]:
    node = _get_node(analysis, action.node)
    match action:
        case RetypeNode(type=entity_type):
            analysis = nodes.retype_node(analysis, node, entity_type, EntityLinker.load())
            return analysis, f"Retyped {node.name} as {entity_type}"
        case SetRole(role=role):
            return nodes.set_role(analysis, node, role), f"Marked {node.name} as {role}"
        case MergeNodes():
            target = _get_node(analysis, action.into)
            return nodes.merge_nodes(
                analysis, node, target
            ), f"Merged {node.name} into {target.name}"
        case AcceptOrRejectNode(action="accept_node"):
            return nodes.accept_node(analysis, node), f"Accepted {node.name}"
        case _:
            return nodes.reject_node(analysis, node), f"Rejected {node.name}"


def _apply_edge_action(analysis: Analysis, action: EdgeAction | RetypeEdge) -> tuple[Analysis, str]:
    head, tail = _get_node(analysis, action.head), _get_node(analysis, action.tail)
    triple = f"{head.name} {action.type} {tail.name}"
    if action.action == "add_edge":
        return edges.add_edge(analysis, head, action.type, tail), f"Added {triple}"
    edges_by_key = {(edge.head, edge.type, edge.tail): edge for edge in analysis.edges}
    if not (edge := edges_by_key.get((head.id, action.type, tail.id))):
        raise UserError(f"The graph has no edge {triple!r}.")
    match action:
        case RetypeEdge(new_type=new_type):
            return edges.retype_edge(analysis, edge, new_type), f"Retyped {triple} as {new_type}"
        case EdgeAction(action="reverse_edge"):
            return edges.reverse_edge(analysis, edge), f"Reversed {triple}"
        case EdgeAction(action="accept_edge"):
            return edges.accept_edge(analysis, edge), f"Accepted {triple}"
        case _:
            return edges.reject_edges(analysis, [edge]), f"Rejected {triple}"


def _get_node(analysis: Analysis, node_id: int) -> Node:
    for node in analysis.nodes:
        if node.id == node_id:
            return node
    raise UserError(f"The graph has no node with id={node_id}.")
