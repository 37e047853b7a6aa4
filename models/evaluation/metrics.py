"""Precision, recall and F1 of entities and relations, in percent."""

from collections import Counter
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from threatweave.models.data.records import Record
from threatweave.models.evaluation.error_analysis import (
    build_confusion_matrix,
    collect_triples,
    count_errors,
)
from threatweave.models.evaluation.label_sets import LabelSetScores

# A label, and a key that must also match for a prediction to be correct.
type LabeledItem = tuple[str, object]


@dataclass(frozen=True)
class Score:
    """Precision, recall and F1 in percent, with the number of gold items (the support)."""

    precision: float
    recall: float
    f1: float
    gold: int

    @classmethod
    def from_counts(cls, correct_count: int, predicted_count: int, gold_count: int) -> Self:
        """Compute the metrics from item counts. A metric with a zero denominator is 0."""
        return cls(
            precision=100 * correct_count / max(predicted_count, 1),
            recall=100 * correct_count / max(gold_count, 1),
            f1=200 * correct_count / max(predicted_count + gold_count, 1),
            gold=gold_count,
        )


@dataclass(frozen=True)
class LabelScores(Score):
    """Micro averages, with per-label scores and the macro F1 over the gold labels."""

    macro_f1: float
    labels: dict[str, Score]


@dataclass(frozen=True)
class Scores:
    """All metrics of one evaluation."""

    entity: LabelScores
    relation: LabelScores
    relation_strict: LabelScores
    relation_by_direction: LabelScores
    errors: dict[str, int]  # false positive relations by error kind
    confusion: dict[str, dict[str, int]]  # pair counts by gold label, then by predicted label
    techniques: LabelSetScores | None = None  # only for a model that labels sentences


def compute_label_scores(gold: Set[LabeledItem], predicted: Set[LabeledItem]) -> LabelScores:
    """Compute the per-label, micro-averaged and macro-averaged scores of `predicted`."""
    correct_counts = Counter(label for label, _ in gold & predicted)
    predicted_counts = Counter(label for label, _ in predicted)
    gold_counts = Counter(label for label, _ in gold)
    label_scores = {
        label: Score.from_counts(correct_counts[label], predicted_counts[label], gold_counts[label])
        for label in sorted(predicted_counts | gold_counts)
    }
    micro = Score.from_counts(correct_counts.total(), predicted_counts.total(), gold_counts.total())
    macro_f1 = fmean([score.f1 for score in label_scores.values() if score.gold] or [0.0])
    return LabelScores(micro.precision, micro.recall, micro.f1, micro.gold, macro_f1, label_scores)


def score_records(
    gold: Sequence[Record], predicted: Sequence[Record], symmetric: Collection[str]
) -> Scores:
    """Score each `predicted` record against the `gold` record at the same index.

    An entity must match in span and type, and a relation in both spans, label and direction.
    `relation_strict` also requires both entity types. A label in `symmetric` counts once per pair.
    """
    gold_triples = collect_triples(gold, symmetric, typed=False)
    predicted_triples = collect_triples(predicted, symmetric, typed=False)
    typed_gold_triples = collect_triples(gold, symmetric, typed=True)
    typed_predicted_triples = collect_triples(predicted, symmetric, typed=True)
    return Scores(
        entity=compute_label_scores(collect_entities(gold), collect_entities(predicted)),
        relation=compute_label_scores(
            {(triple.label, triple) for triple in gold_triples},
            {(triple.label, triple) for triple in predicted_triples},
        ),
        relation_strict=compute_label_scores(
            {(triple.label, triple) for triple in typed_gold_triples},
            {(triple.label, triple) for triple in typed_predicted_triples},
        ),
        relation_by_direction=compute_label_scores(
            {(triple.directed_label, triple) for triple in gold_triples},
            {(triple.directed_label, triple) for triple in predicted_triples},
        ),
        errors=count_errors(gold_triples, predicted_triples),
        confusion=build_confusion_matrix(gold_triples, predicted_triples),
    )


def collect_entities(records: Sequence[Record]) -> set[LabeledItem]:
    """Return the entities of `records` as the items that `entity` scores."""
    return {
        (entity.type, (record_index, entity.start, entity.end))
        for record_index, record in enumerate(records)
        for entity in record.entities
    }
