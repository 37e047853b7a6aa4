"""Add roles and ports to a graph's indicator nodes, and add nodes for host artifacts."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from threatweave.models.data.records import Record, Span
from threatweave.models.text.host_artifacts import find_host_artifacts
from threatweave.models.text.indicators import INDICATOR_TYPE, PatternMatch, find_pattern_matches
from threatweave.models.text.structure import Outline
from threatweave.serve.documents import Document
from threatweave.serve.graph.coreference import find_subjects
from threatweave.serve.graph.indicators.roles import INDICATES_RELATION, assign_roles, merge_roles
from threatweave.serve.graph.types import DocumentSpan, Edge, Evidence, IndicatorRole, Node

# A rule, not a model, attaches a host artifact to a threat, so the score is not a probability.
ARTIFACT_EDGE_SCORE = 0.5

type Graph = tuple[list[Node], list[Edge]]


def apply_roles(
    graph: Graph, records: Sequence[Record], pattern_matches: Sequence[Sequence[PatternMatch]]
) -> Graph:
    """Set each indicator's role and port, given each record's matches.

    A reference loses all of its edges, and a benign indicator loses its `indicates` edges.
    """
    nodes, edges = graph
    if not any(node.kind for node in nodes):
        return graph
    roles: dict[str, list[IndicatorRole]] = defaultdict(list)
    ports: dict[str, int | None] = {}
    for record, matches in zip(records, pattern_matches, strict=True):
        indicators = [match for match in matches if match.entity_type == INDICATOR_TYPE]
        for value, role in assign_roles(record, indicators).items():
            roles[value].append(role)
        for match in indicators:
            ports[match.value] = ports.get(match.value) or match.port
    nodes = [
        replace(node, role=merge_roles(roles[node.name]), port=ports[node.name])
        if node.kind
        else node
        for node in nodes
    ]
    roles_by_id = {node.id: node.role for node in nodes}
    return nodes, [
        edge
        for edge in edges
        if "reference" not in (roles_by_id[edge.head], roles_by_id[edge.tail])
        and not (edge.type == INDICATES_RELATION and roles_by_id[edge.head] == "benign")
    ]


def add_host_artifacts(
    graph: Graph, records: Sequence[Record], documents: Sequence[Document]
) -> Graph:
    """Add a node for each file, registry key and mutex in `records`.

    In a record that has inferred relations, a malicious one indicates the threat being described.
    """
    nodes, edges = graph
    threat_ids = {mention: node.id for node in nodes for mention in node.mentions}
    first_id = max((node.id for node in nodes), default=-1) + 1
    artifact_nodes: dict[tuple[str, str], Node] = {}
    evidence_by_pair: dict[tuple[int, int], list[Evidence]] = defaultdict(list)
    for document_index, (record, document) in enumerate(zip(records, documents, strict=True)):
        malicious_mentions = []
        for match, role in find_artifact_roles(record):
            key = (match.kind, match.value if "/" in match.value else match.value.lower())
            node = artifact_nodes.get(key) or _make_node(first_id + len(artifact_nodes), match)
            node.mentions.append(DocumentSpan(document_index, match.start, match.end))
            artifact_nodes[key] = replace(node, role=merge_roles([role, node.role or role]))
            if role == "malicious":
                malicious_mentions.append((node.id, Span(match.start, match.end)))
        if malicious_mentions and record.inferred_relations is not None:
            for node_id, evidence in _find_evidence(
                record, document, document_index, malicious_mentions
            ):
                tail = DocumentSpan(document_index, evidence.tail.start, evidence.tail.end)
                if tail in threat_ids:
                    evidence_by_pair[node_id, threat_ids[tail]].append(evidence)
    artifact_edges = [
        Edge(head, tail, INDICATES_RELATION, ARTIFACT_EDGE_SCORE, inferred=True, evidence=evidence)
        for (head, tail), evidence in evidence_by_pair.items()
    ]
    return [*nodes, *artifact_nodes.values()], [*edges, *artifact_edges]


def find_artifact_roles(record: Record) -> list[tuple[PatternMatch, IndicatorRole]]:
    """Return each host artifact of `record` that is not a part of another indicator."""
    artifacts = list(find_host_artifacts(record.text))
    if not artifacts:
        return []
    pattern_matches = list(find_pattern_matches(record.text))
    others = [match for match in pattern_matches if match.kind in ("url", "email", "domain")]
    other_starts = [match.start for match in others]

    def is_inside_other(artifact: PatternMatch) -> bool:
        index = bisect_left(other_starts, artifact.start + 1) - 1
        return index >= 0 and artifact.start < others[index].end

    artifacts = [artifact for artifact in artifacts if not is_inside_other(artifact)]
    roles = assign_roles(record, artifacts, pattern_matches)
    return [(artifact, roles[artifact.value]) for artifact in artifacts]


def _make_node(node_id: int, match: PatternMatch) -> Node:
    return Node(
        id=node_id,
        type=INDICATOR_TYPE,
        name=match.value,
        aliases=[],
        link=None,
        score=1.0,
        mentions=[],
        kind=match.kind,
    )


def _find_evidence(
    record: Record, document: Document, document_index: int, mentions: Sequence[tuple[int, Span]]
) -> Iterator[tuple[int, Evidence]]:
    """Yield the node id of each of `mentions` that has a threat, with the evidence for it."""
    outline = Outline(record.text, record.blocks)
    subjects = find_subjects(record, [span.start for _, span in mentions])
    for (node_id, span), subject in zip(mentions, subjects, strict=True):
        if subject is None:
            continue
        sentence = outline.sentences[outline.get_sentence_index(span.start)]
        evidence = Evidence(
            document=document_index,
            start=sentence.start,
            end=max(sentence.end, span.end),
            page=document.page_at(sentence.start),
            score=ARTIFACT_EDGE_SCORE,
            inferred=True,
            head=span,
            tail=Span(subject.start, subject.end),
        )
        yield node_id, evidence
