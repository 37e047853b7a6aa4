"""Bert-Vote: a weighted vote over the three most probable classes of R-BERT and of Bert-GAT."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal, Self

import numpy as np

from threatweave.models.base.predictor import Probabilities
from threatweave.models.classifiers.pairs import MentionPair, PairScorer, build_scored_records
from threatweave.models.data.records import Record

TOP_K = 3
# Ordered by distance from 0.5, so that a tie on dev selects the most balanced weights.
_ALPHA_CANDIDATES = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9)

# The paper's Bert-Vote, and its two baselines.
type VotingRule = Literal["bert-vote", "a-vote", "w-vote"]


def combine_votes(
    r_bert: Probabilities, bert_gat: Probabilities, alpha: float, rule: VotingRule = "bert-vote"
) -> Probabilities:
    """Combine two members' probabilities [pairs, classes], with weight `alpha` on `bert_gat`.

    "bert-vote" sums each member's `TOP_K` classes (equation 17), "a-vote" sums all classes,
    and "w-vote" takes the elementwise maximum.
    """
    if rule == "w-vote":
        return np.maximum(r_bert, bert_gat)
    if rule == "bert-vote":
        r_bert, bert_gat = _keep_top_k(r_bert), _keep_top_k(bert_gat)
    return (alpha * bert_gat + (1 - alpha) * r_bert).astype(np.float32)


def _keep_top_k(probabilities: Probabilities) -> Probabilities:
    """Return a copy in which all but the `TOP_K` largest values of each row are zero."""
    truncated = probabilities.copy()
    np.put_along_axis(truncated, np.argsort(-probabilities)[:, TOP_K:], 0, axis=1)
    return truncated


class BertVote(PairScorer):
    """An ensemble of a trained R-BERT and a trained Bert-GAT."""

    family = "bert-vote"

    def __init__(
        self,
        r_bert: PairScorer,
        bert_gat: PairScorer,
        *,
        alpha: float,
        rule: VotingRule = "bert-vote",
    ) -> None:
        self.members = (r_bert, bert_gat)
        self.alpha = alpha
        self.rule: VotingRule = rule
        self.schema = r_bert.schema

    @classmethod
    def tune_alpha(
        cls,
        r_bert: PairScorer,
        bert_gat: PairScorer,
        dev_records: Sequence[Record],
        rule: VotingRule = "bert-vote",
    ) -> Self:
        """Return an ensemble whose `alpha` maximizes the selection metric on `dev_records`."""
        pairs_by_record = r_bert.find_candidate_pairs(dev_records)
        pairs = list(chain.from_iterable(pairs_by_record))
        r_bert_probabilities = r_bert.score_pairs(pairs)
        bert_gat_probabilities = bert_gat.score_pairs(pairs)

        def evaluate_alpha(alpha: float) -> float:
            probabilities = combine_votes(r_bert_probabilities, bert_gat_probabilities, alpha, rule)
            scored_records = build_scored_records(dev_records, pairs_by_record, probabilities)
            return r_bert.get_selection_metric(r_bert.evaluate(dev_records, scored_records))

        return cls(r_bert, bert_gat, alpha=max(_ALPHA_CANDIDATES, key=evaluate_alpha), rule=rule)

    def score_pairs(self, pairs: Sequence[MentionPair]) -> Probabilities:
        """Return the combined class scores [pairs, classes]."""
        r_bert, bert_gat = (member.score_pairs(pairs) for member in self.members)
        return combine_votes(r_bert, bert_gat, self.alpha, self.rule)
