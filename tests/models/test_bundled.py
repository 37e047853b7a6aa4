"""Tests of the bundled weights. Those that run them skip until `make encoders` has run."""

import json
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from tests.commands import invoke_cli
from tests.reports import get_edge_triples
from threatweave.models import bundled
from threatweave.models.encoders.encoder import REVISION_KEY
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.models.metadata import read_metadata
from threatweave.serve import Extractor
from threatweave.serve.documents import read_document

BUNDLED_DIRECTORY = Path(bundled.__file__).parent
REPORT = """# Slate Magpie returns

Slate Magpie is an espionage group. The actors exploited CVE-2021-44228 and ran Mimikatz.
They created a scheduled task that runs their loader every hour.
"""


@pytest.fixture
def bundled_models(monkeypatch):
    monkeypatch.delenv("THREATWEAVE_BUNDLED_MODELS")
    for config_path in BUNDLED_DIRECTORY.rglob("encoder/config.json"):
        name = read_metadata(config_path.parents[1]).settings["encoder"]
        revision = json.loads(config_path.read_bytes())[REVISION_KEY]
        if not try_to_load_from_cache(name, "model.safetensors", revision=revision):
            pytest.skip(f"the encoder {name} is not cached")


@pytest.mark.parametrize(("family", "max_megabytes"), [("extractor", 25), ("techniques", 10)])
def test_model_is_within_its_size_limit(family, max_megabytes):
    paths = (BUNDLED_DIRECTORY / family).rglob("*.*")
    assert 0 < sum(path.stat().st_size for path in paths) <= max_megabytes * 1e6


@pytest.mark.slow
@pytest.mark.usefixtures("bundled_models")
def test_default_model_of_an_empty_home_resolves_a_generic_subject():
    analysis = Extractor.load().analyse([read_document("report.md", REPORT.encode())])
    assert analysis.model == "bundled"
    assert set(get_edge_triples(analysis)) >= {
        ("Slate Magpie", "exploits", "CVE-2021-44228"),
        ("Slate Magpie", "uses", "Mimikatz"),
    }


@pytest.mark.slow
@pytest.mark.usefixtures("bundled_models")
def test_advisory_id_and_api_names_are_not_threats():
    text = "AA25-163A targets banks. APT28 called GetLogicalDrives and ShellExecuteW."
    (record,) = Extractor.load().extract([text])
    threats = [entity for entity in record["entities"] if entity["type"] in THREAT_TYPES]
    assert [threat["text"] for threat in threats] == ["APT28"]


@pytest.mark.slow
@pytest.mark.usefixtures("bundled_models")
def test_command_maps_a_described_technique_by_default(tmp_path):
    (tmp_path / "report.md").write_text(REPORT)
    layer = json.loads(invoke_cli("extract", tmp_path / "report.md", "--format=navigator"))
    comments = {entry["techniqueID"]: entry.get("comment") for entry in layer["techniques"]}
    assert "They created a scheduled task" in comments["T1053.005"]
