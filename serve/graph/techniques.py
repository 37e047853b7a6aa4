"""Add a technique classifier's predictions to the graph, as nodes and `uses` edges."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from threatweave.models.data.attack import Technique, index_techniques
from threatweave.models.data.records import Entity, Record, Span
from threatweave.serve.documents import Document
from threatweave.serve.graph.coreference import find_subjects
from threatweave.serve.graph.entity_linking import normalize_name
from threatweave.serve.graph.types import Analysis, DocumentSpan, Edge, EntityLink, Evidence, Node

_TECHNIQUE_TYPE = "Technique"
_USES_RELATION = "uses"


def add_techniques(
    analysis: Analysis,
    documents: Sequence[Document],
    predictions: Sequence[Record],
    catalog: Iterable[Technique],
) -> Analysis:
    """Return `analysis` with the techniques in `predictions`.

    An edge from a threat that the evidence sentence does not name is added only if inference is
    on, which is when the extractor's record has `inferred_relations`.

    Args:
        analysis: The graph of `documents`.
        documents: The reports, which supply page numbers.
        predictions: The technique classifier's record for each report.
        catalog: The names, tactics and revoked ids of the classifier's labels.
    """
    graph = _GraphBuilder(analysis, index_techniques(catalog))
    for index, record in enumerate(analysis.documents):
        sentences = predictions[index].entities
        subjects = find_subjects(record, [sentence.start for sentence in sentences])
        for sentence, subject in zip(sentences, subjects, strict=True):
            node_id = graph.add_mention(index, sentence)
            if subject is None:
                continue
            evidence = Evidence(
                document=index,
                start=sentence.start,
                end=sentence.end,
                page=documents[index].page_at(sentence.start),
                score=sentence.score or 1.0,
                inferred=not sentence.start <= subject.start < sentence.end,
                head=Span(subject.start, subject.end),
                tail=Span(sentence.start, sentence.end),
            )
            if record.inferred_relations is not None or not evidence.inferred:
                graph.add_evidence(node_id, evidence)
    return replace(analysis, nodes=list(graph.nodes.values()), edges=list(graph.edges.values()))


class _GraphBuilder:
    """A copy of a graph, in which a technique that is both named and described is one node."""

    def __init__(self, analysis: Analysis, catalog: Mapping[str, Technique]) -> None:
        self._catalog = catalog
        self.nodes = {node.id: node for node in analysis.nodes}
        self.edges = {(edge.head, edge.tail, edge.type): edge for edge in analysis.edges}
        self._next_node_id = max(self.nodes, default=-1) + 1
        self._node_ids_by_mention = {
            mention: node.id for node in analysis.nodes for mention in node.mentions
        }
        self._node_ids_by_technique: dict[str, int] = {}
        self._unlinked_nodes_by_name: dict[str, Node] = {}
        for node in analysis.nodes:
            technique = catalog.get(node.link.id if node.link else node.name)
            if technique and node.type == _TECHNIQUE_TYPE:
                self.nodes[node.id] = _link_node(node, technique)
                self._node_ids_by_technique.setdefault(technique.id, node.id)
            elif node.type == _TECHNIQUE_TYPE and node.link is None:
                self._unlinked_nodes_by_name[_make_name_key(node.name)] = node

    def add_mention(self, document_index: int, sentence: Entity) -> int:
        """Add `sentence` to the node of the technique that is its type, and return the node id."""
        technique_id = sentence.type
        if technique_id not in self._node_ids_by_technique:
            technique = self._catalog.get(
                technique_id, Technique(id=technique_id, name=technique_id)
            )
            new_node = Node(self._next_node_id, _TECHNIQUE_TYPE, technique_id, [], None, 0.0, [])
            node = self._unlinked_nodes_by_name.pop(_make_name_key(technique.name), new_node)
            self.nodes[node.id] = _link_node(node, technique)
            self._node_ids_by_technique[technique_id] = node.id
            self._next_node_id = max(self._next_node_id, node.id + 1)
        node = self.nodes[self._node_ids_by_technique[technique_id]]
        mention = DocumentSpan(document_index, sentence.start, sentence.end)
        self.nodes[node.id] = replace(
            node, score=max(node.score, sentence.score or 1.0), mentions=[*node.mentions, mention]
        )
        return node.id

    def add_evidence(self, technique_node_id: int, evidence: Evidence) -> None:
        """Add `evidence` to the `uses` edge from its head mention's node, if that has one."""
        head_mention = DocumentSpan(evidence.document, evidence.head.start, evidence.head.end)
        head_id = self._node_ids_by_mention.get(head_mention)
        if head_id is None:
            return
        key = head_id, technique_node_id, _USES_RELATION
        previous = self.edges[key].evidence if key in self.edges else []
        self.edges[key] = Edge.from_evidence(*key, [*previous, evidence])


def _make_name_key(name: str) -> str:
    """Return a key that is equal for "scheduled tasks" and "Scheduled Task"."""
    return normalize_name(name).removesuffix("s")


def _link_node(node: Node, technique: Technique) -> Node:
    """Give `node` the current id and the tactics of `technique`, and its name if it has no link."""
    if node.link and node.link.id == technique.id:
        return replace(node, tactics=list(technique.tactics))
    matched = node.link.matched if node.link else node.name
    link = EntityLink("mitre-attack", technique.id, technique.name, _TECHNIQUE_TYPE, matched)
    return replace(node, name=technique.name, link=link, tactics=list(technique.tactics))
