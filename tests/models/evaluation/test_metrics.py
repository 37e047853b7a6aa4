"""Precision, recall and F1 of entities and relations."""

import pytest

from threatweave.models.evaluation.metrics import score_records
from threatweave.platform.datasets.formats.inline import parse_line

GOLD = "{a:Actor A} {b:Actor B} {c:Malware C} {d:Tool D} => a alias-of b; a uses c,d"


def score_prediction(predicted, symmetric=("alias-of",)):
    return score_records([parse_line(GOLD)], [parse_line(predicted)], symmetric)


def test_metrics_match_worked_example():
    result = score_prediction("{a:Actor A} {b:Actor B} {c:Tool C} D => a alias-of b; a,b uses c")
    assert (result.entity.precision, result.entity.recall) == pytest.approx((200 / 3, 50))
    assert result.relation.f1 == pytest.approx(200 / 3)
    assert result.relation_strict.f1 == pytest.approx(100 / 3)
    assert result.relation.macro_f1 == pytest.approx((100 + 50) / 2)


def test_a_symmetric_relation_counts_once_in_either_direction():
    both_directions = "{a:Actor A} {b:Actor B} C D => b alias-of a; a alias-of b"
    assert score_prediction(both_directions).relation.precision == 100
    assert score_prediction(both_directions).relation.recall == pytest.approx(100 / 3)
    assert score_prediction(both_directions, symmetric=()).relation.precision == 50


def test_empty_prediction_scores_zero():
    assert score_prediction("A B C D").relation.f1 == 0


def test_prediction_matches_only_gold_of_same_record():
    full, empty = parse_line(GOLD), parse_line("A B C D")
    assert score_records([full, empty], [empty, full], ()).entity.f1 == 0
