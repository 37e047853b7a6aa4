"""Accept, reject, retype, reverse and add edges."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Span
from threatweave.models.text.sentences import split_sentences
from threatweave.serve.graph.types import Analysis, DocumentSpan, Edge, Evidence, Node
from threatweave.serve.review.records import add_relation, update_relations


def accept_edge(analysis: Analysis, edge: Edge) -> Analysis:
    """Mark `edge` as accepted with a score of 1, so that it passes every filter."""
    return _replace_edge(analysis, edge, edge)


def reject_edges(analysis: Analysis, edges: list[Edge]) -> Analysis:
    """Remove `edges` and the relations that are their evidence."""
    keys = {(edge.head, edge.type, edge.tail) for edge in edges}
    return replace(
        analysis,
        edges=[edge for edge in analysis.edges if (edge.head, edge.type, edge.tail) not in keys],
        documents=update_relations(analysis.documents, edges, lambda relation: None),
    )


def retype_edge(analysis: Analysis, edge: Edge, new_type: str) -> Analysis:
    """Change the type of `edge` and accept it."""
    return _replace_edge(analysis, edge, replace(edge, type=new_type))


def reverse_edge(analysis: Analysis, edge: Edge) -> Analysis:
    """Swap the head and the tail of `edge` and accept it."""
    evidence = [replace(item, head=item.tail, tail=item.head) for item in edge.evidence]
    reversed_edge = replace(edge, head=edge.tail, tail=edge.head, evidence=evidence)
    return _replace_edge(analysis, edge, reversed_edge)


def add_edge(analysis: Analysis, head: Node, label: str, tail: Node) -> Analysis:
    """Add an accepted edge whose evidence is the closest pair of the two nodes' mentions."""
    if head.id == tail.id:
        raise UserError(f"An edge needs two nodes, but its head and tail are both {head.name}.")
    evidence = _find_evidence(analysis, head, tail)
    return _insert_edge(analysis, Edge(head.id, tail.id, label, 1, evidence.inferred, [evidence]))


def remove_inferred_edges(analysis: Analysis) -> Analysis:
    """Remove all inferred evidence and the edges that have no other, except accepted edges."""
    edges, removed = [], []
    for edge in analysis.edges:
        inferred = [item for item in edge.evidence if item.inferred and not edge.accepted]
        if inferred:
            removed.append(replace(edge, evidence=inferred))
        if remaining := [item for item in edge.evidence if edge.accepted or not item.inferred]:
            edges.append(replace(edge, evidence=remaining))
    documents = update_relations(analysis.documents, removed, lambda relation: None)
    return replace(analysis, documents=documents, edges=edges, stated_only=True)


def combine_duplicate_edges(edges: Iterable[Edge]) -> list[Edge]:
    """Combine the evidence of edges that have the same head, type and tail."""
    groups: dict[tuple[int, str, int], list[Edge]] = defaultdict(list)
    for edge in edges:
        groups[edge.head, edge.type, edge.tail].append(edge)
    combined = []
    for (head, label, tail), group in groups.items():
        evidence = list(dict.fromkeys(item for edge in group for item in edge.evidence))
        edge = Edge.from_evidence(head, tail, label, evidence)
        is_accepted = any(member.accepted for member in group)
        combined.append(replace(edge, score=1.0, accepted=True) if is_accepted else edge)
    return combined


def _replace_edge(analysis: Analysis, old_edge: Edge, new_edge: Edge) -> Analysis:
    return _insert_edge(reject_edges(analysis, [old_edge]), new_edge)


def _insert_edge(analysis: Analysis, edge: Edge) -> Analysis:
    """Add `edge` as accepted, and a relation for each item of its evidence."""
    evidence = [replace(item, score=1.0) for item in edge.evidence]
    edge = replace(edge, evidence=evidence, accepted=True)
    documents = update_relations(analysis.documents, [edge], lambda relation: None)
    for item in evidence:
        documents[item.document] = add_relation(documents[item.document], edge.type, item)
    edges = combine_duplicate_edges([*analysis.edges, edge])
    return replace(analysis, documents=documents, edges=edges)


def _find_evidence(analysis: Analysis, head: Node, tail: Node) -> Evidence:
    """Return the closest mentions in one sentence, or else in one document, as evidence."""
    mentions = sorted(
        [(span, node is head) for node in (head, tail) for span in node.mentions],
        key=lambda item: (item[0].document, item[0].start),
    )
    sentences = {
        index: split_sentences(analysis.documents[index].text)
        for index in {span.document for span in head.mentions}
    }
    candidates = []
    for (first, is_head_first), (second, is_head_second) in pairwise(mentions):
        if first.document == second.document and is_head_first != is_head_second:
            sentence = _get_sentence(sentences[second.document], second)
            head_span, tail_span = (first, second) if is_head_first else (second, first)
            evidence = Evidence(
                document=second.document,
                start=sentence.start,
                end=sentence.end,
                page=None,
                score=1.0,
                inferred=first.start < sentence.start,
                head=Span(head_span.start, head_span.end),
                tail=Span(tail_span.start, tail_span.end),
            )
            candidates.append(evidence)
    if not candidates:
        raise UserError(f"No report mentions both {head.name} and {tail.name}.")
    return min(candidates, key=lambda item: (item.inferred, abs(item.head.start - item.tail.start)))


def _get_sentence(sentences: list[Span], mention: DocumentSpan) -> Span:
    """Return the sentence in which `mention` starts, extended to contain all of it."""
    index = bisect_right(sentences, mention.start, key=lambda sentence: sentence.end)
    spans: list[Span | DocumentSpan] = [mention, *sentences[index : index + 1]]
    return Span(min(span.start for span in spans), max(span.end for span in spans))
