"""The shared prediction path: a model scores mention pairs, and `decode` selects relations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.records import Record, Relation, Span
from threatweave.models.data.schema import Schema
from threatweave.models.evaluation.calibration import Calibration
from threatweave.models.evaluation.metrics import Scores, score_records

type Probabilities = NDArray[np.float32]

_NO_RELATION_ID = 0


@dataclass(frozen=True, slots=True)
class Candidate:
    """A candidate relation between two entities of one sentence, by index and in text order."""

    first: int
    second: int
    sentence: Span
    probabilities: Probabilities  # [classes]


@dataclass(frozen=True, slots=True)
class ScoredRecord:
    """A record with its entities, and the class probabilities of its candidate relations."""

    record: Record
    candidates: list[Candidate]


class Predictor(ABC):
    """The inference and evaluation interface of a single model or an ensemble."""

    family: str
    schema: Schema
    # If false, the input must contain the entities, and only relations are predicted.
    predicts_entities: bool
    # If true, the predicted entities are whole sentences, and there are no relations.
    labels_sentences = False
    # The probability that a relation must exceed. If None, that of the no-relation class.
    threshold: float | None
    calibration = Calibration()

    @abstractmethod
    def score_candidates(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Return each record with its entities and its scored candidate relations."""

    def score_given_entities(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Score the candidates between the entities in `records` instead of predicted ones."""
        return self.score_candidates(records)

    def predict(self, records: Sequence[Record]) -> list[Record]:
        """Return `records` with predicted annotations and calibrated scores."""
        scored_records = self.score_candidates(records)
        return [self.calibration.apply(self.decode(scored)) for scored in scored_records]

    def decode(self, scored: ScoredRecord) -> Record:
        """Select each candidate's most probable allowed relation, if it exceeds the threshold."""
        entities = scored.record.entities
        relations = []
        for candidate in scored.candidates:
            first, second = candidate.first, candidate.second
            probabilities = candidate.probabilities
            allowed = self.schema.get_allowed_classes(entities[first].type, entities[second].type)
            class_id = int((probabilities * allowed).argmax())
            score = float(probabilities[class_id])
            threshold = probabilities[_NO_RELATION_ID] if self.threshold is None else self.threshold
            if class_id != _NO_RELATION_ID and score > threshold:
                label, forward = self.schema.classes[class_id]
                head, tail = (first, second) if forward else (second, first)
                relations.append(Relation(head, tail, label, round(score, 4), candidate.sentence))
        return replace(scored.record, relations=tuple(relations))

    def evaluate(
        self, gold: Sequence[Record], scored: Sequence[ScoredRecord] | None = None
    ) -> Scores:
        """Compute the metrics on `gold`, reusing the model outputs `scored` if provided."""
        if scored is None:
            scored = self.score_candidates(gold)
        predicted = [self.decode(scored_record) for scored_record in scored]
        return self.score_predictions(gold, predicted)

    def score_predictions(self, gold: Sequence[Record], predicted: Sequence[Record]) -> Scores:
        """Compute this family's metrics of `predicted`."""
        return score_records(gold, predicted, self.schema.symmetric)

    def validate(self, dev_records: Sequence[Record]) -> Scores:
        """Compute an epoch's metrics. A family may first calibrate itself on `dev_records`."""
        return self.evaluate(dev_records)

    def calibrate(self, dev_records: Sequence[Record]) -> list[Record]:
        """Fit the score calibration to `dev_records`, and return the predictions for them."""
        predicted = [self.decode(scored) for scored in self.score_candidates(dev_records)]
        self.calibration = Calibration.fit(dev_records, predicted, self.schema.symmetric)
        return predicted

    def get_selection_metric(self, scores: Scores) -> float:
        """Return the F1 in `scores` that selects the best epoch, trial and champion."""
        if not self.schema.relations:
            return scores.entity.f1
        return scores.relation.macro_f1 if self.schema.marked_pairs else scores.relation.f1
