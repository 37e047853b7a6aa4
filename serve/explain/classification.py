"""Classify the relation between two marked mentions, e1 and e2, with Bert-Vote."""

from typing import Any

from threatweave.models.base.predictor import Probabilities
from threatweave.models.classifiers.pairs import MentionPair
from threatweave.models.classifiers.vote import TOP_K, BertVote, combine_votes
from threatweave.models.data.records import Record, Span
from threatweave.models.data.schema import Schema


def classify_pair(model: BertVote, record: Record) -> dict[str, Any]:
    """Return the ensemble's top class, with each member's `TOP_K` classes under `members`."""
    pair = make_marked_pair(record)

    def rank_classes(batch_probabilities: Probabilities) -> list[dict[str, Any]]:
        (probabilities,) = batch_probabilities  # [1, classes] -> [classes]
        top_class_ids = (-probabilities).argsort()[:TOP_K]
        return [
            describe_class(model.schema, pair, probabilities, class_id)
            for class_id in top_class_ids
        ]

    member_probabilities = [member.score_pairs([pair]) for member in model.members]
    member_rankings = {
        member.family: rank_classes(probabilities)
        for member, probabilities in zip(model.members, member_probabilities, strict=True)
    }
    r_bert, bert_gat = member_probabilities
    ranking = rank_classes(combine_votes(r_bert, bert_gat, model.alpha, model.rule))
    return {**ranking[0], "members": member_rankings}


def make_marked_pair(record: Record) -> MentionPair:
    """Return the record's two entities, e1 and e2, as a pair in text order."""
    e1, e2 = record.entities
    first, second = (0, 1) if (e1.start, e1.end) <= (e2.start, e2.end) else (1, 0)
    return MentionPair(record, first, second, Span(0, len(record.text)))


def describe_class(
    schema: Schema, pair: MentionPair, probabilities: Probabilities, class_id: int
) -> dict[str, Any]:
    """Return the `label`, `score` and `direction` (in terms of e1 and e2) of one class."""
    label, is_forward = schema.classes[class_id]
    direction = None
    if class_id != 0 and label not in schema.symmetric:  # class 0 is "no relation"
        e1_is_first = pair.first == 0
        direction = "e1,e2" if is_forward == e1_is_first else "e2,e1"
    score = round(float(probabilities[class_id]), 4)
    return {"label": label, "direction": direction, "score": score}
