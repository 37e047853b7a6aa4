"""Merging the predictions for a record's segments into one scored record."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from threatweave.models.base.predictor import Candidate, Probabilities, ScoredRecord
from threatweave.models.data.records import Entity, Record
from threatweave.models.data.schema import Schema
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.models.joint.document_head import RolePrediction
from threatweave.models.joint.segments import Segment, WordSpan
from threatweave.models.text.identifiers import is_identifier

_MAX_MODEL_SCORE = 0.9999  # A score of 1 identifies a pattern match.


@dataclass(frozen=True, slots=True)
class SegmentPrediction:
    """The mentions predicted in a segment, in text order, and its candidate pairs."""

    segment: Segment
    mentions: list[WordSpan]
    # (first mention index, second mention index, class probabilities)
    pairs: list[tuple[int, int, Probabilities]]
    roles: Sequence[RolePrediction] = ()  # one per mention, from a document-level model


def merge_predictions(
    record: Record, predictions: Sequence[SegmentPrediction], schema: Schema
) -> ScoredRecord:
    """Add the `predictions` for its segments to `record`, without duplicates where they overlap."""
    entities = _merge_entities(record, predictions, schema)
    entity_indices = {(entity.start, entity.end): index for index, entity in enumerate(entities)}
    candidates: dict[tuple[int, int], Candidate] = {}
    for prediction in predictions:
        segment = prediction.segment
        # The entity index of each mention, or None if the mention was discarded.
        indices = [
            entity_indices.get(segment.get_character_offsets(mention))
            for mention in prediction.mentions
        ]
        for first_mention, second_mention, probabilities in prediction.pairs:
            first, second = indices[first_mention], indices[second_mention]
            if first is not None and second is not None:
                candidate = Candidate(first, second, segment.sentence, probabilities)
                candidates.setdefault((first, second), candidate)
    return ScoredRecord(replace(record, entities=entities), list(candidates.values()))


def _merge_entities(
    record: Record, predictions: Sequence[SegmentPrediction], schema: Schema
) -> tuple[Entity, ...]:
    """Return the record's known entities and the predicted ones, in text order."""
    entities = {(entity.start, entity.end): entity for entity in record.entities}
    known_spans = list(entities)
    max_end = 0
    for prediction in predictions:
        segment = prediction.segment
        if segment.has_fixed_mentions:
            continue
        min_start = max_end  # Text before this offset belongs to an earlier segment's mention.
        for mention in prediction.mentions:
            start, end = segment.get_character_offsets(mention)
            # A pattern match that crosses a segment's boundary is not among its known mentions.
            preceding_count = bisect_left(known_spans, (end,))
            overlaps_known = preceding_count > 0 and known_spans[preceding_count - 1][1] > start
            entity_type, name = schema.entities[mention.type_id], record.text[start:end]
            if entity_type in THREAT_TYPES and is_identifier(name):
                continue
            if start >= min_start and not overlaps_known and mention.start in segment.owned_words:
                score = min(round(mention.score, 4), _MAX_MODEL_SCORE)
                entities[start, end] = Entity(start, end, entity_type, name, score)
                max_end = max(max_end, end)
    return tuple(entities[span] for span in sorted(entities))
