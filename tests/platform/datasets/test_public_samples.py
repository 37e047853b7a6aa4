"""Tests that read third-party corpus files from the mirror by path."""

import re
from dataclasses import replace

import pytest

from tests.samples import build_untrained_model
from threatweave.platform.datasets.catalog import load_corpus, read_corpus
from threatweave.platform.training.trainer import Trainer

# Expected record, entity and relation counts, by path pattern.
EXPECTED_COUNTS = {
    "Bpig-C/*/*/data/CAPTIER.jsonl": (1500, 7053 - 46, 5907 - 18),
    "Coopercoppers/*/*/data/CONLL04": (1441, 5349, 2048),
    "Coopercoppers/*/*/data/SCIERC": (2687, 8094, 4648),
    "JerryHao2001/*/*/data/scierc": (2687, 8094, 4648),
    "sahitya0000/*/*/corpus/*_training/TRAIN_FILE.TXT": (8000, 16000, 6590),
    "aiforsec/LADDER/*/relation_extraction/data/150": (5332, 10664, 5332),
    "aiforsec22/*/*/data/1-150": (12, 954, 462 + 2),
    "zsctju/*/*/Data/test.json": (395, 1361, 410),
    "China-ChallengeHub/*/*/data/NYT/dev_triples.json": (5000, 10848, 7985),
    "nlplab/brat/*/example-data/tutorials/news": (5, 81, 48),
    "dataiku/*/*/model/dataset/labelstudio/*.json": (1, 5 - 1, 2),
    "explosion/*/*/tutorials/rel_component/assets/*.jsonl": (149, 466, 267 - 34),
}


def read_mirror_records(mirror, pattern):
    (path,) = mirror.glob(pattern)
    return read_corpus(str(path)).list_records()


@pytest.mark.parametrize(("pattern", "counts"), EXPECTED_COUNTS.items())
def test_sample_has_expected_counts(mirror, pattern, counts):
    records = read_mirror_records(mirror, pattern)
    entity_count = sum(len(record.entities) for record in records)
    relation_count = sum(len(record.relations) for record in records)
    assert (len(records), entity_count, relation_count) == counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "family"),
    [
        *((data, "hdim-jer") for data in EXPECTED_COUNTS),
        ("captier", "atgcn"),
        ("ladder", "r-bert"),
        ("nlplab/brat/*/example-data/tutorials/news", "bert-gat"),
    ],
)
def test_training_loss_decreases_on_sample(mirror, encoder, data, family):
    corpus = load_corpus(str(next(mirror.glob(data))) if data in EXPECTED_COUNTS else data)
    record_count = 2 if len(corpus.get_split("train")[0].text) > 2000 else 32
    corpus = replace(
        corpus, splits={name: records[:record_count] for name, records in corpus.splits.items()}
    )
    model, config = build_untrained_model(family, encoder, corpus, epochs=3)
    first_epoch, *_, last_epoch = Trainer(model, config.training, corpus).run_epochs()
    assert last_epoch.loss < first_epoch.loss


def test_scierc_formats_have_the_same_annotations(mirror):
    """Compare token offsets and upper-case labels, because the formats differ in spelling."""

    def normalize_records(pattern):
        for record in read_mirror_records(mirror, pattern):
            spans = [
                (
                    record.text.count(" ", 0, entity.start),
                    record.text.count(" ", 0, entity.end),
                    entity.type,
                )
                for entity in record.entities
            ]
            relations = [
                (spans[relation.head], spans[relation.tail], relation.type.upper())
                for relation in record.relations
            ]
            yield (
                re.sub(r"-[LR][RSC]B-|[][(){}]", "|", record.text),
                sorted(spans),
                sorted(relations),
            )

    spert, dygie = (
        normalize_records("Coopercoppers/*/*/data/SCIERC"),
        normalize_records("JerryHao2001/*/*/data/scierc"),
    )
    assert sorted(spert) == sorted(dygie)


def test_spert_types_file_is_a_schema_file(mirror):
    (directory,) = mirror.glob("Coopercoppers/*/*/data/SCIERC")
    (types_path,) = mirror.glob("JerryHao2001/*/*/data/*/scierc_types.json")
    corpus = load_corpus(str(directory), types_path)
    assert len(corpus.schema_file.relations) == 7 and not corpus.diagnostics.counts
    assert corpus.schema.symmetric == {"Compare", "Conjunction"}


def test_captier_is_split_by_group(mirror):
    splits = load_corpus("captier").splits.values()
    groups = [{record.document for record in records} for records in splits]
    assert sum(map(len, groups)) == len(set().union(*groups)) == 59
    assert sum(map(len, splits)) == 1500
