"""Irregular exports of annotation tools, with model-written content."""

import json
import os

import pytest

from tests.commands import run_cli
from tests.samples import get_mentions
from threatweave.models.common.errors import UserError
from threatweave.platform.datasets.catalog import read_corpus

TEXT = "FIN7 ran Carbanak."
SPAN = {"start": 0, "end": 4, "labels": ["Actor"]}


def read_item(directory, item):
    path = directory / "export.json"
    path.write_text(json.dumps([item]))
    return read_corpus(str(path))


def make_task(text, *values):
    results = [{"type": "labels", "value": value} for value in values]
    return {"data": {"text": text}, "annotations": [{"result": results}]}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (make_task("/data/upload/9/notes.txt", SPAN), "file path '/data/upload/9/notes.txt'"),
        (make_task("s3://bucket/notes.txt", SPAN), "file path"),
        ({"text": TEXT, "mentions": [SPAN], "annotator": 2}, "JSON-MIN"),
        (make_task(f"<b>{TEXT}</b>", SPAN | {"start": "/b[1]", "startOffset": 0}), "HyperText"),
    ],
)
def test_unreadable_task_names_the_cause(tmp_path, item, message):
    with pytest.raises(UserError, match=message):
        read_item(tmp_path, item)


def test_doccano_text_may_be_under_data(tmp_path):
    (record,) = read_item(tmp_path, {"data": TEXT, "label": [[0, 4, "Actor"]]}).splits["all"]
    assert get_mentions(record) == [("FIN7", "Actor")]


def test_name_is_found_across_a_no_break_space(tmp_path):
    item = {"text": "Lantern\xa0Moth ran Qb.", "triple_list": [["Lantern Moth", "uses", "Qb"]]}
    assert len(read_item(tmp_path, item).splits["all"][0].relations) == 1


def test_region_without_a_label_is_skipped_and_counted(tmp_path):
    corpus = read_item(tmp_path, make_task(TEXT, SPAN, {"start": 9, "end": 17}))
    assert get_mentions(corpus.splits["all"][0]) == [("FIN7", "Actor")]
    assert list(corpus.diagnostics.counts.values()) == [1]


def test_accented_label_has_one_spelling_and_prints_in_an_ascii_locale(tmp_path):
    path = tmp_path / "pairs.csv"
    rows = [
        "sentence,label",
        "<e1>FIN7</e1> ran <e2>Carbanak</e2>.,d\u00e9ploie",
        "<e1>Turla</e1> ran <e2>Kazuar</e2>.,de\u0301ploie",
    ]
    path.write_text("\n".join(rows), "utf-8")
    records = read_corpus(str(path)).splits["all"]
    assert {record.relations[0].type for record in records} == {"d\u00e9ploie"}
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_cli("data", "inspect", path, env=os.environ | locale, encoding="utf-8")
    assert "d\u00e9ploie" in result.stdout
