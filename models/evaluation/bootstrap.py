"""A paired bootstrap test of the difference in F1 between two systems."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.records import Record
from threatweave.models.evaluation.error_analysis import collect_triples
from threatweave.models.evaluation.metrics import LabeledItem, collect_entities

type Counts = NDArray[np.float64]

RESAMPLE_COUNT = 10_000
_RESAMPLES_PER_CHUNK = 200  # bounds memory
_CORRECT, _PREDICTED, _GOLD = range(3)


@dataclass(frozen=True)
class BootstrapResult:
    """The mean F1 over seeds of systems A and B, and the uncertainty of B minus A."""

    f1_a: float
    f1_b: float
    interval: tuple[float, float]  # the 95% percentile interval of `difference`
    p_value: float  # two-sided

    @property
    def difference(self) -> float:
        """`f1_b` minus `f1_a`."""
        return self.f1_b - self.f1_a


def count_matches(
    gold_documents: Sequence[Sequence[Record]],
    predicted: Sequence[Record],
    kind: Literal["entity", "relation"],
    symmetric: Collection[str],
    macro_labels: Sequence[str] = (),
) -> Counts:
    """Return the correct, predicted and gold counts as [documents, labels, 3].

    `predicted` has one record for each record of each document. Without `macro_labels`, all
    labels are pooled into one, which gives micro F1.
    """
    counts = np.zeros((len(gold_documents), len(macro_labels) or 1, 3))
    label_indices = {label: index for index, label in enumerate(macro_labels)}
    offset = 0
    for row, gold in zip(counts, gold_documents, strict=True):
        gold_items, predicted_items = (
            _collect_items(records, kind, symmetric)
            for records in (gold, predicted[offset : offset + len(gold)])
        )
        offset += len(gold)
        for column, items in enumerate((gold_items & predicted_items, predicted_items, gold_items)):
            for label, _ in items:
                if not macro_labels or label in label_indices:
                    row[label_indices.get(label, 0), column] += 1
    return counts


def run_paired_bootstrap(counts_a: Counts, counts_b: Counts) -> BootstrapResult:
    """Compare the `count_matches` of two systems, each stacked as [seeds, documents, labels, 3].

    Each resample draws the same documents for both systems, and each system's seeds separately.
    """
    rng = np.random.default_rng(0)
    document_count = counts_a.shape[1]
    chunks = []
    for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_CHUNK):
        document_weights = _draw_weights(document_count, rng)
        f1_a, f1_b = (
            (_compute_f1(counts, document_weights) * _draw_weights(len(counts), rng)).mean(1)
            for counts in (counts_a, counts_b)
        )
        chunks.append(f1_b - f1_a)
    differences = np.concatenate(chunks).round(9)  # rounding errors must not break ties
    tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    low, high = np.percentile(differences, [2.5, 97.5])
    all_documents = np.ones((1, document_count))
    return BootstrapResult(
        f1_a=float(_compute_f1(counts_a, all_documents).mean()),
        f1_b=float(_compute_f1(counts_b, all_documents).mean()),
        interval=(float(low), float(high)),
        p_value=min(1.0, float(2 * (tail_count + 1) / (len(differences) + 1))),
    )


def _collect_items(
    records: Sequence[Record], kind: Literal["entity", "relation"], symmetric: Collection[str]
) -> set[LabeledItem]:
    if kind == "entity":
        return collect_entities(records)
    return {(triple.label, triple) for triple in collect_triples(records, symmetric, typed=False)}


def _draw_weights(item_count: int, rng: np.random.Generator) -> Counts:
    """Return how often each item is drawn with replacement, as [resamples, items]."""
    probabilities = np.full(item_count, 1 / item_count)
    return rng.multinomial(item_count, probabilities, _RESAMPLES_PER_CHUNK).astype(np.float64)


def _compute_f1(counts: Counts, document_weights: Counts) -> Counts:
    """Return the mean F1 over the labels that have gold items, as [resamples, seeds]."""
    totals = np.tensordot(document_weights, counts, (1, 1))  # [resamples, seeds, labels, 3]
    f1 = 200 * totals[..., _CORRECT] / (totals[..., _PREDICTED] + totals[..., _GOLD]).clip(1)
    mean_f1: Counts = f1.sum(-1) / (totals[..., _GOLD] > 0).sum(-1).clip(1)
    return mean_f1
