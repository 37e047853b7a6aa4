"""A document-level model through `Extractor`: inferred relations, subjects and their scores."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tests.commands import invoke_cli
from tests.samples import train_model
from tests.whole_reports import REPORTS, build_report
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.models.serialization import save_model
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.workflows.parquet_results import ParquetResults
from threatweave.serve import Extractor
from threatweave.serve.documents import Document
from threatweave.serve.graph.coreference import find_subjects
from threatweave.serve.graph.scoring import score_graphs


@pytest.fixture(scope="module")
def extractor(encoder, tmp_path_factory):
    corpus = Corpus("reports", {"train": REPORTS, "dev": REPORTS})
    model, _ = train_model("hdim-jer", encoder, corpus, document_level=True, epochs=10)
    directory = tmp_path_factory.mktemp("model")
    save_model(model, directory, corpus.origin)
    return Extractor.load(directory)


def list_inferred_edges(analysis):
    names = {node.id: node.name for node in analysis.nodes}
    edges = [edge for edge in analysis.edges if edge.inferred]
    return sorted((names[edge.head], edge.type, names[edge.tail]) for edge in edges)


def test_inferred_edge_is_default_and_has_its_sentence_and_page(extractor):
    documents = [Document("a.pdf", REPORTS[0].text, page_starts=(0, 15))]
    analysis = extractor.analyse(documents)
    assert list_inferred_edges(analysis) == [("Turla", "uses", "Mimikatz")]
    (evidence,) = next(edge for edge in analysis.edges if edge.inferred).evidence
    assert (analysis.get_quote(evidence), evidence.page) == ("They ran Mimikatz again.", 2)
    assert list_inferred_edges(extractor.analyse(documents, infer=False)) == []


def test_command_line_passes_subject_and_infer_to_json_and_parquet(extractor, tmp_path):
    path = tmp_path / "report.txt"
    path.write_text(REPORTS[0].text)
    command = "extract", path, "--model", extractor.name
    assert "inferred_relations" not in json.loads(invoke_cli(*command, "--no-infer"))
    output = invoke_cli(*command, "--subject", "Turla")
    result = {"file": "report.txt", "file_sha256": "0", "outputs": [output]}
    ParquetResults(tmp_path, "json", {}).append_results([result])
    (row,) = pq.read_table(next(tmp_path.glob("*.parquet"))).to_pylist()
    assert (row["subject"], row["inferred_relations"][0]["type"]) == ("Turla", "uses")


def test_training_reports_are_reproduced(extractor):
    predictions = extractor.extract_records(REPORTS)
    scores = score_graphs(REPORTS, predictions, extractor.model.schema.symmetric)
    assert (scores.facts.f1, scores.facts.gold, scores.threat_nodes.precision) == (100, 7, 100)


def test_long_indicator_list_is_attached_without_encoding_all_of_it(extractor):
    addresses = [f"192.0.2.{index}" for index in range(1, 201)]
    record = Record(text="\n\n".join(["PlugX known", *addresses]))
    sequence_counts = []
    hook = extractor.model.encoder.register_forward_pre_hook(
        lambda _, inputs: sequence_counts.append(len(inputs[0]))
    )
    (prediction,) = extractor.extract_records([record])
    hook.remove()
    heads = [prediction.entities[relation.head].text for relation in prediction.inferred_relations]
    assert heads == addresses
    assert sum(sequence_counts) == 4


def test_subject_replaces_the_detected_subject_unless_that_is_named_nearby(extractor):
    text = "Turla used Kazuar. Nothing more is known. They ran Mimikatz again."
    analysis = extractor.analyse([Document("a.txt", text)], subject="Blue Wren")
    assert list_inferred_edges(analysis) == [("Blue Wren", "uses", "Mimikatz")]
    assert analysis.documents[0].text == f"{text}\n\nSubject: Blue Wren"
    analysis = extractor.analyse([Document("a.txt", REPORTS[0].text)], subject="Blue Wren")
    assert list_inferred_edges(analysis) == [("Turla", "uses", "Mimikatz")]


def test_subject_is_rejected_by_a_sentence_level_model(extractor_directory):
    with pytest.raises(UserError, match="document_level=true"):
        Extractor.load(extractor_directory).analyse([Document("a.txt", "Text.")], subject="FIN7")


def test_find_subjects_prefers_a_nearby_threat_to_the_most_frequent():
    record = build_report(
        "{a:Actor FIN7} is old. {b:Actor FIN7} is known. So is {c:Malware Ryuk}. It ran. "
        "Nothing more. It ran again."
    )
    offsets = [record.text.index("It ran."), record.text.index("It ran again.")]
    assert find_subjects(record, offsets) == [record.entities[2], record.entities[1]]
    assert find_subjects(Record(text="It ran."), [0]) == [None]


@pytest.mark.parametrize(("filler_count", "is_in_scope"), [(1, True), (12, False)])
def test_rare_name_that_first_occurs_much_later_is_not_the_subject(
    extractor, filler_count, is_in_scope
):
    filler = "Nothing more is known. " * filler_count
    text = f"They ran Mimikatz again. {filler}Turla used Kazuar."
    edges = list_inferred_edges(extractor.analyse([Document("a.txt", text)]))
    assert edges == ([("Turla", "uses", "Mimikatz")] if is_in_scope else [])
    record = build_report(filler + "{a:Actor Turla} is known.")
    assert find_subjects(record, [0]) == [record.entities[0] if is_in_scope else None]


def test_facts_are_distinct_and_aliases_are_one_node():
    gold = build_report(
        "{a:Actor TA1} ({b:Actor Wren}) ran {c:Tool PsExec}. {d:Actor Wren} ran {e:Tool PsExec} "
        "in {f:Location Peru}. => a alias-of b; a uses c; d uses e; d targets f"
    )
    prediction = build_report(
        "TA1 (Wren) ran {c:Tool PsExec}. {d:Actor Wren} ran {e:Tool PsExec} "
        "in {f:Malware Peru}. => d uses e,f"
    )
    scores = score_graphs([gold], [replace(prediction, inferred_relations=None)], {"alias-of"})
    assert (scores.facts.precision, scores.facts.recall, scores.facts.gold) == (50, 50, 2)
    assert scores.threat_nodes.precision == pytest.approx(200 / 3)
