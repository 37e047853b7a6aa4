"""Error kinds, the confusion matrix, voting rules and calibration."""

import random
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from tests.samples import RECORDS, get_triples
from threatweave.models.classifiers.vote import combine_votes
from threatweave.models.data.records import Entity, Record, Relation
from threatweave.models.evaluation.calibration import Calibration
from threatweave.models.evaluation.metrics import score_records


def make_record(*relations):
    entities = tuple(Entity(n, n + 1, "T") for n in range(6))
    return Record(
        text="abcdef", entities=entities, relations=tuple(Relation(*r) for r in relations)
    )


@pytest.mark.parametrize(
    ("false_positive", "kind"),
    [
        ((0, 1, "targets"), "category"),
        ((1, 0, "uses"), "category"),
        ((2, 1, "uses"), "head"),
        ((0, 2, "uses"), "tail"),
        ((2, 1, "targets"), "other"),
    ],
)
def test_each_false_positive_has_one_error_kind(false_positive, kind):
    errors = score_records([make_record((0, 1, "uses"))], [make_record(false_positive)], ()).errors
    assert {name: count for name, count in errors.items() if count} == {kind: 1}


def test_confusion_matrix_and_scores_distinguish_directions():
    gold = make_record((0, 1, "uses"), (3, 2, "uses"), (4, 5, "alias"), (0, 5, "uses"))
    predicted = make_record((0, 1, "uses"), (2, 3, "uses"), (5, 4, "alias"), (1, 2, "alias"))
    scores = score_records([gold], [predicted], {"alias"})
    assert scores.confusion == {
        "alias": {"alias": 1},
        "no-relation": {"alias": 1},
        "uses(e1,e2)": {"no-relation": 1, "uses(e1,e2)": 1},
        "uses(e2,e1)": {"uses(e1,e2)": 1},
    }
    directed = {label: score.f1 for label, score in scores.relation_by_direction.labels.items()}
    assert directed == {"alias": pytest.approx(200 / 3), "uses(e1,e2)": 50, "uses(e2,e1)": 0}


def test_voting_rules_can_select_different_classes():
    r_bert = np.array([[0.28, 0.19, 0.17, 0.36, 0.00]], np.float32)
    bert_gat = np.array([[0.19, 0.21, 0.21, 0.00, 0.39]], np.float32)
    rules = ("a-vote", "bert-vote", "w-vote")
    assert [combine_votes(r_bert, bert_gat, 0.5, rule).argmax() for rule in rules] == [0, 1, 4]


def test_calibrated_score_matches_empirical_precision():
    rng, gold, predicted = random.Random(0), [], []
    for _ in range(3000):
        probability = rng.uniform(0.3, 0.99)
        overconfident_score = probability**3 / (probability**3 + (1 - probability) ** 3)
        gold.append(make_record((0, 1, "uses")) if rng.random() < probability else make_record())
        predicted.append(make_record((0, 1, "uses", overconfident_score)))

    def measure_precision_near_90_percent(records):
        pairs = zip(gold, records, strict=True)
        return fmean(len(g.relations) for g, r in pairs if 0.87 < r.relations[0].score < 0.93)

    calibration = Calibration.fit(gold, predicted, ())
    assert measure_precision_near_90_percent(predicted) < 0.75
    assert measure_precision_near_90_percent(map(calibration.apply, predicted)) == pytest.approx(
        0.9, abs=0.04
    )


def test_calibration_changes_scores_only_and_keeps_pattern_scores_at_one(trained):
    records = [*RECORDS, Record(text="APT28 used CVE-2020-0601.")]
    predicted = trained("hdim-jer").predict(records)
    pattern_record = replace(
        RECORDS[0], entities=tuple(replace(e, score=1.0) for e in RECORDS[0].entities)
    )
    calibration = Calibration.fit(records, predicted, ())
    calibrated = list(map(calibration.apply, predicted))
    assert calibrated != predicted
    assert list(map(get_triples, calibrated)) == list(map(get_triples, predicted))
    assert calibration.apply(pattern_record).entities == pattern_record.entities
