"""The ATT&CK Navigator layer."""

import json
import sys
from pathlib import Path

import pytest

from tests.commands import run_process
from threatweave.models.data.records import Record
from threatweave.serve.graph.types import Analysis, DocumentSpan, EntityLink, Node
from threatweave.serve.outputs import OUTPUT_FORMATS

TEXT = "Turla logged in (T1078) remotely. It dumped\nLSASS memory. Turla used phishing."


def build_node(node_id, node_type, mention, technique_id=None, score=1.0):
    link = technique_id and EntityLink("mitre-attack", technique_id, "", node_type, technique_id)
    start = TEXT.index(mention)
    spans = [DocumentSpan(0, start, start + len(mention))]
    return Node(node_id, node_type, mention, [], link, score, spans)


ANALYSIS = Analysis(
    model="sample",
    documents=[Record(id="report.txt", text=TEXT)],
    nodes=[
        build_node(0, "Actor", "Turla", "G0010"),
        build_node(1, "Technique", "T1078"),
        build_node(2, "Technique", "It dumped\nLSASS memory.", "T1003.001", score=0.826),
        build_node(3, "Technique", "phishing"),
    ],
    edges=[],
    tlp="AMBER",
)


def test_layer_has_each_technique_with_its_score_and_evidence():
    layer = json.loads(OUTPUT_FORMATS["navigator"].render(ANALYSIS))
    assert layer["name"] == "TLP:AMBER report.txt"
    assert layer["techniques"] == [
        {"techniqueID": "T1003", "showSubtechniques": True},
        {"techniqueID": "T1003.001", "score": 83, "comment": "It dumped LSASS memory."},
        {"techniqueID": "T1078", "score": 100, "comment": "Turla logged in (T1078) remotely."},
    ]


@pytest.mark.slow
def test_mitreattack_python_loads_the_layer_without_loss(tmp_path):
    python = Path(sys.prefix, "oracles", "bin", "python")
    if not python.exists():
        pytest.skip("`make oracles` has not been run")
    layer = OUTPUT_FORMATS["navigator"].render(ANALYSIS)
    (tmp_path / "layer.json").write_text(layer)
    script = (
        "import json; from mitreattack.navlayers import Layer; "
        "layer = Layer(); layer.from_file('layer.json'); print(json.dumps(layer.to_dict()))"
    )
    assert json.loads(run_process(python, "-c", script, cwd=tmp_path).stdout) == json.loads(layer)
