"""Per-label score tables and confusion matrices of one model, aggregated over seeds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from threatweave.platform.reports.statistics import Sample
from threatweave.platform.reports.table import Table

# The `Scores` of each seed, as JSON.
type SeedScores = Sequence[dict[str, Any]]

_METRIC_NAMES = ("precision", "recall", "f1")
_TITLES_BY_SCORE_KIND = {
    "entity": "Entities",
    "relation": "Relations",
    "relation_by_direction": "Relations by direction; e1 is the earlier mention",
}


def build_label_table(seed_scores: SeedScores, score_kind: str) -> Table:
    """Tabulate precision, recall and F1 per label. `score_kind` names a field of `Scores`."""
    seeds = [scores[score_kind]["labels"] for scores in seed_scores if score_kind in scores]
    rows = []
    for label in sorted({label for scores_by_label in seeds for label in scores_by_label}):
        label_scores = [scores_by_label.get(label, {}) for scores_by_label in seeds]
        row = [label, str(label_scores[0].get("gold", 0))]
        for metric in _METRIC_NAMES:
            row.append(str(Sample([score.get(metric, 0) for score in label_scores])))
        rows.append(row)
    header = ("Label", "Gold", "Precision", "Recall", "F1")
    return Table(_TITLES_BY_SCORE_KIND[score_kind], header, rows)


def sum_confusion_matrices(seed_scores: SeedScores) -> tuple[list[str], list[list[int]]]:
    """Return the labels, and the counts summed over seeds, indexed as [gold][predicted]."""
    counts = Counter[tuple[str, str]]()
    for scores in seed_scores:
        for gold, predicted_counts in scores.get("confusion", {}).items():
            for predicted, count in predicted_counts.items():
                counts[gold, predicted] += count
    labels = sorted({label for label_pair in counts for label in label_pair})
    return labels, [[counts[gold, predicted] for predicted in labels] for gold in labels]


def build_confusion_table(seed_scores: SeedScores) -> Table:
    """Tabulate the summed confusion matrix. Columns are numbered like the rows."""
    labels, counts = sum_confusion_matrices(seed_scores)
    rows = [
        (f"{position} {label}", *(str(count or ".") for count in row_counts))
        for position, (label, row_counts) in enumerate(zip(labels, counts, strict=True), 1)
    ]
    header = ("Gold \\ predicted", *(str(index + 1) for index in range(len(labels))))
    caption = "Pairs with neither a gold nor a predicted relation are not counted."
    return Table("Confusion", header, rows, caption)
