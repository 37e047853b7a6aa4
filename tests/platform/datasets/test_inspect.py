"""Tests of `data inspect`, recall ceilings, schema files and split discovery."""

import json
from dataclasses import replace

import pytest

from tests.commands import invoke_cli, write_records
from tests.samples import RECORDS
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity, Record, Relation
from threatweave.platform.datasets.analysis.recall_ceiling import check_recall_ceilings
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.datasets.splitting import hold_out_documents
from threatweave.platform.training.config import build_configs

EDGE_CASE_RECORDS = [
    parse_line("{a:Actor Turla} is back. It runs {b:Malware Kazuar}. => a uses b"),
    parse_line("{a:Actor FIN7} wrote and ran {b:Malware Carbanak}. => a uses b; a wrote b"),
    parse_line("{a:Actor FIN7} likes {b:Malware a b c d e f g h i j k}. => a uses b"),
    Record(
        text="Bank of Japan fell.",
        entities=(Entity(0, 13, "Actor"), Entity(8, 13, "Place")),
        relations=(Relation(0, 1, "in"),),
    ),
]


@pytest.fixture
def corpus_directory(tmp_path):
    (tmp_path / "corpus").mkdir()
    write_records(tmp_path / "corpus" / "My-Train.jsonl", EDGE_CASE_RECORDS)
    write_records(tmp_path / "corpus" / "valid.json", [EDGE_CASE_RECORDS[1], RECORDS[7]])
    return tmp_path / "corpus"


def test_inspect_reports_counts_and_recall_ceilings(corpus_directory):
    statistics = json.loads(invoke_cli("data", "inspect", corpus_directory, "--json"))
    train, dev = statistics["splits"].values()
    assert (train["records"], train["sentences"], train["relations_across_sentences"]) == (4, 5, 1)
    assert train["nested_or_overlapping_entities"] == 2
    assert train["relation_labels"] == {"uses": 3, "wrote": 1, "in": 1}
    assert train["words_in_an_entity"] == {"median": 1, "p99": 11, "most": 11}
    recalls = {
        families: [coverage and round(coverage["recall"], 1) for coverage in ceiling.values()]
        for families, ceiling in train["reach"].items()
    }
    assert recalls == {"hdim-jer": [87.5, 40], "atgcn": [87.5, 40], "r-bert, bert-gat": [None, 60]}
    assert dev["reach"]["atgcn"]["entities"]["lost"] == {"with a label that train lacks": 1}
    assert statistics["duplicates"] == [{"splits": ["train", "dev"], "records": 1, "sentences": 1}]
    table = invoke_cli("data", "inspect", corpus_directory, "--set", "max_span_words=11")
    assert "hdim-jer: entities 100.0% 66.7%" in " ".join(table.split())


def test_unrepresentable_annotations_produce_a_warning_or_error(corpus_directory):
    corpus = load_corpus(str(corpus_directory))
    assert check_recall_ceilings(
        build_configs("hdim-jer", "cpu", {}), EDGE_CASE_RECORDS, corpus.schema
    ) == [
        "Warning: hdim-jer cannot represent 1 of 8 entities (1 longer than 10 words) and 3 of 5 "
        "relations (1 across sentences, 1 as a second label on a pair, 1 with an unrepresentable "
        "entity) in the train split."
    ]
    with pytest.raises(UserError, match=r"r-bert cannot represent any .*1 across sentences"):
        check_recall_ceilings(
            build_configs("r-bert", "cpu", {}), EDGE_CASE_RECORDS[:1], corpus.schema
        )


def test_a_schema_file_sets_symmetry_types_and_negatives(corpus_directory):
    (corpus_directory / "schema.yaml").write_text(
        "relations:\n  in: {symmetric: true}\n  uses: {heads: [Actor, Place]}\n  usez: {}\n"
        "no_relation: [wrote]\n"
    )
    corpus = load_corpus(str(corpus_directory))
    assert [tuple(relation.model_dump().values()) for relation in corpus.schema.relations] == [
        ("in", True, ("Actor", "Place"), ("Actor", "Place")),
        ("uses", False, ("Actor", "Place"), ("Malware",)),
    ]
    (line,) = corpus.diagnostics.format_lines()
    assert line.endswith("schema.yaml, 'usez'")
    (corpus_directory / "schema.yaml").write_text("relations:\n  in: {symetric: true}\n")
    with pytest.raises(UserError, match=r"schema.yaml is not a schema file: relations.in.symetric"):
        load_corpus(str(corpus_directory))


def test_ambiguous_labels_produce_warnings(tmp_path):
    rows = (
        f"<e1>A</e1> <e2>B{index}</e2>\t{label}\n"
        for index, label in enumerate(["0", "uses", "Uses"])
    )
    (tmp_path / "a.tsv").write_text("".join(rows))
    zero_warning, case_warning = load_corpus(str(tmp_path / "a.tsv")).diagnostics.format_lines()
    assert "may mean none" in zero_warning
    assert case_warning.endswith("'Uses' 'uses'")


def test_multiple_train_files_are_rejected(corpus_directory):
    (corpus_directory / "train.csv").touch()
    with pytest.raises(UserError, match="several train files"):
        load_corpus(str(corpus_directory))


def test_documents_that_share_a_text_stay_in_one_split():
    records = [
        Record(document=f"d{index}", text=f"Text {index // 2}" + " " * (index % 2))
        for index in range(40)
    ]
    splits = hold_out_documents(records, {"dev": 0.1})
    assert (len(splits["train"]), len(splits["dev"])) == (36, 4)
    assert len({record.text.strip() for record in splits["dev"]}) == 2


def test_text_repeated_in_every_document_is_dropped_from_dev():
    records = [Record(document=f"d{index}", text=f"Text {index}") for index in range(20)]
    diagnostics = Diagnostics()
    splits = hold_out_documents(
        records + [replace(record, text="TLP:CLEAR") for record in records],
        {"dev": 0.1},
        diagnostics,
    )
    assert [record.text[:4] for record in splits["dev"]] == ["Text", "Text"]
    assert (len(splits["train"]), *diagnostics.counts.values()) == (36, 2)


def test_single_sentence_corpus_is_rejected(tmp_path):
    with pytest.raises(UserError, match="too small to train on"):
        load_corpus(str(write_records(tmp_path / "a.jsonl", RECORDS[:1])))
