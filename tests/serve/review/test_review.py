"""Tests for review actions, `/review`, `/export` and `threatweave export`."""

import json
import random
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.commands import invoke_cli, run_process
from tests.reports import build_analysis, get_edge_triples, make_report
from tests.sample_graph import build_sample_analysis
from threatweave.models.common.errors import UserError
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.formats.detect import read_annotation_file
from threatweave.serve.graph.graph_file import parse_graph
from threatweave.serve.http.inference_queue import InferenceQueue
from threatweave.serve.http.review_routes import ReviewRequest, create_review_router
from threatweave.serve.outputs import OUTPUT_FORMATS
from threatweave.serve.review.apply import apply_actions, apply_filters

HERON, GLIMMER, POLAND, EGRET = range(4)
LINES = (
    "{a:Actor Heron} used {b:Malware Glimmer} in {c:Location Poland}. => a uses b; a targets c",
    "{a:Actor Egret} ran {b:Malware Glimmer} and Reed from bad[.]example. => a uses b",
)


@pytest.fixture
def analysis():
    return build_analysis(make_report(*LINES))


def apply_review(analysis, *actions):
    request = ReviewRequest.model_validate({"graph": analysis.to_json(), "actions": actions})
    return apply_actions(request.graph, request.actions)


def make_edge_action(name, head, label, tail, **fields):
    return {"action": f"{name}_edge", "head": head, "type": label, "tail": tail, **fields}


def make_add_action(analysis, text, entity_type, **fields):
    start = analysis.documents[0].text.index(text)
    span = {"document": 0, "start": start, "end": start + len(text)}
    return {"action": "add_node", **span, "type": entity_type, **fields}


def get_relation_triples(record, field="relations"):
    names = [record.text[entity.start : entity.end] for entity in record.entities]
    return sorted((names[r.head], r.type, names[r.tail]) for r in getattr(record, field) or ())


def test_saved_review_is_training_data_with_every_correction(analysis, tmp_path):
    reviewed = apply_review(
        analysis,
        {"action": "reject_node", "node": POLAND},
        {"action": "retype_node", "node": GLIMMER, "type": "Tool"},
        make_edge_action("reject", EGRET, "uses", GLIMMER),
        make_edge_action("retype", HERON, "uses", GLIMMER, new_type="delivers"),
        make_edge_action("reverse", HERON, "delivers", GLIMMER),
        make_add_action(analysis, " Reed", "Malware"),
        make_edge_action("add", EGRET, "uses", 4),
        make_edge_action("add", HERON, "uses", 4),
    )
    stated = [("Egret", "uses", "Reed"), ("Glimmer", "delivers", "Heron")]
    assert get_edge_triples(reviewed) == [*stated, ("Heron", "uses", "Reed")]
    path = tmp_path / "review.json"
    path.write_text(OUTPUT_FORMATS["graph"].render(reviewed))
    (record,) = read_annotation_file(path, Diagnostics())
    types = [entity.type for entity in record.entities]
    assert types == ["Actor", "Tool", "Actor", "Tool", "Malware"]
    assert get_relation_triples(record) == stated
    assert get_relation_triples(record, "inferred_relations") == [("Heron", "uses", "Reed")]


def test_merge_combines_names_and_evidence(analysis):
    merged = apply_review(analysis, {"action": "merge_nodes", "node": EGRET, "into": HERON})
    assert (merged.nodes[0].aliases, len(merged.nodes[0].mentions)) == (["Egret"], 2)
    assert [(edge.type, len(edge.evidence)) for edge in merged.edges] == [
        ("uses", 2),
        ("targets", 1),
    ]


def test_merge_keeps_the_canonical_name_of_a_linked_node():
    analysis = build_sample_analysis()
    ids = {node.name: node.id for node in analysis.nodes}
    merged = apply_review(
        analysis, {"action": "merge_nodes", "node": ids["APT28"], "into": ids["Heron"]}
    )
    (actor,) = (node for node in merged.nodes if node.type == "Actor")
    assert (actor.name, actor.link.id, actor.aliases) == ("APT28", "G0007", ["Heron", "Case 4411"])


def test_added_indicator_is_armed_until_its_role_changes(analysis):
    reviewed = apply_review(
        analysis,
        make_add_action(analysis, "bad[.]example", "Indicator"),
        make_edge_action("add", 4, "indicates", EGRET),
    )
    render = OUTPUT_FORMATS["stix-indicators"].render
    assert "[domain-name:value = 'bad.example']" in render(reviewed)
    reviewed = apply_review(reviewed, {"action": "set_role", "node": 4, "role": "benign"})
    assert "domain-name" not in render(reviewed) and len(reviewed.edges) == 3


def test_described_technique_is_added_without_an_entity(analysis):
    reviewed = apply_review(
        analysis, make_add_action(analysis, "ran Glimmer", "Technique", name="T1204")
    )
    assert reviewed.documents == analysis.documents
    assert '"techniqueID": "T1204"' in OUTPUT_FORMATS["navigator"].render(reviewed)


def test_accepted_edges_pass_every_filter(analysis):
    record = analysis.documents[0]
    analysis = build_analysis(replace(record, relations=(), inferred_relations=record.relations))
    reviewed = apply_review(analysis, make_edge_action("accept", HERON, "uses", GLIMMER))
    for filters in ({"min_score": 1, "infer": True}, {"min_score": 0, "infer": False}):
        filtered = apply_filters(reviewed, **filters)
        assert get_edge_triples(filtered) == [("Heron", "uses", "Glimmer")]
        triples = get_relation_triples(filtered.documents[0], "inferred_relations")
        assert triples == [("Heron", "uses", "Glimmer")]


