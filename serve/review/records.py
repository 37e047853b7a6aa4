"""Apply a change of the graph to the entities and relations of its records."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from threatweave.models.data.records import Entity, Record, Relation, Span
from threatweave.serve.graph.types import DocumentSpan, Edge, Evidence

type _SpanPair = tuple[int, int, int, int]  # the start and end of the head, then of the tail


def update_entities(
    records: list[Record], spans: Iterable[DocumentSpan], update: Callable[[Entity], Entity | None]
) -> list[Record]:
    """Replace each entity at one of `spans` by `update(entity)`. None removes it."""
    span_set = set(spans)
    records = list(records)
    for document_index in {span.document for span in span_set}:
        record = records[document_index]
        entities = [
            update(entity)
            if DocumentSpan(document_index, entity.start, entity.end) in span_set
            else entity
            for entity in record.entities
        ]
        records[document_index] = _replace_entities(record, entities)
    return records


def add_entity(record: Record, entity: Entity) -> Record:
    """Return `record` with `entity` inserted in text order."""
    return _replace_entities(record, [*record.entities, entity])


def update_relations(
    records: list[Record], edges: Iterable[Edge], update: Callable[[Relation], Relation | None]
) -> list[Record]:
    """Replace each relation that is evidence of `edges` by `update(relation)`. None removes it."""
    keys = {
        (evidence.document, edge.type, _get_span_pair(evidence.head, evidence.tail))
        for edge in edges
        for evidence in edge.evidence
    }

    def update_record(document_index: int, record: Record) -> Record:
        def update_if_matching(relation: Relation) -> Relation | None:
            spans = _get_span_pair(record.entities[relation.head], record.entities[relation.tail])
            is_match = (document_index, relation.type, spans) in keys
            return update(relation) if is_match else relation

        return _map_relations(record, update_if_matching, record.entities)

    return [update_record(index, record) for index, record in enumerate(records)]


def add_relation(record: Record, label: str, evidence: Evidence) -> Record:
    """Return `record` with a relation for `evidence`, if both of its mentions are entities."""
    indices = {(entity.start, entity.end): index for index, entity in enumerate(record.entities)}
    head = indices.get((evidence.head.start, evidence.head.end))
    tail = indices.get((evidence.tail.start, evidence.tail.end))
    if head is None or tail is None or head == tail:
        return record
    sentence = Span(evidence.start, evidence.end, evidence.page)
    relation = Relation(head, tail, label, evidence.score, sentence)
    if evidence.inferred:
        return replace(record, inferred_relations=(*(record.inferred_relations or ()), relation))
    return replace(record, relations=(*record.relations, relation))


def _get_span_pair(head: Span | Entity, tail: Span | Entity) -> _SpanPair:
    return head.start, head.end, tail.start, tail.end


def _replace_entities(record: Record, entities: list[Entity | None]) -> Record:
    """Set the entities, whose list indices are those that the record's relations refer to."""
    remaining = {index: entity for index, entity in enumerate(entities) if entity}
    order = sorted(remaining, key=lambda index: remaining[index].start)
    new_indices = {old_index: new_index for new_index, old_index in enumerate(order)}

    def reindex_relation(relation: Relation) -> Relation | None:
        if relation.head not in new_indices or relation.tail not in new_indices:
            return None
        return replace(relation, head=new_indices[relation.head], tail=new_indices[relation.tail])

    return _map_relations(record, reindex_relation, tuple(remaining[index] for index in order))


def _map_relations(
    record: Record, update: Callable[[Relation], Relation | None], entities: tuple[Entity, ...]
) -> Record:
    def update_all(relations: tuple[Relation, ...]) -> tuple[Relation, ...]:
        updated = filter(None, map(update, relations))
        return tuple({(item.head, item.tail, item.type): item for item in updated}.values())

    return replace(
        record,
        entities=entities,
        relations=update_all(record.relations),
        inferred_relations=record.inferred_relations and update_all(record.inferred_relations),
    )
