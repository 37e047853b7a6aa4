"""Tests of the format readers, with one model-written sentence in every format."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.samples import get_mentions, get_triples
from threatweave.models.common.errors import UserError
from threatweave.platform.datasets.catalog import read_corpus

TEXT = "PlugX was used by Mustang Panda ."
TOKENS = TEXT.split()
MARKED = "<e1>PlugX</e1> was used by <e2>Mustang Panda</e2> ."
PLUGX, PANDA = {"start": 0, "end": 5}, {"start": 18, "end": 31}
EXPECTED_TRIPLES = [("Mustang Panda", "uses", "PlugX")]
BRAT_ANNOTATIONS = (
    "T1\tMalware 0 5\tPlugX\nT2\tActor 18 31\tMustang Panda\nR1\tuses Arg1:T2 Arg2:T1\n"
)


def build_label_studio_annotation(*extra_results):
    spans = [("a", PLUGX, "Malware"), ("b", PANDA, "Actor")]
    results = [
        {"id": key, "type": "labels", "value": offsets | {"labels": [label]}}
        for key, offsets, label in spans
    ]
    return {"result": [*results, *extra_results]}


LEFT_RELATION = {
    "type": "relation",
    "from_id": "a",
    "to_id": "b",
    "direction": "left",
    "labels": ["uses"],
}
ITEMS = {
    "records": {
        "text": TEXT,
        "entities": [PLUGX | {"type": "Malware"}, PANDA | {"type": "Actor"}],
        "relations": [{"head": 1, "tail": 0, "type": "uses"}],
    },
    "DyGIE": {
        "doc_key": "d",
        "sentences": [["Hello", "."], TOKENS],
        "ner": [[], [[2, 2, "Malware"], [6, 7, "Actor"]]],
        "relations": [[], [[6, 7, 2, 2, "uses"]]],
    },
    "SpERT": {
        "tokens": TOKENS,
        "entities": [{"start": 0, "end": 1, "type": "M"}, {"start": 4, "end": 6, "type": "A"}],
        "relations": [{"head": 1, "tail": 0, "type": "uses"}],
    },
    "TACRED": {"token": TOKENS, "relation": "uses"}
    | {"subj_start": 4, "subj_end": 5, "obj_start": 0, "obj_end": 0},
    "OpenNRE": {"token": TOKENS, "h": {"pos": [4, 6]}, "t": {"pos": [0, 1]}, "relation": "uses"},
    "OpenNRE/": {"text": TEXT, "h": {"pos": [18, 31]}, "t": {"pos": [0, 5]}, "relation": "uses"},
    "CoType": {
        "sentText": TEXT + "\r\n",
        "entityMentions": [
            {"text": "PlugX", "label": "M"},
            {"text": "Mustang Panda", "label": "A"},
        ],
        "relationMentions": [
            {"em1Text": "Mustang Pandá", "em2Text": "PlugX", "label": "uses"},
            {"em1Text": "PlugX", "em2Text": "Mustang Panda", "label": "None"},
        ],
    },
    "CasRel": {"text": TEXT, "triple_list": EXPECTED_TRIPLES},
    "doccano": {
        "text": TEXT,
        "entities": [
            {"id": 7, "label": "Malware", "start_offset": 0, "end_offset": 6},
            {"id": 9, "label": "Actor", "start_offset": 18, "end_offset": 31},
        ],
        "relations": [{"from_id": 9, "to_id": 7, "type": "uses"}],
    },
    "Label Studio": {
        "data": {"report": TEXT},
        "annotations": [
            build_label_studio_annotation(),
            build_label_studio_annotation(LEFT_RELATION),
            {"result": [], "was_cancelled": True},
        ],
    },
    "Prodigy": {
        "text": TEXT,
        "spans": [PLUGX | {"label": "Malware"}, PANDA | {"label": "Actor"}],
        "relations": [
            {"head_span": PANDA, "child_span": PLUGX, "label": "uses"},
            {"head_span": PLUGX, "child_span": PANDA, "label": "No-rel"},
        ],
    },
}


def write_and_read(directory, name, content):
    file = directory / name
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    corpus = read_corpus(str(file))
    return corpus.splits["all"], corpus.diagnostics


def assert_matches_sample(record):
    assert record.text == TEXT
    assert sorted(name for name, _ in get_mentions(record)) == ["Mustang Panda", "PlugX"]
    assert get_triples(record) == EXPECTED_TRIPLES


@pytest.mark.parametrize("name", ITEMS)
@pytest.mark.parametrize(
    "serialize",
    [
        lambda item: json.dumps(item),
        lambda item: f"\ufeff\r\n{json.dumps(item, ensure_ascii=False)}\r\n\r\n",
        lambda item: json.dumps([item], indent=2),
    ],
)
def test_json_formats_are_detected(tmp_path, name, serialize):
    records, diagnostics = write_and_read(tmp_path, "labels.json", serialize(ITEMS[name]))
    assert list(diagnostics.record_counts_by_format) == [name.rstrip("/")]
    assert_matches_sample(records[-1])


def test_parquet_rows_may_be_of_any_json_format(tmp_path):
    pq.write_table(pa.Table.from_pylist([ITEMS["TACRED"]]), tmp_path / "labels.parquet")
    assert_matches_sample(*read_corpus(str(tmp_path / "labels.parquet")).splits["all"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", f'1\t"{MARKED}"\r\nuses(e2,e1)\r\nComment: <e1> is the tool\r\n\r\n'),
        ("a.txt", f"1\t{MARKED}\ruses(e2,e1)\r\r2\t{MARKED}\rOther"),
        ("a.txt", f"My pairs\n\n{MARKED}\nuses(e2,e1)"),
        ("a.txt", f'1 "{MARKED}" uses(e2,e1)'),
        ("a.txt", f"uses(e2,e1)\t{MARKED}\n"),
        ("a.tsv", f"1\t{MARKED}\tuses(e2,e1)\n"),
        ("a.csv", f'sentence,label\n"{MARKED}","uses(e2,e1)"\n'),
        (
            "a.csv",
            f"\ufeffMy pairs;;\r\n;;\r\nID;Relation;TEXT\r\n;;\r\n1;uses(e2,e1);{MARKED}\r\n",
        ),
        ("a.csv", f"{MARKED};uses(e2,e1)\n"),
    ],
)
def test_marked_sentence_layouts_are_parsed(tmp_path, name, content):
    assert_matches_sample(write_and_read(tmp_path, name, content)[0][0])


def test_a_quote_in_unquoted_tsv_is_text(tmp_path):
    rows = '"Yes, <e1>A</e1> met <e2>B</e2>.\tOther\n<e1>C</e1> met <e2>D</e2>."\tmet\n'
    records, _ = write_and_read(tmp_path, "a.tsv", rows)
    assert [(record.text, len(record.relations)) for record in records] == [
        ('"Yes, A met B.', 0),
        ('C met D."', 1),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", f"text,label\n{MARKED},x".encode("utf-16"), "not UTF-8"),
        ("a.csv", f"text,label\n{MARKED},x\n{MARKED},\n", "line 3: the pair has no label"),
        ("a.csv", f"text,label\n{MARKED},x\nPlugX,x\n", "line 3: Mark exactly two"),
        ("a.csv", f"text,label\n{MARKED}, too,x\n", "line 2: the row has more than 2 cells"),
        ("a.csv", f"a,b,c\n{MARKED},x,y\n", "cannot detect the label column"),
        ("a.txt", f'1\t"{MARKED}"\n2\t"{MARKED}"\nOther', "line 1: expected one label line"),
        ("a.csv", f"id,text\n7,{MARKED}\n", "cannot detect the label column"),
        ("a.tsv", f"1\t{MARKED}\n2\t{MARKED}\n3\t{MARKED}", "no column of labels"),
        ("a.txt", TEXT, "no readable annotations"),
        ("a.xlsx", "", "Save it as CSV"),
        ("a.parquet", "text", "as Parquet"),
        ("a.jsonl", "\n", "has no records"),
        ("a.json", '[\n{"text": "a"},\n', "line 3: Invalid JSON: the array is not closed"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '\n{"tokens": ["a"]}', "line 2: this SpERT item lacks the field 'entities'"),
        ("a.json", '{"text": 3, "triple_list": []}', "CasRel item has a malformed field"),
        ("a.json", '{"text": "\\ud83d", "triple_list": []}', "half of a surrogate pair"),
        ("a.json", '{"text": "a", "label": [{"labels": ["A"]}]}', "JSON-MIN omits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_names_file_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as error_info:
        write_and_read(tmp_path, name, content)
    assert name in str(error_info.value)


def test_diagnostics_report_counts_and_locations(tmp_path):
    truncated = ITEMS["doccano"] | {"text": "PlugX is old."}
    rejected = ITEMS["Prodigy"] | {"answer": "reject"}
    misnamed = {"text": TEXT, "Entities": [PLUGX]}
    (first, _), diagnostics = write_and_read(
        tmp_path, "a.jsonl", "\n".join(map(json.dumps, [truncated, rejected, misnamed]))
    )
    assert (get_mentions(first), first.relations) == ([("PlugX", "Malware")], ())
    assert [
        line.replace(str(tmp_path / "a.jsonl"), "F") for line in diagnostics.format_lines()
    ] == [
        "Trimmed, spans with surrounding whitespace: 1, at F, line 1, span 0-6",
        "Skipped, spans outside their text: 1, at F, line 1, span 18-31 of 13",
        "Skipped, relations with a missing head or tail: 1, at F, line 1, uses 9->7",
        "Skipped, examples that were rejected or ignored: 1, at F, line 2",
        "Ignored, unknown record fields: 1, at F, line 3, 'Entities'",
    ]


@pytest.mark.parametrize(("start", "warning_count"), [(8, 0), (7, 1)])
def test_doccano_offsets_are_utf16_unless_misaligned(tmp_path, start, warning_count):
    item = {"text": "🐼 uses PlugX now", "label": [[start, start + 5, "Malware"]]}
    (record,), diagnostics = write_and_read(tmp_path, "a.jsonl", json.dumps(item))
    assert (get_mentions(record), len(diagnostics.counts)) == (
        [("PlugX", "Malware")],
        warning_count,
    )


def test_name_alignment_prefers_whole_words_outside_longer_names(tmp_path):
    item = {
        "text": "Pandas and Mustang Panda , or Panda .",
        "triple_list": [["Mustang Panda", "aka", "Panda"]],
    }
    (record,), _ = write_and_read(tmp_path, "a.json", json.dumps(item))
    assert [(entity.start, entity.end) for entity in record.entities] == [(11, 24), (30, 35)]


class TestBrat:
    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    @pytest.mark.parametrize("newline_length", [1, 2])
    def test_offsets_are_converted_after_newline_changes(self, tmp_path, newline, newline_length):
        (tmp_path / "a.txt").write_bytes(f"{newline}{TEXT}".encode("utf-8-sig"))
        annotations = BRAT_ANNOTATIONS.replace("0 5", f"{newline_length} {5 + newline_length}")
        annotations = annotations.replace("18 31", f"{18 + newline_length} {31 + newline_length}")
        assert (
            get_triples(write_and_read(tmp_path, "a.ann", annotations.replace("\n", newline))[0][0])
            == EXPECTED_TRIPLES
        )

    def test_text_modified_after_annotation_is_rejected(self, tmp_path):
        (tmp_path / "a.txt").write_text("Lately, " + TEXT)
        with pytest.raises(UserError, match=r"a.ann, line 1: span 0-5 is 'Latel' .* not 'PlugX'"):
            write_and_read(tmp_path, "a.ann", BRAT_ANNOTATIONS)

    def test_reads_events_and_equivalences(self, tmp_path):
        (tmp_path / "a.txt").write_text(TEXT)
        extra_annotations = (
            "T3\tUse 10 14\tused\nE1\tUse:T3 Agent2:T2\n*\tAlias T1 T2\nA1\tNegated E1\n"
        )
        (record,), diagnostics = write_and_read(
            tmp_path,
            "a.ann",
            BRAT_ANNOTATIONS + extra_annotations + "T4\tX 0 5;10 14\tPlugX used\n",
        )
        expected = [("PlugX", "Alias", "Mustang Panda"), ("used", "Agent", "Mustang Panda")]
        assert get_triples(record) == EXPECTED_TRIPLES + expected
        assert diagnostics.symmetric_labels == ["Alias"]
        assert diagnostics.counts["Skipped, discontinuous spans"] == 1
