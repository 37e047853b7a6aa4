"""From sentence logits to each technique's calibrated probability of being in a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.records import Entity, Record, Span
from threatweave.models.techniques.labels import LabelMask, LabelSpace

type FloatArray = NDArray[np.floating]

FEATURE_COUNT = 4
_MIN_LOGIT = -12.0
_MAX_EVIDENCE_SENTENCES = 5
# Further evidence needs this fraction of the best sentence's probability.
_MIN_EVIDENCE_RATIO = 0.5
_TECHNIQUE_ID_PATTERN = re.compile(r"T1\d{3}(?:\.\d{3})?")


@dataclass(frozen=True)
class ReportEvidence:
    """How strongly each sentence of a report supports each technique."""

    sentences: Sequence[Span]
    logits: FloatArray  # [sentences, labels]
    is_id_cited: NDArray[np.bool_]  # [sentences, labels]
    label_space: LabelSpace

    @classmethod
    def from_logits(
        cls, text: str, sentences: Sequence[Span], logits: FloatArray, label_space: LabelSpace
    ) -> Self:
        """Collect the evidence in `sentences` of `text`, leaving out advice and denials."""
        indices = np.flatnonzero(logits[:, label_space.not_in_use_index] < 0).tolist()
        sentences, logits = [sentences[index] for index in indices], logits[indices]
        is_id_cited = np.zeros(logits.shape, dtype=np.bool_)
        for index, sentence in enumerate(sentences):
            if cited_ids := _TECHNIQUE_ID_PATTERN.findall(text, sentence.start, sentence.end):
                is_id_cited[index] = label_space.build_mask(label_space.expand_labels(cited_ids))
        return cls(sentences, logits, is_id_cited, label_space)

    def compute_features(self) -> FloatArray:
        """Return the calibration features of each label, as [labels, FEATURE_COUNT].

        They are the highest logit, the log of the expected number of supporting sentences,
        whether the report states the id, and a constant 1.
        """
        max_logits = self.logits.max(axis=0, initial=_MIN_LOGIT)
        log_counts = np.log(_sigmoid(self.logits).sum(axis=0) + np.exp(_MIN_LOGIT))
        is_cited = self.is_id_cited.any(axis=0)
        return np.stack([max_logits, log_counts, is_cited, np.ones_like(max_logits)], axis=1)

    def compute_scores(self, calibration_weights: FloatArray) -> FloatArray:
        """Return each label's probability, which never exceeds its parent's. [labels]"""
        scores = _sigmoid(self.compute_features() @ calibration_weights)
        scores[self.label_space.not_in_use_index] = 0
        return np.minimum(scores, scores[self.label_space.parent_indices])

    def decode(self, calibration_weights: FloatArray, min_score: float) -> tuple[Entity, ...]:
        """Return one entity per evidence sentence of each selected technique.

        A technique must reach both `min_score` and this report's threshold. A parent is returned
        only if none of its sub-techniques is.
        """
        if not self.sentences:
            return ()
        scores = self.compute_scores(calibration_weights)
        parent_indices = self.label_space.parent_indices
        is_subtechnique = parent_indices != np.arange(len(parent_indices))
        is_selected = scores >= max(min_score, select_threshold(scores[~is_subtechnique]))
        is_selected[parent_indices[is_selected & is_subtechnique]] = False
        entities = [
            Entity(span.start, span.end, label, score=round(min(float(scores[index]), 0.9999), 4))
            for index, label in enumerate(self.label_space.labels)
            if is_selected[index]
            for span in self._select_evidence(index)
        ]
        return tuple(sorted(entities, key=lambda entity: entity.start))

    def _select_evidence(self, label_index: int) -> list[Span]:
        probabilities = _sigmoid(self.logits[:, label_index])
        probabilities[self.is_id_cited[:, label_index]] = 1
        indices = np.argsort(-probabilities, kind="stable")[:_MAX_EVIDENCE_SENTENCES]
        min_probability = _MIN_EVIDENCE_RATIO * probabilities.max()
        return [self.sentences[i] for i in indices if probabilities[i] >= min_probability]


def build_gold_masks(record: Record, label_space: LabelSpace) -> tuple[LabelMask, LabelMask]:
    """Mark the techniques that `record` was annotated for, and those of them that it has."""
    techniques = label_space.collect_techniques(record, record.label_scope)
    return label_space.build_scope_mask(record.label_scope), label_space.build_mask(techniques)


def select_threshold(scores: FloatArray) -> float:
    """Return the lowest of the top `scores` whose selection maximizes a report's expected F1."""
    scores = np.sort(scores)[::-1]
    selected_counts = np.arange(1, len(scores) + 1)
    expected_f1 = 2 * scores.cumsum() / (selected_counts + scores.sum())
    return float(scores[expected_f1.argmax()])


def _sigmoid(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = np.exp(-np.logaddexp(0, -logits))
    return probabilities
