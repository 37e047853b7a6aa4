"""Entity replacement, a data augmentation that makes a model rely on context instead of names."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from threatweave.models.data.records import Block, Entity, Record, Relation, Span


def replace_entities(
    records: Sequence[Record], probability: float, rng: random.Random
) -> list[Record]:
    """Replace each mention, with `probability`, by a name of the same entity type.

    Replacements are sampled uniformly from the distinct names in `records`.
    """
    distinct_names: dict[str, dict[str, None]] = {}  # an ordered set per entity type
    for record in records:
        for entity in record.entities:
            name = record.text[entity.start : entity.end]
            distinct_names.setdefault(entity.type, {})[name] = None
    names_by_type = {entity_type: list(names) for entity_type, names in distinct_names.items()}
    return [_augment_record(record, names_by_type, probability, rng) for record in records]


def _augment_record(
    record: Record, names_by_type: dict[str, list[str]], probability: float, rng: random.Random
) -> Record:
    sorted_entities = sorted(record.entities, key=lambda entity: entity.start)
    if any(later.start < earlier.end for earlier, later in pairwise(sorted_entities)):
        return record  # overlapping mentions cannot be replaced independently
    text = ""
    source_offset = 0
    new_entities = {}
    replacements: dict[str, str] = {}
    for entity in sorted_entities:
        name = original_name = record.text[entity.start : entity.end]
        if rng.random() < probability:
            name = rng.choice(names_by_type[entity.type])
        if record.inferred_relations is not None:
            # All mentions of a name in a whole report are one antecedent, so they change together.
            name = replacements.setdefault(original_name, name)
        text += record.text[source_offset : entity.start] + name
        new_entities[entity] = Entity(len(text) - len(name), len(text), entity.type)
        source_offset = entity.end

    def shift_offset(offset: int) -> int:
        count = bisect_right(sorted_entities, offset, key=lambda entity: entity.end)
        if not count:
            return offset
        previous = sorted_entities[count - 1]
        return offset + new_entities[previous].end - previous.end

    def shift_evidence(relation: Relation) -> Relation:
        span = relation.evidence
        return replace(relation, evidence=span and Span(*map(shift_offset, (span.start, span.end))))

    blocks, inferred_relations = record.blocks, record.inferred_relations
    if blocks:
        blocks = tuple(
            Block(shift_offset(block.start), shift_offset(block.end), block.kind)
            for block in blocks
        )
    return replace(
        record,
        text=text + record.text[source_offset:],
        entities=tuple(new_entities[entity] for entity in record.entities),
        blocks=blocks,
        inferred_relations=inferred_relations and tuple(map(shift_evidence, inferred_relations)),
    )
