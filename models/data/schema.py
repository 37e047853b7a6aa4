"""The label schema of a corpus, and the classes that it defines for pairs of mentions."""

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from threatweave.models.common.config import Settings
from threatweave.models.common.errors import UserError
from threatweave.models.data.attack import Technique
from threatweave.models.data.records import NO_RELATION, Record


class RelationType(Settings):
    """A relation label with the entity types that it allows as head and as tail."""

    name: str
    symmetric: bool
    heads: tuple[str, ...]
    tails: tuple[str, ...]

    @classmethod
    def from_entity_types(
        cls, name: str, symmetric: bool, heads: Iterable[str], tails: Iterable[str]
    ) -> Self:
        """Create a relation type. A symmetric one allows `heads` and `tails` in both roles."""
        head_types, tail_types = set(heads), set(tails)
        if symmetric:
            head_types = tail_types = head_types | tail_types
        return cls(
            name=name,
            symmetric=symmetric,
            heads=tuple(sorted(head_types)),
            tails=tuple(sorted(tail_types)),
        )


class PairClass(NamedTuple):
    """A relation label with its direction: `forward` if the earlier mention is the head."""

    label: str
    forward: bool


class Schema(Settings):
    """The entity and relation types that a model predicts."""

    entities: tuple[str, ...]
    relations: tuple[RelationType, ...]
    nested: bool  # whether entity spans may overlap
    marked_pairs: bool  # whether every record marks exactly two mentions of one type
    # The last two are omitted from JSON when unset, since `--resume` compares a schema's JSON.
    # The catalog, if the entity types are ATT&CK ids.
    techniques: tuple[Technique, ...] = Field((), exclude_if=operator.not_)
    has_inferred_relations: bool = Field(False, exclude_if=operator.not_)

    @classmethod
    def from_records(cls, records: Sequence[Record], symmetric: Collection[str]) -> Self:
        """Infer the schema from training `records`. `symmetric` lists the undirected labels."""
        argument_types: dict[str, tuple[set[str], set[str]]] = {}
        for record in records:
            for relation in record.relations + (record.inferred_relations or ()):
                heads, tails = argument_types.setdefault(relation.type, (set(), set()))
                heads.add(record.entities[relation.head].type)
                tails.add(record.entities[relation.tail].type)
        entity_types = sorted({entity.type for record in records for entity in record.entities})
        if not entity_types:
            raise UserError("The training data has no entities, so there is nothing to learn.")
        has_only_pairs = all(len(record.entities) == 2 for record in records)
        return cls(
            entities=tuple(entity_types),
            relations=tuple(
                RelationType.from_entity_types(name, name in symmetric, heads, tails)
                for name, (heads, tails) in sorted(argument_types.items())
            ),
            nested=any(map(_has_overlapping_entities, records)),
            marked_pairs=len(entity_types) == 1 and has_only_pairs,
            has_inferred_relations=any(record.inferred_relations for record in records),
        )

    def merge(self, other: Schema) -> Schema:
        """Return the union with `other`. This schema decides `symmetric` and `marked_pairs`."""
        relations = {relation.name: relation for relation in other.relations}
        for relation in self.relations:
            other_relation = relations.get(relation.name, relation)
            relations[relation.name] = RelationType.from_entity_types(
                relation.name,
                relation.symmetric,
                heads=relation.heads + other_relation.heads,
                tails=relation.tails + other_relation.tails,
            )
        return Schema(
            entities=tuple(sorted({*self.entities, *other.entities})),
            relations=tuple(relations[name] for name in sorted(relations)),
            nested=self.nested or other.nested,
            marked_pairs=self.marked_pairs,
            techniques=self.techniques or other.techniques,
            has_inferred_relations=self.has_inferred_relations or other.has_inferred_relations,
        )

    @cached_property
    def symmetric(self) -> frozenset[str]:
        """The labels of the symmetric relations."""
        return frozenset(relation.name for relation in self.relations if relation.symmetric)

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        """The index of each entity type."""
        return {name: index for index, name in enumerate(self.entities)}

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        """The index of each relation label."""
        return {relation.name: index for index, relation in enumerate(self.relations)}

    @cached_property
    def classes(self) -> tuple[PairClass, ...]:
        """The pair classes: no relation, every label forward, then asymmetric labels backward."""
        labels = [relation.name for relation in self.relations]
        return (
            PairClass(NO_RELATION, forward=True),
            *(PairClass(label, forward=True) for label in labels),
            *(PairClass(label, forward=False) for label in labels if label not in self.symmetric),
        )

    def get_class_id(self, label: str, forward: bool) -> int:
        """Return the index in `classes` of the relation `label` in the given direction."""
        return self.classes.index(PairClass(label, forward or label in self.symmetric), 1)

    def get_allowed_classes(self, first_type: str, second_type: str) -> NDArray[np.bool_]:
        """Return a mask [classes] of the relations allowed between two entity types in text order.

        The no-relation class is always false. If a type is not in the schema, all others are true.
        """
        key = first_type, second_type
        if key not in self._class_mask_cache:
            self._class_mask_cache[key] = self._build_class_mask(first_type, second_type)
        return self._class_mask_cache[key]

    def _build_class_mask(self, first_type: str, second_type: str) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.classes), dtype=np.bool_)
        has_unknown_type = first_type not in self.entity_ids or second_type not in self.entity_ids
        directions = (True, first_type, second_type), (False, second_type, first_type)
        for relation in self.relations:
            for forward, head_type, tail_type in directions:
                types_match = head_type in relation.heads and tail_type in relation.tails
                mask[self.get_class_id(relation.name, forward)] = types_match or has_unknown_type
        return mask

    @cached_property
    def _class_mask_cache(self) -> dict[tuple[str, str], NDArray[np.bool_]]:
        return {}


def _has_overlapping_entities(record: Record) -> bool:
    spans = sorted({(entity.start, entity.end) for entity in record.entities})
    return any(next_start < end for (_, end), (next_start, _) in pairwise(spans))
