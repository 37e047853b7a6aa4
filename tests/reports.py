"""Builders for records and analyses from inline annotations, without running a model."""

from dataclasses import replace

from threatweave.models.data.records import Record, Span
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.serve.graph.build import build_graph, get_claims
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.graph.types import Analysis


def make_report(*lines, score=0.9, name="report.txt"):
    """Return one record with a paragraph per annotated line; every relation gets `score`."""
    text, entities, relations = "", [], []
    for record in map(parse_line, lines):
        text_offset, entity_offset = len(text), len(entities)
        entities += [
            replace(entity, start=entity.start + text_offset, end=entity.end + text_offset)
            for entity in record.entities
        ]
        relations += [
            replace(
                relation,
                head=relation.head + entity_offset,
                tail=relation.tail + entity_offset,
                score=score,
                evidence=Span(text_offset, text_offset + len(record.text)),
            )
            for relation in record.relations
        ]
        text += record.text + "\n\n"
    return Record(id=name, text=text, entities=tuple(entities), relations=tuple(relations))


def build_analysis(*records, linker=None, tlp=None):
    """Return the analysis of the gold annotations in `records`."""
    claims = get_claims(records)
    linker = linker or EntityLinker.load()
    nodes, edges = build_graph(records, claims, linker, {"alias-of", "related-to"})
    return Analysis("labels", list(records), nodes, edges, tlp)


def get_edge_triples(analysis):
    """Return the sorted `(head name, label, tail name)` of every edge."""
    names = {node.id: node.name for node in analysis.nodes}
    return sorted((names[edge.head], edge.type, names[edge.tail]) for edge in analysis.edges)
