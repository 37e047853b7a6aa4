"""Document-level scores: the graph that an analyst gets, against a whole report's labels."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from threatweave.models.data.records import Entity, Record
from threatweave.models.evaluation.metrics import (
    LabeledItem,
    LabelScores,
    Score,
    compute_label_scores,
)
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.models.text.indicators import INDICATOR_TYPE, find_pattern_matches
from threatweave.serve.graph.build import ALIAS_RELATION, build_graph, get_claims
from threatweave.serve.graph.entity_linking import EntityLinker, make_name_key
from threatweave.serve.graph.types import Edge, Node

_INDICATES = "indicates"


@dataclass(frozen=True)
class DocumentScores:
    """Micro averages over reports. A fact is a distinct (node, label, node) of one report."""

    facts: LabelScores
    facts_without_indicators: LabelScores
    threat_nodes: Score  # actors, campaigns, malware and tools, as one type


class _GoldEntities:
    """A report's gold entities. Mentions are one entity if their names are equal or aliases."""

    def __init__(self, record: Record, linker: EntityLinker) -> None:
        self._record, self._linker = record, linker
        self._parents: dict[str, str] = {}
        self._matches = list(find_pattern_matches(record.text))
        for relation in record.relations + (record.inferred_relations or ()):
            if relation.type == ALIAS_RELATION:
                head, tail = (
                    self.get_id(record.entities[i]) for i in (relation.head, relation.tail)
                )
                if head != tail:
                    self._parents[tail] = head

    def get_id(self, entity: Entity) -> str:
        """Return the identifier of the entity that a gold or predicted mention names."""
        name = self._record.text[entity.start : entity.end]
        if entity.type == INDICATOR_TYPE:
            # A label may cover only part of a match, such as a host without its port.
            index = bisect_right(self._matches, entity.start, key=lambda match: match.end)
            overlapping = [m for m in self._matches[index : index + 1] if m.start < entity.end]
            key = overlapping[0].value if overlapping else name
        elif link := self._linker.find_link(entity.type, name):
            key = link.id
        else:
            _, key = make_name_key(entity.type, name)
        while key in self._parents:
            key = self._parents[key]
        return key


def score_graphs(
    gold_records: Sequence[Record], predictions: Sequence[Record], symmetric_labels: Collection[str]
) -> DocumentScores:
    """Score the graph of each of `predictions`. The scores do not depend on fetched names."""
    linker = EntityLinker.load_bundled()
    gold_facts: set[LabeledItem] = set()
    predicted_facts: set[LabeledItem] = set()
    node_counts = Counter[str]()
    for index, (gold, prediction) in enumerate(zip(gold_records, predictions, strict=True)):
        entities = _GoldEntities(gold, linker)
        gold_ids = [entities.get_id(entity) for entity in gold.entities]
        nodes, edges = build_graph([prediction], get_claims([prediction]), linker, symmetric_labels)
        node_ids = _match_nodes(nodes, prediction, entities)
        gold_triples = [
            (gold_ids[relation.head], relation.type, gold_ids[relation.tail])
            for relation in gold.relations + (gold.inferred_relations or ())
        ]
        gold_facts |= _build_facts(index, gold_triples, symmetric_labels)
        predicted_facts |= _build_facts(index, _list_triples(edges, node_ids), symmetric_labels)
        gold_threats = {
            entity_id
            for entity_id, entity in zip(gold_ids, gold.entities, strict=True)
            if entity.type in THREAT_TYPES
        }
        threats = {node_ids[node.id] for node in nodes if node.type in THREAT_TYPES}
        node_counts.update(
            correct=len(threats & gold_threats), predicted=len(threats), gold=len(gold_threats)
        )
    return DocumentScores(
        facts=compute_label_scores(gold_facts, predicted_facts),
        facts_without_indicators=compute_label_scores(
            {fact for fact in gold_facts if fact[0] != _INDICATES},
            {fact for fact in predicted_facts if fact[0] != _INDICATES},
        ),
        threat_nodes=Score.from_counts(
            node_counts["correct"], node_counts["predicted"], node_counts["gold"]
        ),
    )


def _match_nodes(nodes: Sequence[Node], record: Record, entities: _GoldEntities) -> dict[int, str]:
    """Map each node to the entity that most of its mentions name. Omit nodes of no entity."""
    entities_by_span = {(entity.start, entity.end): entity for entity in record.entities}
    node_ids = {}
    for node in nodes:
        spans = [(mention.start, mention.end) for mention in node.mentions]
        ids = Counter(
            entities.get_id(entities_by_span[span]) for span in spans if span in entities_by_span
        )
        if ids:
            ((node_ids[node.id], _),) = ids.most_common(1)
    return node_ids


def _list_triples(edges: Sequence[Edge], node_ids: dict[int, str]) -> list[tuple[str, str, str]]:
    return [
        (node_ids[edge.head], edge.type, node_ids[edge.tail])
        for edge in edges
        if edge.head in node_ids and edge.tail in node_ids
    ]


def _build_facts(
    record_index: int, triples: Sequence[tuple[str, str, str]], symmetric_labels: Collection[str]
) -> set[LabeledItem]:
    """Return the distinct facts. An alias merges two nodes, and so is not a fact."""
    return {
        (
            label,
            (record_index, *(sorted((head, tail)) if label in symmetric_labels else (head, tail))),
        )
        for head, label, tail in triples
        if label != ALIAS_RELATION and head != tail
    }
