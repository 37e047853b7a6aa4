"""The record type that training data, predictions and HTTP responses share.

Offsets are half-open and count code points of the unmodified input text.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, with_config

# Traffic Light Protocol levels, in increasing strictness.
TlpLevel = Literal["CLEAR", "WHITE", "GREEN", "AMBER", "AMBER+STRICT", "RED"]
BlockKind = Literal["paragraph", "title", "heading", "list_item", "table_row", "code"]


def _normalize_tlp(value: object) -> object:
    """Accept any case, a `TLP:` prefix, and an empty string or a DataFrame's NaN for None."""
    if isinstance(value, str):
        return value.upper().removeprefix("TLP:").strip() or None
    return None if isinstance(value, float) and math.isnan(value) else value


@dataclass(frozen=True, slots=True)
class Span:
    """A half-open range of character offsets."""

    start: int
    end: int
    page: int | None = None  # 1-based page number in a PDF


@dataclass(frozen=True, slots=True)
class Entity:
    """A typed entity mention, with a confidence score if it was predicted."""

    start: int
    end: int
    type: str
    text: str | None = None
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Relation:
    """A typed relation whose `head` and `tail` are indices into the record's entities."""

    head: int
    tail: int
    type: str
    score: float | None = None
    evidence: Span | None = None


@dataclass(frozen=True, slots=True)
class Block:
    """A structural element of a report, as a half-open range of character offsets."""

    start: int
    end: int
    kind: BlockKind


@with_config(ConfigDict(coerce_numbers_to_str=True))
@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A text with its gold or predicted entities and relations."""

    id: str | None = None
    document: str | None = None
    text: str
    entities: tuple[Entity, ...] = ()
    relations: tuple[Relation, ...] = ()
    # The entity types that annotators looked for, if not all. Other types may be present.
    label_scope: tuple[str, ...] | None = None
    tlp: Annotated[TlpLevel | None, BeforeValidator(_normalize_tlp)] = None
    # In text order. Text outside every block is a paragraph. None if the structure is unknown.
    blocks: tuple[Block, ...] | None = None
    # Relations that the `evidence` sentence asserts about an entity named in another sentence.
    # None if the record is not annotated with them, as opposed to having none.
    inferred_relations: tuple[Relation, ...] | None = None
    subject: str | None = None  # the name of the threat to use instead of the detected subject

    def __post_init__(self) -> None:
        for entity in self.entities:
            if not 0 <= entity.start < entity.end <= len(self.text):
                raise ValueError(
                    f"span {entity.start}-{entity.end} is empty or outside "
                    f"the text's {len(self.text)} characters"
                )
            if entity.text not in (None, self.text[entity.start : entity.end]):
                raise ValueError(
                    f"span {entity.start}-{entity.end} is not the entity's 'text'; "
                    "offsets are half-open and count code points"
                )
        indices = range(len(self.entities))
        for relation in self.relations + (self.inferred_relations or ()):
            head, tail = relation.head, relation.tail
            if head == tail or head not in indices or tail not in indices:
                raise ValueError(
                    f"relation {head}->{tail} does not join two of the {len(indices)} entities"
                )

    def filter_relations(self, min_score: float) -> Self:
        """Return a copy without relations that score below `min_score`. No score counts as 1."""

        def keep_confident(relations: tuple[Relation, ...]) -> tuple[Relation, ...]:
            return tuple(relation for relation in relations if (relation.score or 1) >= min_score)

        return replace(
            self,
            relations=keep_confident(self.relations),
            inferred_relations=self.inferred_relations and keep_confident(self.inferred_relations),
        )

    def to_json(self) -> dict[str, Any]:
        """Return a JSON-serializable dictionary without the fields that are None."""
        fields: dict[str, Any] = RECORD_ADAPTER.dump_python(self, mode="json", exclude_none=True)
        return fields


RECORD_ADAPTER = TypeAdapter(Record)

# The type of a mention that is marked but not typed, as in SemEval.
UNTYPED = "Entity"
NO_RELATION = "no-relation"
