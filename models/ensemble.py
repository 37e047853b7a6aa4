"""The served model: HDIM-JER, with Bert-Vote rescoring the uncertain mention pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from threatweave.models.base.predictor import Predictor, Probabilities, ScoredRecord
from threatweave.models.classifiers.pairs import MentionPair
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.data.records import Record

# Ascending, so that a tie on dev selects 0, which skips Bert-Vote at inference time.
_CANDIDATE_WEIGHTS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)

# Bert-Vote's class probabilities by (record index, candidate index).
type _VoteProbabilities = dict[tuple[int, int], Probabilities]


class EnsembleExtractor(Predictor):
    """A joint model whose uncertain relation probabilities are interpolated with Bert-Vote's."""

    family = "extractor"
    predicts_entities = True

    def __init__(
        self,
        joint: Predictor,
        vote: BertVote | None = None,
        *,
        weight: float = 0.0,
        confidence_threshold: float = 0.95,
    ) -> None:
        """Combine two trained models.

        Args:
            joint: The model that predicts the entities and scores every candidate pair.
            vote: The classifier that rescores uncertain pairs.
            weight: The interpolation weight of `vote`, from 0 to 1.
            confidence_threshold: A pair is uncertain if the probability of every class, including
                no-relation, is below this value.
        """
        self.joint = joint
        self.vote = vote
        self.weight = weight
        self.confidence_threshold = confidence_threshold
        self.schema = joint.schema
        self.threshold = joint.threshold

    @classmethod
    def fit_weight(
        cls, joint: Predictor, vote: BertVote | None, dev_records: Sequence[Record]
    ) -> Self:
        """Return an ensemble whose `weight` maximizes the selection metric on `dev_records`."""
        if vote is None:
            return cls(joint)
        scored_records = joint.score_candidates(dev_records)
        vote_probabilities = cls(joint, vote)._score_uncertain_pairs(vote, scored_records)

        def evaluate_weight(weight: float) -> float:
            interpolated = _interpolate_probabilities(scored_records, vote_probabilities, weight)
            return joint.get_selection_metric(joint.evaluate(dev_records, interpolated))

        return cls(joint, vote, weight=max(_CANDIDATE_WEIGHTS, key=evaluate_weight))

    def score_candidates(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Score `records` with the joint model, then rescore the uncertain pairs."""
        return self._apply_vote(self.joint.score_candidates(records))

    def score_given_entities(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Score the pairs of the entities in `records`, then rescore the uncertain ones."""
        return self._apply_vote(self.joint.score_given_entities(records))

    def _apply_vote(self, scored_records: list[ScoredRecord]) -> list[ScoredRecord]:
        if self.vote is None or not self.weight:
            return scored_records
        vote_probabilities = self._score_uncertain_pairs(self.vote, scored_records)
        return _interpolate_probabilities(scored_records, vote_probabilities, self.weight)

    def _score_uncertain_pairs(
        self, vote: BertVote, scored_records: Sequence[ScoredRecord]
    ) -> _VoteProbabilities:
        uncertain_pairs = {}
        for record_index, scored in enumerate(scored_records):
            entities = scored.record.entities
            for candidate_index, candidate in enumerate(scored.candidates):
                first, second = candidate.first, candidate.second
                allowed = self.schema.get_allowed_classes(
                    entities[first].type, entities[second].type
                )
                if candidate.probabilities.max() < self.confidence_threshold and allowed.any():
                    pair = MentionPair(scored.record, first, second, candidate.sentence)
                    uncertain_pairs[record_index, candidate_index] = pair
        probabilities = vote.score_pairs(list(uncertain_pairs.values()))
        return dict(zip(uncertain_pairs, probabilities, strict=True))


def _interpolate_probabilities(
    scored_records: Sequence[ScoredRecord], vote_probabilities: _VoteProbabilities, weight: float
) -> list[ScoredRecord]:
    """Return a copy of `scored_records` in which `vote_probabilities` have the given `weight`."""
    results = [ScoredRecord(scored.record, list(scored.candidates)) for scored in scored_records]
    for (record_index, candidate_index), probabilities in vote_probabilities.items():
        candidates = results[record_index].candidates
        candidate = candidates[candidate_index]
        interpolated = (1 - weight) * candidate.probabilities + weight * probabilities
        candidates[candidate_index] = replace(candidate, probabilities=interpolated)
    return results
