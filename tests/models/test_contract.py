"""Contract tests that every model family must pass."""

import io
import json
import random
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from tests.samples import (
    CORPUS,
    MODEL_VARIANTS,
    RECORDS,
    RELATION_FAMILIES,
    build_untrained_model,
    get_mentions,
    get_triples,
    train_model,
)
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity, Record
from threatweave.models.registry import ENSEMBLE_FAMILIES
from threatweave.models.serialization import load_model, save_model
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.training.trainer import Trainer

LONG_RECORD = parse_line("{a:Actor Turla} was " + "more and " * 100 + "ran {b:Malware Kazuar}.")


@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        *product([*RELATION_FAMILIES, *ENSEMBLE_FAMILIES], ["bert", "roberta"]),
        *product(MODEL_VARIANTS, ["bert"]),
    ],
)
class TestEveryFamily:
    def test_overfits_a_few_sentences(self, trained, family, architecture):
        model = trained(family, architecture)
        cleared_fields = {"relations": ()} | ({"entities": ()} if model.predicts_entities else {})
        predicted = model.predict([replace(record, **cleared_fields) for record in RECORDS])
        assert list(map(get_mentions, predicted)) == list(map(get_mentions, RECORDS))
        assert list(map(get_triples, predicted)) == list(map(get_triples, RECORDS))

    def test_saves_and_loads_without_its_encoder(
        self, trained, encoders, family, architecture, tmp_path
    ):
        model = trained(family, architecture)
        save_model(model, tmp_path / "saved", CORPUS.origin)
        moved = (tmp_path / "saved").rename(tmp_path / "moved")
        assert {file.suffix for file in moved.rglob("*.*")} == {".json", ".safetensors"}
        moved_encoder = encoders[architecture].rename(tmp_path / "hidden")
        try:
            assert load_model(moved).predict(RECORDS) == model.predict(RECORDS)
        finally:
            moved_encoder.rename(encoders[architecture])

    def test_batch_equals_single(self, trained, family, architecture):
        model = trained(family, architecture)
        batch_results = model.score_candidates([*RECORDS, LONG_RECORD])
        for record, batched in zip(RECORDS, batch_results, strict=False):
            (single,) = model.score_candidates([record])
            assert get_mentions(single.record) == get_mentions(batched.record)
            assert get_triples(model.decode(single)) == get_triples(model.decode(batched))
            expected = {(c.first, c.second): c.probabilities for c in batched.candidates}
            for candidate in single.candidates:
                np.testing.assert_allclose(
                    candidate.probabilities, expected[candidate.first, candidate.second], atol=5e-3
                )

    def test_accepts_empty_input(self, trained, family, architecture):
        model = trained(family, architecture)
        assert model.predict([]) == []
        assert model.predict([Record(text="")]) == [Record(text="")]


@pytest.mark.parametrize("family", [*RELATION_FAMILIES, *MODEL_VARIANTS])
class TestEveryTrainableModel:
    def test_gives_every_parameter_a_gradient(self, encoder, family):
        model, _ = build_untrained_model(family, encoder)
        model.compute_loss(model.build_examples(RECORDS, random.Random(0))).backward()
        without_gradient = [
            name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()
        ]
        assert without_gradient == []

    def test_training_step_does_not_synchronize_with_device(self, encoder, family):
        model, _ = build_untrained_model(family, encoder)
        # Meta tensors hold no data, so any device-to-host copy raises an error.
        loss = model.to("meta").compute_loss(model.build_examples(RECORDS, random.Random(0)))
        loss.backward()
        assert loss.is_meta

    def test_resuming_from_checkpoint_matches_uninterrupted_training(self, encoder, family):
        def build_trainer():
            model, config = build_untrained_model(
                family, encoder, epochs=3, dropout=0.1, swap_names=0.3
            )
            return Trainer(model, config.training, CORPUS)

        uninterrupted, resumed, checkpoint = build_trainer(), build_trainer(), io.BytesIO()
        for result in uninterrupted.run_epochs():
            if result.epoch == 1:
                torch.save(uninterrupted.state_dict(), checkpoint)
        resumed.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True))
        assert [result.epoch for result in resumed.run_epochs()] == [2, 3]
        assert (resumed.history, resumed.load_best_weights()) == (
            uninterrupted.history,
            uninterrupted.load_best_weights(),
        )
        torch.testing.assert_close(
            resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0
        )

    def test_same_seed_gives_identical_results(self, encoder, family):
        stochastic_settings = {"epochs": 1, "dropout": 0.1, "swap_names": 0.3}
        first, repeated, other = (
            train_model(family, encoder, seed=seed, **stochastic_settings)[1] for seed in (1, 1, 2)
        )
        assert first == repeated
        assert first[0].loss != other[0].loss