@pytest.mark.parametrize(
    ("action", "expected_message"),
    [
        ({"action": "accept_node", "node": 9}, "no node with id=9"),
        ({"action": "merge_nodes", "node": 0, "into": 0}, "into itself"),
        ({"action": "set_role", "node": 0, "role": "benign"}, "not an indicator"),
        (make_edge_action("reject", 0, "exploits", 1), "no edge 'Heron exploits Glimmer'"),
        ({"action": "add_node", "document": 0, "start": 2, "end": 9, "type": "A"}, "'Heron'"),
        ({"action": "add_node", "document": 1, "start": 0, "end": 1, "type": "A"}, "outside"),
    ],
)
def test_invalid_action_names_the_cause(analysis, action, expected_message):
    with pytest.raises(UserError, match=expected_message):
        apply_review(analysis, action)


@pytest.mark.parametrize("seed", range(10))
def test_random_reviews_keep_the_graph_valid_and_records_in_step(seed):
    rng, analysis = random.Random(seed), build_sample_analysis()
    for _ in range(12):
        node, other = (item.id for item in rng.sample(analysis.nodes, 2))
        actions = [
            {"action": "reject_node", "node": node},
            {"action": "merge_nodes", "node": node, "into": other},
            {"action": "retype_node", "node": node, "type": rng.choice(["Tool", "Location"])},
            make_edge_action("add", node, "uses", other),
        ]
        for edge in rng.sample(analysis.edges, min(1, len(analysis.edges))):
            name = rng.choice(["accept", "reject", "reverse"])
            actions += [make_edge_action(name, edge.head, edge.type, edge.tail)] * 2
        with suppress(UserError):
            analysis = apply_review(analysis, rng.choice(actions))
    assert analysis.review
    assert parse_graph("graph", OUTPUT_FORMATS["graph"].render(analysis)) == analysis
    (record,) = analysis.documents
    entity_starts = {entity.start for entity in record.entities}
    assert {
        (record.entities[relation.head].start, relation.type, record.entities[relation.tail].start)
        for relation in record.relations + (record.inferred_relations or ())
        if relation.type != "alias-of"
    } == {
        (evidence.head.start, edge.type, evidence.tail.start)
        for edge in analysis.edges
        for evidence in edge.evidence
        if {evidence.head.start, evidence.tail.start} <= entity_starts
    }
    for output_format in OUTPUT_FORMATS.values():
        assert output_format.render(analysis)


def test_download_name_states_report_review_and_filters():
    app = FastAPI()
    app.include_router(create_review_router(InferenceQueue()))
    graph = build_analysis(make_report(*LINES, name='ré"\r\n.pdf')).to_json()
    with TestClient(app) as client:
        actions = [{"action": "accept_node", "node": 0}]
        graph = client.post("/review", json={"graph": graph, "actions": actions}).json()
        response = client.post("/export?format=iocs&min_score=0.5&infer=false", json=graph)
    expected_name = "r%C3%A9%22__.reviewed.min-score-0.5.stated-only.iocs.csv"
    assert response.headers["Content-Disposition"].endswith(f"UTF-8''{expected_name}")


def test_export_command_writes_every_format_without_importing_torch(tmp_path):
    path = tmp_path / "graph.json"
    path.write_text(OUTPUT_FORMATS["graph"].render(build_sample_analysis()))
    script = f"""
import sys
from threatweave.platform.cli.main import app
for name in {["json", *OUTPUT_FORMATS]}:
    app(["export", sys.argv[1], "--format", name], standalone_mode=False)
assert not {{"torch", "ray", "mlflow"}} & sys.modules.keys()
"""
    assert "bad.example,malicious,Heron" in run_process(sys.executable, "-c", script, path).stdout
    assert "bad.example,malicious,," in invoke_cli("export", path, "--format=iocs", "--no-infer")
    ignore_path = tmp_path / "ignore.txt"
    ignore_path.write_text("bad.example\n")
    table = invoke_cli("export", path, "--format=iocs", "--ignore", ignore_path)
    assert "bad.example" not in table and "drop.exe" in table


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda graph: graph.pop("nodes"), "nodes: Field required"),
        (lambda graph: graph["nodes"].pop(0), "edge 0 refers to a node that does not exist"),
        (lambda graph: graph["nodes"][0]["mentions"][0].update(end=9_999), "inside its document"),
        (lambda graph: graph["nodes"][0].update(kind="hash"), "not an indicator of kind='hash'"),
        (lambda graph: graph.update(tlp="PINK"), "tlp: Input should be"),
        (lambda graph: graph["metadata"][0].update(published="May"), "YYYY-MM-DD"),
    ],
)
def test_corrupt_graph_file_is_rejected(corrupt, expected_message):
    graph = build_sample_analysis().to_json()
    corrupt(graph)
    with pytest.raises(UserError, match=expected_message):
        parse_graph("graph.json", json.dumps(graph))


def test_file_with_several_graphs_is_rejected(analysis):
    with pytest.raises(UserError, match="several graphs"):
        parse_graph("graph.json", OUTPUT_FORMATS["graph"].render(analysis) * 2)
