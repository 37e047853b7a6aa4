"""Platt scaling, which maps a model's raw scores to the probability of being correct.

Calibration changes the reported scores, never which entities and relations are predicted.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from threatweave.models.common.config import Settings
from threatweave.models.data.records import Record, Relation
from threatweave.models.evaluation.error_analysis import collect_triples

_NEWTON_STEPS = 50


class CalibrationSample(NamedTuple):
    """The raw scores of one prediction, and whether it matches the gold annotation."""

    scores: list[float]
    is_correct: bool


class Calibration(Settings):
    """Logistic regression weights: one per score's logit, then the bias. None is the identity."""

    entity: tuple[float, ...] | None = None
    relation: tuple[float, ...] | None = None  # inputs: its score and its lower entity score

    @classmethod
    def fit(
        cls, gold: Sequence[Record], predicted: Sequence[Record], symmetric: Collection[str]
    ) -> Self:
        """Fit the weights to uncalibrated `predicted` records and their `gold` annotations."""
        entity_samples, relation_samples = collect_samples(gold, predicted, symmetric)
        return cls(entity=_fit_weights(entity_samples), relation=_fit_weights(relation_samples))

    def apply(self, record: Record) -> Record:
        """Return `record` with calibrated scores. Pattern matches keep their score of 1."""
        relations, entities = list(record.relations), list(record.entities)
        if self.relation:
            for index, relation in enumerate(record.relations):
                score = _calibrate_score(self.relation, _get_raw_scores(relation, record))
                relations[index] = replace(relation, score=score)
        if self.entity:
            for index, entity in enumerate(record.entities):
                if entity.score and entity.score < 1:
                    score = _calibrate_score(self.entity, [entity.score])
                    entities[index] = replace(entity, score=score)
        return replace(record, entities=tuple(entities), relations=tuple(relations))


def collect_samples(
    gold: Sequence[Record], predicted: Sequence[Record], symmetric: Collection[str]
) -> tuple[list[CalibrationSample], list[CalibrationSample]]:
    """Return the samples of the entities that the model scored, and those of the relations."""
    entity_samples, relation_samples = [], []
    for gold_record, prediction in zip(gold, predicted, strict=True):
        gold_spans = {(entity.start, entity.end, entity.type) for entity in gold_record.entities}
        for entity in prediction.entities:
            if entity.score and entity.score < 1:
                is_correct = (entity.start, entity.end, entity.type) in gold_spans
                entity_samples.append(CalibrationSample([entity.score], is_correct))
        gold_triples = collect_triples([gold_record], symmetric, typed=False)
        for relation in prediction.relations:
            single_relation = replace(prediction, relations=(relation,))
            is_correct = collect_triples([single_relation], symmetric, typed=False) <= gold_triples
            scores = _get_raw_scores(relation, prediction)
            relation_samples.append(CalibrationSample(scores, is_correct))
    return entity_samples, relation_samples


def _get_raw_scores(relation: Relation, record: Record) -> list[float]:
    """Return the score of `relation` and the lower of its two entities' scores."""
    head, tail = record.entities[relation.head], record.entities[relation.tail]
    return [relation.score or 1.0, min(head.score or 1.0, tail.score or 1.0)]


def _compute_features(scores: list[float]) -> list[float]:
    """Return the logit of each score, followed by a constant 1 for the bias."""
    clipped_scores = (min(max(score, 1e-4), 1 - 1e-4) for score in scores)
    return [*(math.log(score / (1 - score)) for score in clipped_scores), 1.0]


def _calibrate_score(weights: Sequence[float], scores: list[float]) -> float:
    features = _compute_features(scores)
    logit = sum(weight * feature for weight, feature in zip(weights, features, strict=True))
    probability = (1 + math.tanh(logit / 2)) / 2  # the sigmoid, without overflow
    return min(max(round(probability, 4), 0.0001), 0.9999)


def _fit_weights(samples: Sequence[CalibrationSample]) -> tuple[float, ...] | None:
    if not samples:
        return None
    features = np.array([_compute_features(sample.scores) for sample in samples])
    targets = np.array([sample.is_correct for sample in samples])
    return tuple(round(float(weight), 6) for weight in fit_logistic_regression(features, targets))


def fit_logistic_regression(
    features: NDArray[np.floating], targets: NDArray[np.bool_]
) -> NDArray[np.floating]:
    """Fit weights to [samples, features], L2-regularized toward using the first feature as is.

    The regularization suits small dev sets.
    """
    identity = np.eye(features.shape[1])
    prior_weights = identity[0]  # these leave the first score unchanged
    weights = np.zeros(len(identity))
    for _ in range(_NEWTON_STEPS):
        probabilities = (1 + np.tanh(features @ weights / 2)) / 2
        gradient = features.T @ (probabilities - targets) + weights - prior_weights
        variances = probabilities * (1 - probabilities)
        hessian = features.T @ (features * variances[:, None]) + identity
        weights -= np.linalg.solve(hessian, gradient) / 2  # damped to limit overshooting
    return weights
