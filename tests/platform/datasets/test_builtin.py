"""Tests of the built-in corpora, downloads, native records and held-out splits."""

import hashlib
import json
import random
import re
import threading
from collections import Counter
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.commands import write_records
from tests.samples import RECORDS, get_mentions
from threatweave.models.common.errors import UserError
from threatweave.models.data.jsonl import read_records
from threatweave.models.data.records import Entity, Record, Relation
from threatweave.platform.datasets import download
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.splitting import hold_out_documents
from threatweave.platform.training.augmentation import replace_entities


def test_starter_is_large_varied_and_covers_the_schema():
    corpus = load_corpus("starter")
    records = corpus.list_records()
    assert len({record.text for record in records}) == len(records) >= 2000
    assert 0.3 < sum(not record.relations for record in records) / len(records) < 0.42
    entities = Counter(entity.type for record in records for entity in record.entities)
    relations = Counter(relation.type for record in records for relation in record.relations)
    assert (len(entities), len(relations)) == (12, 13)
    assert min((entities | relations).values()) >= 90
    assert not [record.text for record in records if re.search("[{}]|=>", record.text)]
    assert load_corpus("starter") == corpus  # read from the Parquet cache


def test_no_held_out_galaxy_entry_is_trained_on(mirror):
    def get_hash_buckets(records):
        uuids = {
            record.document.split("/")[1]
            for record in records
            if not record.document.startswith(("annoctr", "cisa", "kev"))
        }
        return {int(sha256(uuid.encode()).hexdigest(), 16) % 10 for uuid in uuids}

    corpus, vulnerabilities = load_corpus("threat-reports"), load_corpus("threat-vulnerabilities")
    assert get_hash_buckets(corpus.get_split("train")) == set(range(7))
    assert get_hash_buckets(vulnerabilities.get_split("test")) == {7, 8}
    assert not {record.document for record in vulnerabilities.list_records()} & {
        record.document for record in corpus.list_records()
    }


@pytest.mark.parametrize(
    ("name", "sizes", "relation_count"),
    [
        ("threat-reports", [5629 + 1957 + 408, 1117, 1181], 3511 + 2900 + 2990 + 657 + 591),
        ("threat-vulnerabilities", [75], 127),
        ("scierc", [1861, 275, 551], 4648),
        ("conll04", [922, 231, 288], 2048),
        ("semeval", [7200, 800, 2717], 10717 - 1864),
        ("ladder", [3700, 390, 1242], 5332 - 1777),
        ("nyt", [395], 3880 - 3470),
        ("nyt24", [56196, 5000, 5000], 94222 + 7985 + 8120),
    ],
)
def test_builtin_corpora_have_their_published_sizes(mirror, name, sizes, relation_count):
    corpus = load_corpus(name)
    assert [len(records) for records in corpus.splits.values()] == sizes
    assert sum(len(record.relations) for record in corpus.list_records()) == relation_count
    assert all(
        text == text.strip() for record in corpus.list_records() for text, _ in get_mentions(record)
    )


class TestDownload:
    NAME = "owner/repository/commit/file.txt"

    @pytest.fixture
    def served_file(self, tmp_path, monkeypatch):
        file = tmp_path / "site" / self.NAME
        file.parent.mkdir(parents=True)
        file.write_bytes(b"expected")
        (tmp_path / "checksums").write_text(
            f"{hashlib.sha256(b'expected').hexdigest()}  {self.NAME}"
        )
        monkeypatch.setattr(download, "CHECKSUM_FILE", tmp_path / "checksums")
        handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
        with HTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            monkeypatch.setenv("THREATWEAVE_MIRROR", f"http://127.0.0.1:{server.server_port}")
            yield file
            server.shutdown()

    def test_file_is_cached(self, served_file):
        assert download.fetch_files([self.NAME])[0].read_bytes() == b"expected"
        served_file.unlink()
        assert download.fetch_files([self.NAME])[0].read_bytes() == b"expected"

    def test_checksum_mismatch_is_rejected(self, served_file, home):
        served_file.write_bytes(b"modified")
        with pytest.raises(UserError, match="Checksum mismatch"):
            download.fetch_files([self.NAME])
        assert not list(home.rglob("file.txt"))

    def test_http_error_suggests_a_mirror(self, served_file):
        served_file.unlink()
        with pytest.raises(UserError, match=r"404.*THREATWEAVE_MIRROR"):
            download.fetch_files([self.NAME])


@st.composite
def record_strategy(draw):
    first, gap, second = (draw(st.text(min_size=1, max_size=6)) for _ in range(3))
    text = first + gap + second
    entities = Entity(len(first + gap), len(text), "B"), Entity(0, len(first), "A")
    document = draw(st.none() | st.sampled_from("abcdef"))
    return Record(document=document, text=text, entities=entities, relations=(Relation(1, 0, "r"),))


@given(
    records=st.lists(record_strategy()),
    ensure_ascii=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n\r\n"]),
)
def test_records_round_trip_with_bom_and_crlf(tmp_path_factory, records, ensure_ascii, newline):
    file = tmp_path_factory.getbasetemp() / "records.jsonl"
    lines = (json.dumps(record.to_json(), ensure_ascii=ensure_ascii) for record in records)
    file.write_bytes(newline.join(lines).encode("utf-8-sig"))
    assert read_records(file) == records


@given(st.lists(record_strategy(), min_size=1))
def test_splits_share_no_document_or_text(records):
    diagnostics = Diagnostics()
    splits = hold_out_documents(records, {"dev": 0.2}, diagnostics)
    assert splits["train"]
    retained = Counter(splits["train"] + splits["dev"])
    assert retained <= Counter(records)
    assert retained.total() + sum(diagnostics.counts.values()) == len(records)
    assert not {record.text for record in splits["train"]} & {
        record.text for record in splits["dev"]
    }
    train, dev = (
        {record.document for record in splits[name]} - {None} for name in ("train", "dev")
    )
    assert not train & dev


@given(st.lists(record_strategy()), st.integers(0, 9))
def test_entity_replacement_preserves_types_and_relations(records, seed):
    names = {mention for record in records for mention in get_mentions(record)}
    for original, augmented in zip(
        records, replace_entities(records, 1.0, random.Random(seed)), strict=True
    ):
        assert set(get_mentions(augmented)) <= names
        assert [entity.type for entity in augmented.entities] == ["B", "A"]
        assert augmented.relations == original.relations
    assert replace_entities(records, 0.0, random.Random(seed)) == records


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "abc", "entities": [{"start": 1, "end": 9, "type": "A"}]}', "span 1-9"),
        (b'{"text": "abc", "relations": [{"head": 0, "tail": 1, "type": "r"}]}', "relation 0->1"),
        (b'{"text": "ab", "entities": [{"start": 0, "end": 1, "type": "A", "text": "b"}]}', "span"),
        (b'{"words": "abc"}', "text: Field required"),
        (b'{"text": "abc"', "Invalid JSON"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
    ],
)
def test_error_names_file_line_and_cause(tmp_path, line, message):
    file = tmp_path / "labels.jsonl"
    file.write_bytes(b'{"text": "fine"}\n' + line)
    with pytest.raises(UserError, match=f"labels.jsonl, line 2: {message}"):
        load_corpus(str(file))


def test_local_file_gets_a_dev_split_and_a_distinct_name(tmp_path):
    corpus = load_corpus(str(write_records(tmp_path / "starter.jsonl", RECORDS)))
    assert (len(corpus.get_split("train")), len(corpus.get_split("dev"))) == (8, 1)
    assert corpus.name == "local-starter"