@pytest.mark.parametrize("family", ["hdim-jer", "atgcn", *list(MODEL_VARIANTS)[:3]])
class TestJointModels:
    def test_a_batch_with_no_entities_has_a_finite_loss(self, encoder, family):
        model, _ = build_untrained_model(family, encoder)
        loss = model.compute_loss(
            model.build_examples([Record(text="Nothing here.")], random.Random(0))
        )
        loss.backward()
        assert loss.isfinite()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)

    def test_learns_a_corpus_with_no_relations(self, encoder, family):
        records = [replace(record, relations=()) for record in RECORDS]
        model, history = train_model(
            family, encoder, Corpus("names", {"train": records, "dev": records})
        )
        assert history[-1].selection_metric == history[-1].scores.entity.f1 == 100
        assert not any(record.relations for record in model.predict(records))

    def test_given_entities_replace_predicted_entities(self, trained, family):
        model, unknown_entity = trained(family), Entity(0, 4, "Unheard-of")
        subset = replace(RECORDS[4], entities=RECORDS[4].entities[1:3], relations=())
        scored = model.score_given_entities(
            [subset, replace(RECORDS[-1], entities=(unknown_entity,))]
        )
        assert [get_mentions(result.record) for result in scored] == [get_mentions(subset), []]
        assert model.evaluate(RECORDS, model.score_given_entities(RECORDS)).relation.f1 == 100

    def test_context_includes_only_sentences_of_same_document(self, encoder, family):
        if "vectors" in family:
            pytest.skip("word vectors have no context")
        model, _ = train_model(family, encoder, context=64, epochs=3)

        def predict_entity_scores(document):
            previous = replace(RECORDS[4], document=document)
            predicted = model.predict([previous, replace(RECORDS[0], document="a")])[1]
            return [entity.score for entity in predicted.entities]

        single = [entity.score for entity in model.predict([RECORDS[0]])[0].entities]
        assert predict_entity_scores("b") == pytest.approx(single, abs=2e-3)
        assert predict_entity_scores("a") != predict_entity_scores("b")


def test_hdim_jer_predicts_nested_entities_if_trained_on_them(encoder):
    outer = parse_line("They ran {a:Tool Cobalt Strike} again.")
    inner = parse_line("They ran {a:Actor Cobalt} Strike again.")
    records = [replace(outer, entities=inner.entities + outer.entities), *RECORDS[:3]]
    model, _ = train_model(
        "hdim-jer", encoder, Corpus("n", {"train": records, "dev": records}), epochs=30
    )
    assert get_mentions(model.predict(records)[0]) == [
        ("Cobalt", "Actor"),
        ("Cobalt Strike", "Tool"),
    ]


@pytest.mark.parametrize(
    ("corrupt_files", "message"),
    [
        (lambda path: (path / "model.json").unlink(), "not a model directory"),
        (lambda path: (path / "model.json").write_text("{"), "corrupt"),
        (
            lambda path: (path / "model.json").write_text(json.dumps({"format_version": 99})),
            "Upgrade",
        ),
        (lambda path: (path / "hdim-jer/weights.safetensors").write_text("x"), "corrupt"),
        (lambda path: (path / "hdim-jer/encoder/tokenizer.json").unlink(), "incomplete"),
        (lambda path: shutil.rmtree(path / "hdim-jer/encoder"), "incomplete"),
    ],
)
def test_corrupt_model_directory_is_rejected(extractor_directory, tmp_path, corrupt_files, message):
    directory = shutil.copytree(extractor_directory, tmp_path / "copy")
    corrupt_files(directory)
    with pytest.raises(UserError, match=message):
        load_model(directory)
