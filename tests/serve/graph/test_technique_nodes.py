"""Techniques mapped from prose, as nodes and edges of an extractor's graph."""

import json
import shutil

import pytest

from tests.commands import invoke_cli
from tests.technique_samples import (
    ACCOUNTS,
    ANTIVIRUS,
    DENIAL,
    LSASS,
    NEUTRAL,
    TECHNIQUE_CORPUS,
    TECHNIQUES,
    train_classifier,
)
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Entity, Record
from threatweave.models.serialization import save_model
from threatweave.serve import Extractor
from threatweave.serve.documents import Document
from threatweave.serve.graph.build import build_graph
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.graph.techniques import add_techniques
from threatweave.serve.graph.types import Analysis


@pytest.fixture(scope="module")
def bundled_directory(encoder, extractor_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundled")
    shutil.copytree(extractor_directory, directory / "extractor")
    save_model(train_classifier(encoder), directory / "techniques", TECHNIQUE_CORPUS.origin)
    return directory


def analyse_with_mentions(encoder, text, mention_types, *, infer=True):
    """Add techniques to the graph of `text`, whose entities are the keys of `mention_types`."""
    entities = tuple(
        Entity(text.index(name), text.index(name) + len(name), entity_type)
        for name, entity_type in mention_types.items()
    )
    records = [Record(text=text, entities=entities, inferred_relations=() if infer else None)]
    analysis = Analysis("sample", records, *build_graph(records, [], EntityLinker.load(), ()))
    documents = [Document(name="", text=text)]
    return add_techniques(
        analysis, documents, train_classifier(encoder).predict(records), TECHNIQUES
    )


def list_edges(analysis):
    names = {node.id: node.name for node in analysis.nodes}
    return [(names[e.head], e.type, names[e.tail], e.inferred) for e in analysis.edges]


def list_technique_ids(analysis):
    return [node.link.id for node in analysis.nodes if node.tactics]


def test_node_has_its_id_tactics_evidence_and_an_edge_from_the_subject(encoder):
    analysis = analyse_with_mentions(encoder, f"{NEUTRAL} {ACCOUNTS} {DENIAL}", {"Turla": "Actor"})
    _, node = analysis.nodes
    assert (node.type, node.link.id) == ("Technique", "T1078")
    assert node.tactics == ["initial-access", "persistence"]
    assert list(map(analysis.get_quote, node.mentions)) == [ACCOUNTS]
    assert list_edges(analysis) == [("Turla", "uses", "Valid Accounts", True)]
    assert 0.5 < node.score == analysis.edges[0].score < 1


def test_without_inference_only_a_threat_in_the_sentence_gets_an_edge(encoder):
    text, mention_types = f"{ANTIVIRUS} {LSASS}", {"loader": "Malware"}
    analysis = analyse_with_mentions(encoder, text, mention_types, infer=False)
    assert list_technique_ids(analysis) == ["T1685", "T1003.001"]
    assert list_edges(analysis) == [("loader", "uses", "Disable or Modify Tools", False)]


def test_written_revoked_id_and_description_share_one_node(encoder):
    analysis = analyse_with_mentions(
        encoder, f"{ANTIVIRUS}\n\nT1562.001", {"T1562.001": "Technique"}
    )
    (node,) = [node for node in analysis.nodes if node.link.id == "T1685"]
    assert node.name == "Disable or Modify Tools"
    assert {"T1562.001", ANTIVIRUS} == set(map(analysis.get_quote, node.mentions))


def test_written_name_and_description_share_one_node(encoder):
    (node,) = analyse_with_mentions(encoder, LSASS, {"LSASS memory": "Technique"}).nodes
    assert (node.link.id, len(node.mentions)) == ("T1003.001", 2)


@pytest.mark.parametrize(
    ("is_bundled", "variable", "expected_ids"),
    [(True, "", ["T1078"]), (True, "off", []), (False, "", []), (False, "bundled", ["T1078"])],
)
def test_classifier_is_on_by_default_beside_the_bundled_extractor(
    bundled_directory, extractor_directory, monkeypatch, is_bundled, variable, expected_ids
):
    monkeypatch.setenv("THREATWEAVE_BUNDLED_MODELS", str(bundled_directory))
    monkeypatch.setenv("THREATWEAVE_TECHNIQUES", variable)
    extractor = Extractor.load("bundled" if is_bundled else extractor_directory)
    analysis = extractor.analyse([Document(name="", text=f"{NEUTRAL} {ACCOUNTS}")])
    assert list_technique_ids(analysis) == expected_ids


def test_export_of_the_bundled_extractor_keeps_its_classifier(
    bundled_directory, monkeypatch, tmp_path
):
    with monkeypatch.context() as context:
        context.setenv("THREATWEAVE_BUNDLED_MODELS", str(bundled_directory))
        invoke_cli("models", "export", "bundled", "--out", tmp_path / "first")
        assert Extractor.load("bundled/techniques").metadata.family == "techniques"
    invoke_cli("models", "export", tmp_path / "first", "--out", tmp_path / "second")
    analysis = Extractor.load(tmp_path / "second").analyse([Document(name="", text=ACCOUNTS)])
    assert list_technique_ids(analysis) == ["T1078"]


def test_model_of_another_family_is_rejected(extractor_directory):
    with pytest.raises(UserError, match="has family extractor, not techniques"):
        Extractor.load(extractor_directory, techniques=extractor_directory)


def test_classifier_alone_writes_a_navigator_layer(bundled_directory, tmp_path):
    (tmp_path / "report.txt").write_text(f"{ACCOUNTS}\n\n## Mitigations\n\n{LSASS}\n")
    model_options = "--model", bundled_directory / "techniques"
    output = invoke_cli("extract", tmp_path / "report.txt", *model_options, "--format", "navigator")
    (entry,) = json.loads(output)["techniques"]
    assert (entry["techniqueID"], entry["comment"]) == ("T1078", ACCOUNTS)
