"""Tests of warm-starting from a saved model with `--from`."""

import pickle

import pytest

from tests.samples import (
    CORPUS,
    OVERFIT_SETTINGS,
    RECORDS,
    RELATION_FAMILIES,
    TRAIN_REPEAT_COUNT,
    get_triples,
)
from threatweave.models.common.errors import UserError
from threatweave.models.serialization import save_model
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.training.config import build_configs, parse_config
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.training.trainer import Trainer
from threatweave.platform.training.warm_start import configure_warm_start

# Its labels sort before the samples', so that every row index in the label layers changes.
NEW_LABEL_RECORD = parse_line("{a:Actor FIN7} hit {b:Aaa ATMs}. => a abuses b")


def build_warm_started_model(directory, family, records, **overrides):
    corpus = Corpus("custom", {"train": records, "dev": [*RECORDS, NEW_LABEL_RECORD]})
    (config,), corpus = configure_warm_start(
        directory, build_configs(family, "cpu", overrides), overrides, corpus
    )
    # Serialize both, as they are for a Ray worker.
    config, corpus = parse_config(family, config.to_dict()), pickle.loads(pickle.dumps(corpus))
    return build_model(config, corpus.schema), config, corpus


@pytest.mark.parametrize("family", RELATION_FAMILIES)
def test_existing_labels_are_kept_and_new_labels_are_learned(trained, tmp_path, family):
    save_model(trained(family), tmp_path, CORPUS.origin)
    model, _, corpus = build_warm_started_model(tmp_path, family, [NEW_LABEL_RECORD])
    assert model.schema.entities == ("Aaa", "Actor", "Malware", "Sector", "Tool")
    assert list(map(get_triples, model.predict(RECORDS))) == list(map(get_triples, RECORDS))
    assert corpus.origin.note == "started from a model of samples"

    model, config, corpus = build_warm_started_model(
        tmp_path, family, [*RECORDS, NEW_LABEL_RECORD] * TRAIN_REPEAT_COUNT, **OVERFIT_SETTINGS
    )
    assert list(Trainer(model, config.training, corpus).run_epochs())[-1].scores.relation.f1 == 100


def test_corpus_description_is_not_repeated_in_the_provenance(trained, tmp_path):
    corpus = Corpus("samples", CORPUS.splits, description="model-written")
    save_model(trained("hdim-jer"), tmp_path, corpus.origin)
    _, corpus = configure_warm_start(tmp_path, build_configs("hdim-jer", "cpu", {}), {}, corpus)
    assert corpus.origin.note == "model-written; started from a model of samples"


def test_ensemble_provides_the_matching_member_or_an_encoder(trained, extractor_directory):
    for family, source in (("bert-gat", "bert-gat"), ("atgcn", "hdim-jer")):
        model, *_ = build_warm_started_model(extractor_directory, family, [NEW_LABEL_RECORD])
        assert model.encoder.shapes.weight.equal(trained(source).encoder.shapes.weight)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"width": 64}, "do not match"), ({"encoder": "x"}, "Cannot set encoder=x")],
)
def test_settings_incompatible_with_the_weights_are_rejected(
    extractor_directory, overrides, message
):
    with pytest.raises(UserError, match=message):
        build_warm_started_model(extractor_directory, "hdim-jer", [NEW_LABEL_RECORD], **overrides)
