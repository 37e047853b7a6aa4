"""Enumeration of mention pairs, and the base class of the models that score them."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, groupby
from typing import NamedTuple

from threatweave.models.base.predictor import Candidate, Predictor, Probabilities, ScoredRecord
from threatweave.models.data.records import Record, Span
from threatweave.models.data.schema import Schema
from threatweave.models.text.sentences import split_sentences


class MentionPair(NamedTuple):
    """Two indices into `record.entities`, in text order regardless of the relation's direction."""

    record: Record
    first: int
    second: int
    sentence: Span


def enumerate_pairs(record: Record, schema: Schema) -> Iterator[MentionPair]:
    """Yield every pair within a sentence, or within the full text if `schema.marked_pairs`."""
    entities = record.entities
    if len(entities) < 2:
        return
    sentences = [] if schema.marked_pairs else split_sentences(record.text)
    sentences = sentences or [Span(0, len(record.text))]
    boundaries = [sentence.end for sentence in sentences[:-1]]
    ordered_indices = sorted(
        range(len(entities)), key=lambda index: (entities[index].start, entities[index].end)
    )
    for sentence_index, entity_indices in groupby(
        ordered_indices, key=lambda index: bisect_right(boundaries, entities[index].start)
    ):
        for first, second in combinations(entity_indices, 2):
            yield MentionPair(record, first, second, sentences[sentence_index])


class PairScorer(Predictor):
    """A predictor that classifies pairs of given entities."""

    predicts_entities = False
    threshold = None

    @abstractmethod
    def score_pairs(self, pairs: Sequence[MentionPair]) -> Probabilities:
        """Return class probabilities [pairs, classes]."""

    def score_candidates(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Score the candidate pairs of each record's entities."""
        pairs_by_record = self.find_candidate_pairs(records)
        probabilities = self.score_pairs(list(chain.from_iterable(pairs_by_record)))
        return build_scored_records(records, pairs_by_record, probabilities)

    def find_candidate_pairs(self, records: Sequence[Record]) -> list[list[MentionPair]]:
        """Return, per record, the pairs whose entity types allow at least one relation."""
        return [
            list(filter(self._allows_relation, enumerate_pairs(record, self.schema)))
            for record in records
        ]

    def _allows_relation(self, pair: MentionPair) -> bool:
        first, second = pair.record.entities[pair.first], pair.record.entities[pair.second]
        return bool(self.schema.get_allowed_classes(first.type, second.type).any())


def build_scored_records(
    records: Sequence[Record],
    pairs_by_record: Sequence[Sequence[MentionPair]],
    probabilities: Probabilities,
) -> list[ScoredRecord]:
    """Distribute `probabilities` [total pairs, classes] over the pairs of each record."""
    rows = iter(probabilities)
    scored_records = []
    for record, pairs in zip(records, pairs_by_record, strict=True):
        candidates = [
            Candidate(pair.first, pair.second, pair.sentence, next(rows)) for pair in pairs
        ]
        scored_records.append(ScoredRecord(record, candidates))
    return scored_records
