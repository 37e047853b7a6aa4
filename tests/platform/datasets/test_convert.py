"""Tests of `data convert` and the format writers."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands import invoke_cli, write_corpus, write_records
from tests.samples import RECORDS, get_mentions, get_triples
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity, Record, Relation
from threatweave.platform.datasets.catalog import load_corpus, read_corpus
from threatweave.platform.datasets.convert import WRITERS, write_splits
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.datasets.formats.label_studio import build_labeling_config
from threatweave.platform.datasets.splitting import split_into_passages
from threatweave.serve import Extractor

WORDS = st.sampled_from(["APT", "é", "🐼", "👨‍👩‍👧", "漢", '"', "\\n", "<e1>", "It ran.", "x;1"])
SEPARATORS = st.sampled_from(["", " ", "\r\n", "\n", "\r", "\t", "\u2028", "\r\n\r\n"])
LABELS = st.sampled_from(["Actor", "Threat Actor", "Threat_Actor", "/a/b", "per:title", "工具"])
IDENTIFIERS = st.none() | st.sampled_from(["a", "../b c", "🐼", "train"])


@st.composite
def record_strategy(draw):
    text, words = draw(SEPARATORS), []
    for word in draw(st.lists(WORDS, min_size=1, max_size=8)):
        words.append((len(text), len(text) + len(word)))
        text += word + draw(SEPARATORS)
    pairs = st.tuples(*[st.sampled_from(words)] * 2)
    entities = [
        Entity(min(pair)[0], max(pair)[1], draw(LABELS))
        for pair in draw(st.lists(pairs, max_size=4))
    ]
    index_pairs = [
        (head, tail)
        for head in range(len(entities))
        for tail in range(len(entities))
        if head != tail
    ]
    relation_pairs = draw(st.lists(st.sampled_from(index_pairs), max_size=3)) if index_pairs else []
    return Record(
        id=draw(IDENTIFIERS),
        document=draw(IDENTIFIERS),
        text=text,
        entities=tuple(entities),
        relations=tuple(Relation(head, tail, draw(LABELS)) for head, tail in relation_pairs),
    )


@pytest.mark.parametrize("output_format", WRITERS)
@settings(max_examples=60)
@given(records=st.lists(record_strategy(), min_size=1, max_size=3))
def test_each_output_format_round_trips(tmp_path_factory, output_format, records):
    output_path = tmp_path_factory.mktemp("out") / f"labels{WRITERS[output_format].suffix}"
    write_splits({"all": records}, output_format, output_path)
    corpus = read_corpus(str(output_path))
    assert corpus.splits == {"all": records}
    assert not corpus.diagnostics.counts


@given(record_strategy())
def test_passage_splitting_preserves_annotations(record):
    passages = split_into_passages(record, "d")
    assert sorted(mention for passage in passages for mention in get_mentions(passage)) == sorted(
        get_mentions(record)
    )
    assert sorted(triple for passage in passages for triple in get_triples(passage)) == get_triples(
        record
    )
    assert "".join("".join(passage.text for passage in passages).split()) == "".join(
        record.text.split()
    )


@pytest.mark.parametrize("output_format", WRITERS)
def test_conversion_preserves_splits(tmp_path, output_format):
    source = write_corpus(tmp_path / "source")
    invoke_cli("data", "convert", source, tmp_path / "out", "--to", output_format)
    assert load_corpus(str(tmp_path / "out")).splits == load_corpus(str(source)).splits


@pytest.mark.parametrize("output_format", WRITERS)
def test_extracted_reports_can_be_converted_and_trained_on(
    extractor_directory, tmp_path, output_format
):
    (extracted,) = Extractor.load(extractor_directory).extract(
        [" ".join(record.text for record in RECORDS)]
    )
    extracted["relations"][0]["evidence"]["page"] = 2
    (tmp_path / "extracted.jsonl").write_text(json.dumps(extracted))
    output_path = tmp_path / f"out{WRITERS[output_format].suffix}"
    invoke_cli("data", "convert", tmp_path / "extracted.jsonl", output_path, "--to", output_format)
    train, dev = load_corpus(str(output_path)).splits.values()
    assert (len(train), len(dev)) == (8, 1)
    assert sorted(triple for record in train + dev for triple in get_triples(record)) == sorted(
        triple for record in RECORDS for triple in get_triples(record)
    )


def test_labeling_config_lists_the_whole_threat_schema():
    config = ElementTree.fromstring(build_labeling_config([parse_line("{a:Actor APT28} is back.")]))
    assert (len(config.findall("Labels/*")), len(config.findall("Relations/*"))) == (12, 13)


def test_label_studio_gets_predictions_and_a_labeling_config(tmp_path):
    record = replace(RECORDS[0], relations=(Relation(0, 1, 'a"<b', 0.9),))
    source = write_records(tmp_path / "a.jsonl", [record])
    invoke_cli("data", "convert", source, tmp_path / "b.json", "--to", "label-studio")
    assert list(json.loads((tmp_path / "b.json").read_text())[0]) == ["data", "predictions"]
    config = ElementTree.parse(tmp_path / "b.xml")
    assert [tag.get("value") for tag in config.iterfind("*/*")] == ['a"<b', "Actor", "Malware"]


def test_convert_never_overwrites(tmp_path):
    source = write_records(tmp_path / "a.jsonl", RECORDS)
    with pytest.raises(UserError, match="already exists"):
        invoke_cli("data", "convert", source, source, "--to", "doccano")
    assert read_corpus(str(source)).splits["all"] == RECORDS


def test_tlp_marking_survives_sentence_splitting_and_parquet(tmp_path):
    source = write_records(tmp_path / "in.jsonl", [Record(text="It ran. It ended.", tlp="RED")])
    invoke_cli("data", "convert", source, tmp_path / "out.parquet", "--to=parquet", "--sentences")
    records = read_corpus(str(tmp_path / "out.parquet")).list_records()
    assert [record.tlp for record in records] == ["RED", "RED"]
