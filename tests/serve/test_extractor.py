"""Tests for the `Extractor` API."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import CORPUS, RECORDS, get_mentions, get_triples, train_model
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import RECORD_ADAPTER, Record
from threatweave.models.serialization import save_model
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.serve import Extractor


@pytest.fixture(scope="module")
def extractor(extractor_directory):
    return Extractor.load(extractor_directory)


def extract_record(extractor, text):
    return RECORD_ADAPTER.validate_python(extractor.extract([text])[0])


def test_record_matches_the_documented_format(extractor):
    (record,) = extractor.extract(["Nothing more is known. APT28 used X-Agent."])
    for item in (*record["entities"], *record["relations"]):
        assert 0.5 < item.pop("score") <= 1
    assert record == {
        "text": "Nothing more is known. APT28 used X-Agent.",
        "entities": [
            {"start": 23, "end": 28, "type": "Actor", "text": "APT28"},
            {"start": 34, "end": 41, "type": "Malware", "text": "X-Agent"},
        ],
        "relations": [{"head": 0, "tail": 1, "type": "uses", "evidence": {"start": 23, "end": 42}}],
    }


def test_offsets_refer_to_the_original_text(extractor):
    record = extract_record(extractor, "\ufeff⚠️ 😀\r\n\r\nAP\u200bT28 used\r\nX\u2011Agent.")
    assert ("AP\u200bT28", "uses", "X\u2011Agent") in get_triples(record)


def test_empty_texts_produce_empty_records_in_order(extractor):
    records = extractor.extract(["", " \n", "\u200b", "FIN7 used Carbanak."])
    assert [len(record["entities"]) for record in records] == [0, 0, 0, 2]


def test_repeated_paragraph_repeats_its_predictions(extractor):
    paragraph = " ".join(record.text for record in RECORDS) + "\n\n"
    single, repeated = (
        extract_record(extractor, paragraph),
        extract_record(extractor, paragraph * 50),
    )
    assert get_mentions(repeated) == get_mentions(single) * 50
    assert len(repeated.relations) == 50 * len(single.relations) > 0


def test_long_sentence_is_not_truncated(encoder):
    clause = "{a:Actor Turla} deployed {b:Malware Kazuar}"
    lines = []
    for prefix_length in range(120):
        suffix_length = prefix_length * 37 % (121 - prefix_length)
        lines.append(f"{'more ' * prefix_length}{clause}{' more' * suffix_length} => a uses b")
    records = [parse_line(line) for line in [*lines[::3], "more " * 125]]
    model, _ = train_model(
        "hdim-jer", encoder, Corpus("c", {"train": records, "dev": records}), epochs=1
    )
    trailing, dense = model.predict(
        [
            Record(text="more " * 3000 + "Turla deployed Kazuar"),
            Record(text=("more " * 130 + "Turla deployed Kazuar ") * 50),
        ]
    )
    assert get_triples(trailing) == [("Turla", "uses", "Kazuar")]
    assert get_triples(dense) == [("Turla", "uses", "Kazuar")] * 50
    assert len(dense.entities) == 100


text_fragments = st.sampled_from(["APT28 ", "used ", "Cobalt Strike", "😀", ". ", "\r\n", "\u200b"])


@given(st.lists(text_fragments | st.text(max_size=3), max_size=150).map("".join))
def test_arbitrary_text_produces_a_valid_record(extractor, text):
    record = extract_record(
        extractor, text
    )  # validation checks each entity's text against its offsets
    assert record.text == text
    assert all(left.end <= right.start for left, right in pairwise(record.entities))
    for relation in record.relations:
        for entity in (record.entities[relation.head], record.entities[relation.tail]):
            assert relation.evidence.start <= entity.start < entity.end <= relation.evidence.end


def test_vote_false_uses_only_hdim_jer(extractor_directory, trained):
    joint_only = Extractor.load(extractor_directory, vote=False)
    assert joint_only.extract_records(RECORDS) == trained("hdim-jer").predict(RECORDS)


def test_str_argument_is_rejected(extractor):
    with pytest.raises(TypeError, match="list of texts"):
        extractor.extract("APT28 used X-Agent.")


def test_classifier_rejects_text_without_mentions(trained, tmp_path):
    save_model(trained("r-bert"), tmp_path, CORPUS.origin)
    with pytest.raises(UserError, match="only classifies"):
        Extractor.load(tmp_path).extract(["APT28 used X-Agent."])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "No extractor has been trained"),
        ("models:/none@champion", "not registered"),
        ("no/such/directory", "neither a model directory"),
    ],
)
def test_missing_model_raises_user_error(model, message):
    with pytest.raises(UserError, match=message):
        Extractor.load(model)
