"""The technique corpora, built from their real sources."""

import pytest

from threatweave.models.data.attack import NOT_IN_USE, index_techniques
from threatweave.platform.datasets.builtin.techniques.attack import build_example
from threatweave.platform.datasets.builtin.techniques.negatives import generate_denials
from threatweave.platform.datasets.catalog import read_corpus


@pytest.mark.usefixtures("mirror")
def test_training_mix_excludes_held_out_reports_and_covers_all_techniques():
    tram2, annoctr, mix = map(read_corpus, ["tram2", "annoctr-techniques", "attack-techniques"])
    training_documents = {record.document for record in mix.splits["train"]}
    for corpus, expected_sizes in [(tram2, [96, 24, 31]), (annoctr, [44, 12, 14])]:
        assert list(map(len, corpus.splits.values())) == expected_sizes
        held_out_reports = corpus.splits["dev"] + corpus.splits["test"]
        assert training_documents.isdisjoint(report.document for report in held_out_reports)
    assert mix.splits["dev"] == tram2.splits["dev"] + annoctr.splits["dev"]
    assert {report.blocks for report in mix.splits["dev"]} == {()}
    assert len(tram2.splits["test"][0].label_scope) == 50
    assert set(mix.schema.entities) == {NOT_IN_USE, *(item.id for item in mix.techniques)}
    assert index_techniques(mix.techniques)["T1562.001"].name == "Disable or Modify Tools"


def test_only_negated_procedures_lose_their_technique():
    procedure = build_example("Glimmer has used scheduled tasks.", "T1053.005")
    records = generate_denials([procedure] * 500)
    negations = (" no ", " not ", "n't ", " never ", "Nothing ")
    labels = {
        (any(word in record.text for word in negations), record.entities[0].type)
        for record in records
    }
    assert labels == {(True, NOT_IN_USE), (False, "T1053.005")}
