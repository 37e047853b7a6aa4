"""Tests for LIME explanations and the `explain` command."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.samples import RECORDS
from threatweave.models.classifiers.pairs import PairScorer
from threatweave.models.common.errors import UserError
from threatweave.models.data.entity_markers import parse_entity_markers
from threatweave.models.data.schema import Schema
from threatweave.platform.cli import explain as explain_command
from threatweave.serve import Extractor
from threatweave.serve.explain.classification import classify_pair
from threatweave.serve.explain.lime import MAX_FEATURE_WORDS, SAMPLE_COUNT, explain_pair


class KeywordScorer(PairScorer):
    """A scorer whose true weights are known: "used" adds 0.5, and "never" subtracts 0.3."""

    schema = Schema.from_records(RECORDS, {"alias-of"})

    def __init__(self):
        self.calls = []

    def score_pairs(self, pairs):
        self.calls.append([pair.record for pair in pairs])
        rows = np.zeros((len(pairs), len(self.schema.classes)), np.float32)
        for row, pair in zip(rows, pairs, strict=True):
            words = pair.record.text.split()
            score = 0.4 + 0.5 * ("used" in words) - 0.3 * ("never" in words)
            row[[0, self.schema.get_class_id("uses", True)]] = 1 - score, score
        return rows


def get_word_weights(explanation):
    return {word["text"]: word["weight"] for word in explanation["words"]}


def test_true_weights_are_recovered():
    explanation = explain_pair(
        KeywordScorer(), parse_entity_markers("😀 <e1>APT28</e1> never really used <e2>X</e2> .")
    )
    assert (explanation["label"], explanation["direction"], explanation["score"]) == (
        "uses",
        "e1,e2",
        0.6,
    )
    expected = {"😀": 0, "never": -0.3, "really": 0, "used": 0.5, ".": 0}
    assert get_word_weights(explanation) == pytest.approx(expected, abs=0.03)


def test_label_argument_selects_the_target_class():
    record = parse_entity_markers("<e2>APT28</e2> never touched <e1>PlugX</e1>")
    assert explain_pair(KeywordScorer(), record)["label"] == "no-relation"
    explanation = explain_pair(KeywordScorer(), record, "uses")
    assert (explanation["label"], explanation["direction"], explanation["score"]) == (
        "uses",
        "e2,e1",
        0.1,
    )
    assert get_word_weights(explanation)["never"] < -0.25
    with pytest.raises(UserError, match="Did you mean 'uses'"):
        explain_pair(KeywordScorer(), record, "use")
    with pytest.raises(UserError, match="two mentions, not 0"):
        explain_pair(KeywordScorer(), replace(record, entities=()))


context_texts = st.text("ab -(😀中\u200b\u0301\r\n", max_size=12)


@settings(max_examples=25)
@given(context_texts, context_texts, context_texts)
def test_mentions_are_not_perturbed_and_offsets_are_valid(before, between, after):
    record = parse_entity_markers(
        f"{before} <e2>X-Agent</e2> {between} <e1>Fancy Bear</e1> {after}"
    )
    scorer = KeywordScorer()
    for word in explain_pair(scorer, record)["words"]:
        assert record.text[word["start"] : word["end"]] == word["text"]
        assert all(
            word["end"] <= entity.start or entity.end <= word["start"] for entity in record.entities
        )
    for sample in (sample for call in scorer.calls for sample in call):
        assert [sample.text[entity.start : entity.end] for entity in sample.entities] == [
            "Fancy Bear",
            "X-Agent",
        ]


@pytest.mark.parametrize("marked_text", ["<e1>a</e1> <e2>b</e2>", "<e1>a <e2>b</e2>c</e1>d"])
def test_text_with_only_mentions_has_no_word_weights(marked_text):
    assert explain_pair(KeywordScorer(), parse_entity_markers(marked_text))["words"] == []


def test_long_text_is_scored_in_one_batch_of_short_samples():
    filler, scorer = "and so on " * 5_000, KeywordScorer()
    marked_text = f"{filler}<e1>{filler}</e1> used {'f' * 50_000} {filler}<e2>X</e2> {filler}"
    explanation = explain_pair(scorer, parse_entity_markers(marked_text))
    assert len(explanation["words"]) == MAX_FEATURE_WORDS
    assert get_word_weights(explanation)["used"] == pytest.approx(0.5, abs=0.05)
    original, samples = scorer.calls
    assert len(original) == 1 and len(samples) <= SAMPLE_COUNT
    assert max(len(sample.text) for sample in samples) < 2_000


def test_explanation_is_deterministic_and_matches_classification(trained):
    model, record = (
        trained("bert-vote"),
        parse_entity_markers("<e2>PlugX</e2> was used by <e1>APT41</e1>."),
    )
    explanation, classification = explain_pair(model, record), classify_pair(model, record)
    assert (explanation["label"], explanation["direction"]) == ("uses", "e1,e2")
    assert explanation["score"] == classification["score"]
    assert explanation == explain_pair(model, record)
    assert list(get_word_weights(explanation)) == ["was", "used", "by", "."] and any(
        get_word_weights(explanation).values()
    )


def invoke_explain(marked_text, *options):
    app = typer.Typer()
    app.command()(explain_command.explain)
    arguments = [marked_text, *map(str, options)]
    return CliRunner().invoke(app, arguments, color=True, catch_exceptions=False).stdout


def test_cli_output_matches_python_api(extractor_directory, tmp_path):
    marked_text = "<e1>APT28</e1> used <e2>X-Agent</e2>."
    stdout = invoke_explain(
        marked_text, "--model", extractor_directory, "--label", "targets", "--json"
    )
    expected = Extractor.load(extractor_directory).explain(
        parse_entity_markers(marked_text), "targets"
    )
    assert json.loads(stdout) == expected and expected["label"] == "targets"
    with pytest.raises(UserError, match="Cannot write"):
        invoke_explain(marked_text, "--model", extractor_directory, "--html", tmp_path)


def test_cli_highlights_words_and_escapes_html(monkeypatch, tmp_path):
    model = SimpleNamespace(explain=partial(explain_pair, KeywordScorer()))
    monkeypatch.setattr(Extractor, "load", lambda _: model)
    path = tmp_path / "why.html"
    stdout = invoke_explain("😀 <e2><script></e2> never really used <e1>X</e1>", "--html", path)
    assert stdout.startswith("uses(<script>, X), score 0.60\n😀 ")
    assert f"{typer.style('never', fg='red')} really {typer.style('used', fg='green')}" in stdout
    page = path.read_text("utf-8")
    assert '<span data-shade="4">used</span>' in page and '"-2">never<' in page
    assert "<b>&lt;script&gt;</b>" in page and "<script" not in page
