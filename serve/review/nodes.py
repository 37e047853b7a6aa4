"""Accept, reject, retype, merge and add nodes."""

from dataclasses import replace

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity
from threatweave.models.text.host_artifacts import find_host_artifacts
from threatweave.models.text.indicators import INDICATOR_TYPE, find_pattern_matches
from threatweave.models.text.words import normalize_text
from threatweave.serve.graph.build import ALIAS_RELATION
from threatweave.serve.graph.entity_linking import EntityLinker, make_name_key
from threatweave.serve.graph.graph_file import is_valid_span
from threatweave.serve.graph.types import Analysis, DocumentSpan, IndicatorRole, Node
from threatweave.serve.review.edges import combine_duplicate_edges, reject_edges
from threatweave.serve.review.records import add_entity, update_entities


def accept_node(analysis: Analysis, node: Node) -> Analysis:
    """Store `node` under its id, as accepted with a score of 1, so that it passes every filter."""
    node = replace(node, score=1.0, accepted=True)
    nodes = {other.id: other for other in analysis.nodes} | {node.id: node}
    return replace(analysis, nodes=list(nodes.values()))


def reject_node(analysis: Analysis, node: Node) -> Analysis:
    """Remove `node` with its edges and mentions."""
    return replace(
        analysis,
        nodes=[other for other in analysis.nodes if other.id != node.id],
        edges=[edge for edge in analysis.edges if node.id not in (edge.head, edge.tail)],
        documents=update_entities(analysis.documents, node.mentions, lambda entity: None),
    )


def set_role(analysis: Analysis, node: Node, role: IndicatorRole) -> Analysis:
    """Set the role of an indicator. One that is not malicious no longer indicates a threat."""
    if not node.kind:
        raise UserError(f"{node.name} is not an indicator, so it has no role.")
    if role != "malicious":
        edges = [
            edge for edge in analysis.edges if (edge.head, edge.type) == (node.id, "indicates")
        ]
        analysis = reject_edges(analysis, edges)
    return accept_node(analysis, replace(node, role=role))


def retype_node(analysis: Analysis, node: Node, entity_type: str, linker: EntityLinker) -> Analysis:
    """Change the type of `node` and its mentions, and link it again under that type."""
    if node.kind or entity_type == INDICATOR_TYPE:
        raise UserError("An indicator's type follows from its value. Reject it, or set its role.")
    if entity_type != node.type:
        link = linker.find_link(entity_type, node.name)
        node = replace(node, type=entity_type, link=link, tactics=[])
    return _merge_into_duplicate(accept_node(_retype_mentions(analysis, node), node), node)


def merge_nodes(analysis: Analysis, source: Node, target: Node) -> Analysis:
    """Move the names, mentions and edges of `source` to `target`, which keeps its name and type."""
    if source.id == target.id:
        raise UserError(f"Cannot merge {source.name} into itself.")
    if (source.kind or target.kind) and (source.kind, source.name) != (target.kind, target.name):
        raise UserError("An indicator cannot be merged: each value is a node of its own.")
    node_ids = {source.id, target.id}
    internal_edges = [edge for edge in analysis.edges if {edge.head, edge.tail} == node_ids]
    # An alias relation remains true of the two names, so the records keep it.
    analysis = reject_edges(analysis, [e for e in internal_edges if e.type != ALIAS_RELATION])

    def redirect_node_id(node_id: int) -> int:
        return target.id if node_id == source.id else node_id

    edges = combine_duplicate_edges(
        replace(edge, head=redirect_node_id(edge.head), tail=redirect_node_id(edge.tail))
        for edge in analysis.edges
        if {edge.head, edge.tail} != node_ids
    )
    names = dict.fromkeys([*target.aliases, source.name, *source.aliases])
    mentions = {*target.mentions, *source.mentions}
    merged = replace(
        target,
        aliases=[name for name in names if name != target.name],
        mentions=sorted(mentions, key=lambda span: (span.document, span.start)),
    )
    if not target.link and source.link and source.type == target.type:
        # A linked node has its canonical name, from which threat platforms derive its id.
        aliases = [name for name in (target.name, *merged.aliases) if name != source.name]
        merged = replace(
            merged, name=source.name, aliases=aliases, link=source.link, tactics=source.tactics
        )
    nodes = [node for node in analysis.nodes if node.id != source.id]
    analysis = replace(analysis, nodes=nodes, edges=edges)
    return accept_node(_retype_mentions(analysis, merged), merged)


def add_node(
    analysis: Analysis, span: DocumentSpan, entity_type: str, name: str | None, linker: EntityLinker
) -> Analysis:
    """Add `span` as a mention, to the node that has its name or else to a new node."""
    if not is_valid_span(analysis, span) or not analysis.get_quote(span):
        raise UserError(f"The span {span.start}-{span.end} is blank or outside its document.")
    record = analysis.documents[span.document]
    text = record.text[span.start : span.end]
    if name is None:
        start = span.end - len(text.lstrip())
        span = DocumentSpan(span.document, start, start + len(text.strip()))
        for entity in record.entities:
            if entity.start < span.end and span.start < entity.end:
                mention = record.text[entity.start : entity.end]
                raise UserError(f"The selection overlaps the mention {mention!r}. Reject it first.")
        documents = list(analysis.documents)
        entity = Entity(span.start, span.end, entity_type, text.strip(), score=1.0)
        documents[span.document] = add_entity(record, entity)
        analysis = replace(analysis, documents=documents)
    node_id = max((node.id for node in analysis.nodes), default=-1) + 1
    node = _build_node(node_id, entity_type, name or text.strip(), span, linker)
    return _merge_into_duplicate(accept_node(analysis, node), node)


def _build_node(
    node_id: int, entity_type: str, text: str, span: DocumentSpan, linker: EntityLinker
) -> Node:
    matches = [match for match in find_pattern_matches(text) if match.entity_type == entity_type]
    if entity_type == INDICATOR_TYPE and not matches:
        matches = list(find_host_artifacts(text))
    name = matches[0].value if matches else normalize_text(text)
    if entity_type != INDICATOR_TYPE:
        link = linker.find_link(entity_type, name)
        return Node(node_id, entity_type, link.name if link else name, [], link, 1.0, [span])
    if len(matches) != 1:
        raise UserError(f"The selection contains {len(matches)} indicators. Select exactly one.")
    kind, port = matches[0].kind, matches[0].port
    return Node(node_id, entity_type, name, [], None, 1.0, [span], kind, "malicious", port)


def _merge_into_duplicate(analysis: Analysis, node: Node) -> Analysis:
    """Merge `node` into another node that has its link, or its type and name, if there is one."""
    key = make_name_key(node.type, node.name)
    for other in analysis.nodes:
        if node.kind or other.kind:
            is_duplicate = (other.kind, other.name) == (node.kind, node.name)
        elif node.link and other.link:
            is_duplicate = (other.link.source, other.link.id) == (node.link.source, node.link.id)
        else:
            names = other.name, *other.aliases
            is_duplicate = any(make_name_key(other.type, name) == key for name in names)
        if is_duplicate and other.id != node.id:
            return merge_nodes(analysis, node, other)
    return analysis


def _retype_mentions(analysis: Analysis, node: Node) -> Analysis:
    documents = update_entities(
        analysis.documents, node.mentions, lambda entity: replace(entity, type=node.type)
    )
    return replace(analysis, documents=documents)
