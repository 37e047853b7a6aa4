"""Scores of each report's set of labels, averaged over reports (Büchel et al., 2025)."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

_BOOTSTRAP_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class LabelSetScores:
    """Means over reports, in percent. A metric with a zero denominator is 0 for that report."""

    precision: float
    recall: float
    f1: float
    f1_interval: tuple[float, float]  # 95% percentile bootstrap over reports
    report_count: int


def score_label_sets(gold: Sequence[Set[str]], predicted: Sequence[Set[str]]) -> LabelSetScores:
    """Score each `predicted` set against the `gold` set at the same index."""
    correct_counts, predicted_counts, gold_counts = np.array(  # [reports] each
        [
            (len(gold_set & predicted_set), len(predicted_set), len(gold_set))
            for gold_set, predicted_set in zip(gold, predicted, strict=True)
        ]
    ).T
    f1_scores = 200 * correct_counts / (predicted_counts + gold_counts).clip(min=1)
    rng = np.random.default_rng(0)
    means = [rng.choice(f1_scores, len(gold)).mean() for _ in range(_BOOTSTRAP_SAMPLE_COUNT)]
    low, high = np.percentile(means, [2.5, 97.5])
    return LabelSetScores(
        precision=float(np.mean(100 * correct_counts / predicted_counts.clip(min=1))),
        recall=float(np.mean(100 * correct_counts / gold_counts.clip(min=1))),
        f1=float(f1_scores.mean()),
        f1_interval=(float(low), float(high)),
        report_count=len(gold),
    )
