"""Training targets under partial annotation, and report-level decoding."""

import numpy as np
import pytest

from tests.technique_samples import TECHNIQUE_CORPUS
from threatweave.models.data.attack import NOT_IN_USE
from threatweave.models.data.records import Entity, Record, Span
from threatweave.models.techniques.aggregation import ReportEvidence
from threatweave.models.techniques.examples import label_sentences
from threatweave.models.techniques.labels import LabelSpace

LABEL_SPACE = LabelSpace(TECHNIQUE_CORPUS.schema)


def decode_logits(*sentence_logits, text="abc", weights=(1, 0, 0, 0)):
    """Decode one dictionary of logits per sentence. The sentences divide `text` evenly."""
    logits = [[row.get(label, -9.0) for label in LABEL_SPACE.labels] for row in sentence_logits]
    length = len(text) // len(logits)
    sentences = [Span(index * length, (index + 1) * length) for index in range(len(logits))]
    report = ReportEvidence.from_logits(text, sentences, np.array(logits), LABEL_SPACE)
    entities = report.decode(np.array(weights), min_score=0.3)
    return [(entity.start // length, entity.type, entity.score) for entity in entities]


@pytest.mark.parametrize(
    ("labels", "label_scope", "expected_targets", "expected_weights"),
    [
        # T1003, T1003.001, T1003.003, T1078, T1685, NOT_IN_USE
        ([], None, [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0]),
        ([], ["T1003.001", "T1562.001"], [0, 0, 0, 0, 0, 0], [0.25, 1, 0.25, 0.25, 1, 0]),
        ([], ["T1003"], [0, 0, 0, 0, 0, 0], [1, 1, 1, 0.25, 0.25, 0]),
        (["T1003"], ["T1003", "T1078"], [1, 0, 0, 0, 0, 0], [1, 0, 0, 1, 0.25, 1]),
        (["T1003.003"], [], [1, 0, 1, 0, 0, 0], [1, 0.25, 1, 0.25, 0.25, 1]),
        ([NOT_IN_USE], None, [0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 1]),
    ],
)
def test_loss_weights_follow_the_annotated_labels(
    labels, label_scope, expected_targets, expected_weights
):
    scope_mask = LABEL_SPACE.build_scope_mask(label_scope)
    targets, weights = LABEL_SPACE.build_targets(labels, scope_mask, unannotated_weight=0.25)
    assert (targets.tolist(), weights.tolist()) == (expected_targets, expected_weights)


def test_sentences_that_share_an_entity_are_merged():
    text = "It ran first. It ran again. It stopped there. It left quickly."
    record = Record(text=text, entities=(Entity(3, 20, "T1078"), Entity(31, 38, "T1003")))
    assert [(text[span.start : span.end], labels) for span, labels in label_sentences(record)] == [
        ("It ran first. It ran again.", {"T1078"}),
        ("It stopped there.", {"T1003"}),
        ("It left quickly.", set()),
    ]


def test_uncertain_subtechniques_fall_back_to_the_parent():
    assert decode_logits({"T1003": 0, "T1003.001": -1, "T1003.003": -1}) == [(0, "T1003", 0.5)]


def test_subtechnique_replaces_its_parent_and_never_outscores_it():
    assert decode_logits({"T1003": 0, "T1003.001": 3}) == [(0, "T1003.001", 0.5)]


def test_evidence_omits_weak_sentences_and_denials():
    rows = {"T1078": -3}, {"T1078": 5, NOT_IN_USE: 1}, {"T1078": 0}
    assert decode_logits(*rows) == [(2, "T1078", 0.5)]


def test_written_revoked_id_is_evidence_for_its_successor():
    text = "It ran...T1562.001"
    assert decode_logits({}, {}, text=text, weights=(1, 0, 9, 0)) == [(1, "T1685", 0.5)]


def test_threshold_rises_with_the_confidence_of_the_other_techniques():
    assert decode_logits({"T1078": -0.5}) == [(0, "T1078", 0.3775)]
    decoded = decode_logits({"T1078": -0.5, "T1003": 5, "T1685": 5})
    assert [label for _, label, _ in decoded] == ["T1003", "T1685"]
