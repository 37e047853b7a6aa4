"""The technique classifier: training, prediction, scoring and serialization."""

import json
import random
from dataclasses import replace

import pytest

from tests.commands import invoke_cli
from tests.platform.training.test_warm_start import build_warm_started_model
from tests.samples import build_untrained_model
from tests.technique_samples import (
    ACCOUNTS,
    ANTIVIRUS,
    DENIAL,
    LSASS,
    NEUTRAL,
    NTDS,
    REPORTS,
    TECHNIQUE_CORPUS,
    TECHNIQUES,
    build_report,
    train_classifier,
)
from threatweave.models.data.records import Block, Entity, Record
from threatweave.models.serialization import load_model, save_model
from threatweave.platform.datasets.formats.records import write_records
from threatweave.platform.datasets.packed import PackedCorpus


@pytest.fixture
def classifier(encoder):
    return train_classifier(encoder)


def predict_evidence(classifier, text, blocks=None):
    (record,) = classifier.predict([Record(text=text, blocks=blocks)])
    return [(text[entity.start : entity.end], entity.type) for entity in record.entities]


def test_predicts_subtechniques_and_successors_of_revoked_ids(classifier):
    assert predict_evidence(classifier, f"{ANTIVIRUS} {NEUTRAL} {LSASS}") == [
        (ANTIVIRUS, "T1685"),
        (LSASS, "T1003.001"),
    ]


@pytest.mark.parametrize("text", ["", " \n", "\u200b", NEUTRAL, DENIAL])
def test_text_without_a_technique_in_use_has_no_entities(classifier, text):
    assert predict_evidence(classifier, text) == []


@pytest.mark.parametrize(
    ("heading", "is_skipped"),
    [("Mitigations", True), ("## 4. Recommendations:", True), ("Mitigation bypass", False)],
)
def test_sections_of_advice_are_skipped(classifier, heading, is_skipped):
    text = f"{ACCOUNTS}\n\n{heading}\n\n{LSASS}"
    start = text.index(heading)
    evidence = predict_evidence(classifier, text, (Block(start, start + len(heading), "heading"),))
    assert (ACCOUNTS, "T1078") in evidence
    assert ((LSASS, "T1003.001") not in evidence) == is_skipped


def test_sentence_longer_than_the_encoder_limit_is_read_to_its_end(classifier):
    record = Record(text="and " * 1000 + LSASS)
    examples = classifier.build_examples([record], random.Random(0))
    token_ids = [token_id for example in examples for token_id in example.tokens.ids]
    assert token_ids == classifier.encoder.tokenizer.encode(record.text).ids[1:-1]
    assert classifier.predict([record])[0].text == record.text


def test_batched_predictions_equal_single_ones(classifier):
    for report, batched in zip(REPORTS, classifier.predict(REPORTS), strict=True):
        (single,) = classifier.predict([report])
        assert [replace(entity, score=None) for entity in single.entities] == [
            replace(entity, score=None) for entity in batched.entities
        ]


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_every_parameter_receives_a_gradient(encoders, architecture):
    model, _ = build_untrained_model("techniques", encoders[architecture], TECHNIQUE_CORPUS)
    model.compute_loss(model.build_examples(REPORTS, random.Random(0))).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name


def test_scores_count_only_the_annotated_labels(classifier):
    gold = [
        build_report(LSASS, ACCOUNTS, label_scope=("T1003", "T1078")),
        build_report(ANTIVIRUS, label_scope=("T1562.001", "T1003.001")),
    ]
    predicted = [build_report(NTDS, ANTIVIRUS), build_report(ANTIVIRUS, LSASS, NTDS)]
    scores = classifier.score_predictions(gold, predicted).techniques
    assert (scores.precision, scores.recall, scores.report_count) == (75, 75, 2)
    assert scores.f1 == pytest.approx(200 / 3)


def test_saved_model_keeps_its_calibration_and_catalog(classifier, tmp_path):
    save_model(classifier, tmp_path, TECHNIQUE_CORPUS.origin)
    loaded = load_model(tmp_path)
    assert loaded.schema.techniques == TECHNIQUES
    assert loaded.calibration_weights.tolist() != [1, 0, 0, 0]
    assert loaded.predict(REPORTS) == classifier.predict(REPORTS)


def test_workers_receive_the_catalog_and_label_scopes():
    unpacked = PackedCorpus.from_corpus(TECHNIQUE_CORPUS).unpack()
    assert unpacked.schema.techniques == TECHNIQUES
    assert unpacked.splits == TECHNIQUE_CORPUS.splits


def test_evaluate_prints_the_mean_f1_with_its_interval(classifier, tmp_path):
    save_model(classifier, tmp_path / "model", TECHNIQUE_CORPUS.origin)
    mislabelled = replace(build_report(LSASS), text=NTDS)
    write_records([*REPORTS[:3], mislabelled], tmp_path / "reports.jsonl")
    arguments = "evaluate", tmp_path / "model", "--data", tmp_path / "reports.jsonl"
    assert "F1 87.5 (95% bootstrap interval 62.5 to 100.0)" in invoke_cli(*arguments)
    assert json.loads(invoke_cli(*arguments, "--json"))["techniques"]["f1"] == 87.5


def test_warm_start_keeps_the_catalog_and_labels_when_one_is_added(classifier, tmp_path):
    save_model(classifier, tmp_path, TECHNIQUE_CORPUS.origin)
    record = Record(text=NEUTRAL, entities=(Entity(0, len(NEUTRAL), "T1001.001"),))
    model, _, _ = build_warm_started_model(tmp_path, "techniques", [record])
    assert model.schema.techniques == TECHNIQUES
    assert model.label_space.labels == ["T1001", "T1001.001", *classifier.label_space.labels]
    assert predict_evidence(model, ANTIVIRUS) == [(ANTIVIRUS, "T1685")]
