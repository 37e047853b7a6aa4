"""Recall ceilings: the gold annotations that a model family cannot represent, by reason."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

from threatweave.models.common.config import ModelSettings
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity, Record, Span
from threatweave.models.data.schema import Schema
from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.hdim_jer.decoding import select_spans
from threatweave.models.joint.segments import MAX_SEGMENT_TOKENS, WordSpan
from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.models.text.sentences import split_sentences
from threatweave.models.text.words import WORD_PATTERN

type Offsets = tuple[int, int]

_UNKNOWN_LABEL_REASON = "with a label that train lacks"
_CROSS_SENTENCE_REASON = "across sentences"


class ModelSpec(Protocol):
    """A model family and its settings."""

    @property
    def family(self) -> str:
        """The family's name in the registry."""

    @property
    def model(self) -> ModelSettings:
        """The model settings."""


class SegmentedRecord:
    """A record with the sentence and word boundaries that the models use."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.sentences = split_sentences(record.text)
        self._sentence_ends = [sentence.end for sentence in self.sentences]
        word_offsets = [match.span() for match in WORD_PATTERN.finditer(record.text)]
        self._word_starts = [start for start, _ in word_offsets]
        self._word_ends = [end for _, end in word_offsets]

    def count_words(self, span: Entity | Span) -> int:
        """Count the words that overlap `span`."""
        return len(self._get_word_indices(span))

    def is_word_aligned(self, entity: Entity) -> bool:
        """Return whether `entity` starts and ends on word boundaries."""
        indices = self._get_word_indices(entity)
        return (
            bool(indices)
            and self._word_starts[indices[0]] == entity.start
            and self._word_ends[indices[-1]] == entity.end
        )

    def is_same_sentence(self, first_offset: int, second_offset: int) -> bool:
        """Return whether two character offsets are in the same sentence."""
        ends = self._sentence_ends
        return bisect_right(ends, first_offset) == bisect_right(ends, second_offset)

    def _get_word_indices(self, span: Entity | Span) -> range:
        first_index = bisect_right(self._word_ends, span.start)
        return range(first_index, bisect_left(self._word_starts, span.end))


class SpanLimits(NamedTuple):
    """The entity spans that a model can represent."""

    predicts_entities: bool
    max_span_words: int
    allows_nesting: bool

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Return the limits of the model that `spec` describes."""
        predicts_entities = TRAINABLE_FAMILIES[spec.family].predicts_entities
        if isinstance(spec.model, HdimJerSettings) and spec.model.nodes == "spans":
            return cls(predicts_entities, spec.model.max_span_words, allows_nesting=True)
        # The other joint models are sequence taggers, whose spans cannot nest.
        return cls(predicts_entities, MAX_SEGMENT_TOKENS, allows_nesting=not predicts_entities)


@dataclass
class Coverage:
    """Counts of distinct annotations, as the scorer counts them, and of unrepresentable ones."""

    total_count: int = 0
    lost_by_reason: Counter[str] = field(default_factory=Counter)

    def add(self, loss_reason: str | None) -> None:
        """Count one annotation. `loss_reason` is None if it is representable."""
        self.total_count += 1
        if loss_reason:
            self.lost_by_reason[loss_reason] += 1

    @property
    def recall(self) -> float:
        """The highest attainable recall, in percent."""
        return 100 * (1 - self.lost_by_reason.total() / max(self.total_count, 1))

    def format_losses(self, noun: str) -> str:
        """Format the losses as in "1 of 8 entities (1 longer than 10 words)"."""
        reason_counts = self.lost_by_reason.most_common()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts)
        return f"{self.lost_by_reason.total():,} of {self.total_count:,} {noun} ({reasons})"


class RecallCeiling:
    """Accumulates the entity and relation coverage of a model with `limits`."""

    def __init__(self, limits: SpanLimits, schema: Schema) -> None:
        self.limits = limits
        self.schema = schema
        self.entities = Coverage()
        self.relations = Coverage()

    def add_record(self, segmented: SegmentedRecord) -> None:
        """Count the annotations of one record."""
        predictable_spans = self._add_entities(segmented) if self.limits.predicts_entities else None
        record = segmented.record
        seen_relations = set()
        labelled_pairs = set()
        for relation in record.relations:
            head, tail = record.entities[relation.head], record.entities[relation.tail]
            directed_pair = (head.start, head.end), (tail.start, tail.end)
            pair = min(directed_pair), max(directed_pair)
            is_symmetric = relation.type in self.schema.symmetric
            relation_key = relation.type, pair if is_symmetric else directed_pair
            if relation_key in seen_relations:
                continue
            seen_relations.add(relation_key)
            has_both_entities = predictable_spans is None or (
                pair[0] != pair[1] and predictable_spans.issuperset(pair)
            )
            reason = self._find_relation_loss_reason(segmented, head, tail, relation.type)
            if not reason and not has_both_entities:
                reason = "with an unrepresentable entity"
            if not reason and pair in labelled_pairs:
                reason = "as a second label on a pair"
            if not reason:
                labelled_pairs.add(pair)
            self.relations.add(reason)

    def format_losses(self) -> str:
        """Describe the unrepresentable annotations. The result is empty if there are none."""
        coverages = {"entities": self.entities, "relations": self.relations}
        return " and ".join(
            coverage.format_losses(noun)
            for noun, coverage in coverages.items()
            if coverage.lost_by_reason
        )

    def _find_relation_loss_reason(
        self, segmented: SegmentedRecord, head: Entity, tail: Entity, label: str
    ) -> str | None:
        schema, is_joint = self.schema, self.limits.predicts_entities
        requires_one_sentence = is_joint or not schema.marked_pairs
        if requires_one_sentence and not segmented.is_same_sentence(head.start, tail.start):
            return _CROSS_SENTENCE_REASON
        if label not in schema.relation_ids:
            return _UNKNOWN_LABEL_REASON
        if not schema.get_allowed_classes(head.type, tail.type)[schema.get_class_id(label, True)]:
            return "between types that the schema does not join"
        # A word is at least one token, so a longer span cannot fit in one segment.
        enclosing_span = Span(min(head.start, tail.start), max(head.end, tail.end))
        if is_joint and segmented.count_words(enclosing_span) > MAX_SEGMENT_TOKENS:
            return f"over {MAX_SEGMENT_TOKENS} words apart"
        return None

    def _add_entities(self, segmented: SegmentedRecord) -> set[Offsets]:
        """Count the record's entities, and return the spans that the model can predict."""
        distinct_entities = {
            (entity.start, entity.end, entity.type): entity for entity in segmented.record.entities
        }
        candidate_spans: dict[Offsets, None] = {}  # an ordered set
        for entity in distinct_entities.values():
            if entity.type not in self.schema.entity_ids:
                self.entities.add(_UNKNOWN_LABEL_REASON)
            elif not segmented.is_same_sentence(entity.start, entity.end - 1):
                self.entities.add(_CROSS_SENTENCE_REASON)
            elif not segmented.is_word_aligned(entity):
                self.entities.add("that do not start and end with a word")
            elif segmented.count_words(entity) > self.limits.max_span_words:
                self.entities.add(f"longer than {self.limits.max_span_words} words")
            elif (entity.start, entity.end) in candidate_spans:
                self.entities.add("as a second type on a span")
            else:
                candidate_spans[entity.start, entity.end] = None
        predictable_spans: set[Offsets] = set()
        for group in group_overlapping_spans(list(candidate_spans)):
            # Training keeps the longer of two conflicting spans, so length serves as the score.
            scored_spans = [
                WordSpan(start, end, type_id=0, score=segmented.count_words(Span(start, end)))
                for start, end in group
            ]
            selected = select_spans(scored_spans, self.limits.allows_nesting and self.schema.nested)
            predictable_spans.update((span.start, span.end) for span in selected)
        for offsets in candidate_spans:
            self.entities.add(None if offsets in predictable_spans else "that overlap another")
        return predictable_spans


def group_overlapping_spans(spans: Sequence[Offsets]) -> Iterator[list[Offsets]]:
    """Yield `spans` in sorted order, in groups that do not overlap each other."""
    group: list[Offsets] = []
    group_end = 0
    for start, end in sorted(spans):
        if group and start >= group_end:
            yield group
            group = []
        group.append((start, end))
        group_end = max(group_end, end)
    if group:
        yield group


def create_recall_ceilings(specs: Sequence[ModelSpec], schema: Schema) -> dict[str, RecallCeiling]:
    """Create one accumulator per distinct `SpanLimits`, keyed by its comma-separated families."""
    families_by_limits: dict[SpanLimits, dict[str, None]] = {}
    for spec in specs:
        if TRAINABLE_FAMILIES[spec.family].labels_sentences:
            continue  # any span is representable as its sentences
        families_by_limits.setdefault(SpanLimits.from_spec(spec), {})[spec.family] = None
    return {
        ", ".join(families): RecallCeiling(limits, schema)
        for limits, families in families_by_limits.items()
    }


def check_recall_ceilings(
    specs: Sequence[ModelSpec], train_records: Sequence[Record], schema: Schema
) -> list[str]:
    """Return a warning for each group of families that cannot represent some annotations.

    Raise `UserError` if a relation classifier can represent none of the relations.
    """
    ceilings = create_recall_ceilings(specs, schema)
    for record in train_records:
        if record.entities and ceilings:
            segmented = SegmentedRecord(record)
            for ceiling in ceilings.values():
                ceiling.add_record(segmented)
    warnings = []
    for families, ceiling in ceilings.items():
        losses = ceiling.format_losses()
        if not ceiling.limits.predicts_entities and not ceiling.relations.recall:
            raise UserError(f"{families} cannot represent any training relation: {losses}.")
        if losses:
            warnings.append(f"Warning: {families} cannot represent {losses} in the train split.")
    return warnings
