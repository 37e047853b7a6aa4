"""Tests for the STIX, MISP and CSV outputs."""

import csv
import io
import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from tests.commands import run_process
from tests.reports import build_analysis, make_report
from tests.sample_graph import MD5, build_sample_analysis
from threatweave.models.data.records import Entity, Record, Relation
from threatweave.models.text.indicators import find_pattern_matches
from threatweave.platform.datasets.builtin import starter
from threatweave.platform.datasets.builtin.galaxy import fetch_galaxy
from threatweave.serve.documents import read_document
from threatweave.serve.format_names import FormatName
from threatweave.serve.graph.types import ReportMetadata
from threatweave.serve.outputs import OUTPUT_FORMATS
from threatweave.serve.outputs.csv import render_csv
from threatweave.serve.outputs.stix.bundle import to_bundle
from threatweave.serve.outputs.stix.dates import parse_start_date

C2 = "C2: {a:Indicator hxxps://bad[.]example/a} and {b:Indicator 203[.]0.113[.]7}."


def build_stix_objects(*lines, **options):
    """Return the STIX objects for annotated `lines`, grouped by type."""
    return group_by_type(to_bundle(build_analysis(make_report(*lines)), **options))


def group_by_type(bundle):
    objects_by_type = {}
    for item in bundle["objects"]:
        objects_by_type.setdefault(item["type"], []).append(item)
    return objects_by_type


def test_aliases_share_one_intrusion_set_and_ids_are_deterministic():
    lines = (
        "{a:Actor Mustang Panda} (aka {b:Actor TA416}) used {c:Malware PlugX}."
        " => a alias-of b; a uses c",
        "{a:Actor MUSTANG PANDA} returned.",
    )
    first, second = build_stix_objects(*lines), build_stix_objects(*lines)
    assert [(item["name"], item["aliases"]) for item in first["intrusion-set"]] == [
        ("Mustang Panda", ["TA416"])
    ]
    (uses,) = first["relationship"]
    assert (uses["relationship_type"], uses["confidence"]) == ("uses", 90)
    assert '"Mustang Panda (aka TA416) used PlugX."' in uses["description"]
    assert uses["id"] in first["report"][0]["object_refs"]
    ids = [
        [item["id"] for items in bundle.values() for item in items] for bundle in (first, second)
    ]
    assert ids[0] == ids[1]
    assert build_stix_objects("Another text.")["report"][0]["id"] != first["report"][0]["id"]


@pytest.mark.parametrize(
    ("head_type", "expected_type", "labels"),
    [
        ("Actor", "targets", ["exploits"]),
        ("Malware", "exploits", None),
        ("Product", "related-to", ["exploits"]),
    ],
)
def test_relationship_type_depends_on_endpoint_types(head_type, expected_type, labels):
    line = f"{{a:{head_type} APT28}} exploited {{b:Vulnerability CVE-2023-23397}}. => a exploits b"
    (relationship,) = build_stix_objects(line)["relationship"]
    assert (relationship["relationship_type"], relationship.get("labels")) == (
        expected_type,
        labels,
    )


def test_only_malicious_indicators_are_armed_and_only_on_request():
    analysis = build_sample_analysis()
    assert "indicator" not in group_by_type(to_bundle(analysis))
    bundle = to_bundle(analysis, indicators=True)
    assert {item["pattern"] for item in group_by_type(bundle)["indicator"]} == {
        "[domain-name:value = 'bad.example']",
        "[ipv4-addr:value = '203.0.113.0/25']",
        "[url:value = 'http://github.com/a/b' OR url:value = 'https://github.com/a/b']",
        f"[file:hashes.'MD5' = '{MD5}']",
        "[file:name = 'drop.exe']",
        r"[file:name = 'upd.exe' AND file:parent_directory_ref.path = 'C:\\ProgramData\\glim']",
        "[directory:path = '/tmp/glim']",
        r"[windows-registry-key:key = 'HKEY_CURRENT_USER\\Software\\Glim']",
        r"[mutex:name = 'Global\\it\'s']",
    }
    assert "8.8.8.8" not in json.dumps(bundle) and "agency.example" not in json.dumps(bundle)


def test_lone_names_are_exported_only_if_known_or_accepted():
    analysis = build_analysis(
        make_report(
            "{a:Actor Jane Doe} of {b:Organization Northgate}, {c:Location Poland}, wrote about "
            "{d:Actor APT28}, {e:Vulnerability CVE-2023-23397} and {f:Malware Glimmer}."
        )
    )
    analysis.nodes[-1] = replace(analysis.nodes[-1], accepted=True)
    names = [item["name"] for item in to_bundle(analysis)["objects"][1:-1]]
    assert names == ["APT28", "CVE-2023-23397", "Glimmer"]


def test_report_has_title_date_and_publisher():
    objects_by_type = group_by_type(to_bundle(build_sample_analysis().filter_by_score(0.5)))
    (report,) = objects_by_type["report"]
    assert (report["name"], report["published"]) == ("Heron returns", "2024-05-06T00:00:00.000Z")
    identities = {item["id"]: item["name"] for item in objects_by_type["identity"]}
    assert identities[report["created_by_ref"]] == "Example CERT"
    assert "unreviewed. Scores below 0.5 are omitted." in report["description"]


def test_reports_with_equal_title_and_date_remain_distinct():
    analysis = build_analysis(make_report("One."), make_report("Two."))
    analysis = replace(analysis, metadata=[ReportMetadata("Weekly", "2024-05-06")] * 2)
    assert len(group_by_type(to_bundle(analysis))["report"]) == 2


def test_opencti_relationship_types_and_tactics():
    bundle = to_bundle(build_sample_analysis())
    names = {item["id"]: item.get("name") for item in bundle["objects"]}
    objects_by_type = group_by_type(bundle)
    assert {
        (names[item["source_ref"]], item["relationship_type"], names[item["target_ref"]])
        for item in objects_by_type["relationship"]
    } >= {
        ("Outlook", "has", "CVE-2023-23397"),
        ("Poland", "located-at", "Europe"),
        ("Mimikatz", "uses", "LSASS Memory"),
    }
    (technique,) = objects_by_type["attack-pattern"]
    assert [phase["phase_name"] for phase in technique["kill_chain_phases"]] == [
        "credential-access"
    ]


def test_first_seen_is_set_only_for_private_names_and_last_seen_never():
    objects_by_type = build_stix_objects(
        "{a:Actor Heron} was seen in {b:Time March 2021} and {c:Time 2019}. => a active-in b,c",
        "{a:Actor FIN7} has hit {b:Location Springfield} since {c:Time 2004}."
        " => a targets b; a active-in c",
    )
    heron, fin7 = objects_by_type["intrusion-set"]
    assert (heron["first_seen"], heron.get("last_seen")) == ("2019-01-01T00:00:00.000Z", None)
    assert "first_seen" not in fin7
    assert {"FIN7 targets Springfield", "FIN7 active-in 2004"} < {
        item["content"].split("\n")[0] for item in objects_by_type["note"]
    }


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [
        ("Sept. 5, 2020", "2020-09-05"),
        ("5th February 2020", "2020-02-05"),
        ("February of 2020", "2020-02-01"),
        ("2021", "2021-01-01"),
        ("2021-12-31", "2021-12-31"),
        ("May 5", None),
        ("01/02/2024", None),
        ("February 30, 2020", None),
    ],
)
def test_parse_start_date(text, expected_date):
    start = parse_start_date(text)
    assert (start and str(start.date())) == expected_date


def upsert_like_opencti(stored, incoming):
    """Return `stored` after an import of `incoming`, by the rules of OpenCTI's upsert-utils.js.

    An empty property is always filled. Any other changes if the incoming confidence is at least
    the stored one, and a missing confidence counts as 100: lists grow, and scalars are replaced.
    """
    has_precedence = incoming.get("confidence", 100) >= stored.get("confidence", 100)
    merged = dict(stored)
    for key, value in incoming.items():
        if not stored.get(key):
            merged[key] = value
        elif has_precedence and isinstance(value, list):
            merged[key] = stored[key] + [item for item in value if item not in stored[key]]
        elif has_precedence:
            merged[key] = value
    return merged


def test_red_bundle_does_not_change_public_entities_in_opencti():
    analysis = replace(build_sample_analysis(), tlp="RED")
    marking, *objects = to_bundle(analysis, indicators=True)["objects"]
    public_names = {
        *("APT28", "Mimikatz", "LSASS Memory", "CVE-2023-23397", "Outlook", "Poland", "Europe"),
        *("Russia", "Banking", "Example CERT", "Threatweave"),
    }
    assert public_names <= {item.get("name") for item in objects}
    for incoming in objects:
        if incoming.get("name") not in public_names:
            assert incoming["object_marking_refs"] == [marking["id"]]
            continue
        identity_keys = ("type", "spec_version", "id", "identity_class", "country", "region")
        stored = {key: incoming[key] for key in (*identity_keys, "name") if key in incoming}
        if incoming["type"] != "software":  # an observable, which has no confidence or dates
            stored |= {
                "name": "The curated name",
                "confidence": 50,
                "created": "2017-05-31T00:00:00.000Z",
                "modified": "2023-01-01T00:00:00.000Z",
                "external_references": [{"source_name": "curated"}],
                "kill_chain_phases": [{"phase_name": "curated"}],
            }
        assert upsert_like_opencti(stored, incoming) == stored
        # The rules do detect what release 0.3.0 wrote.
        unsafe = incoming | {"confidence": 100, "object_marking_refs": [marking["id"]]}
        assert upsert_like_opencti(stored, unsafe) != stored
    unmarked_json = json.dumps([item for item in objects if "object_marking_refs" not in item])
    assert "Case 4411" not in unmarked_json and "Heron" not in unmarked_json
    assert "APT28 is also called Case 4411" in [item.get("content") for item in objects]


@pytest.mark.parametrize("format_name", ["stix", "misp", "csv"])
def test_output_size_is_linear_in_the_length_of_one_sentence(format_name):
    def render_sentence(tool_count):
        text = "Heron used " + ", ".join(f"Tool{index}x" for index in range(tool_count))
        tools = [Entity(*match.span(), "Tool") for match in re.finditer(r"Tool\w+", text)]
        relations = tuple(Relation(0, index + 1, "uses") for index in range(tool_count))
        report = Record(text=text, entities=(Entity(0, 5, "Actor"), *tools), relations=relations)
        return OUTPUT_FORMATS[format_name].render(build_analysis(report))

    small, large = render_sentence(200), render_sentence(800)
    assert len(large) < 4.4 * len(small)
    assert "Heron used Tool0x" in large and "Tool698x, Tool699x, Tool700x" in large


def test_iocs_lists_malicious_values_first_with_threat_and_port():
    content = OUTPUT_FORMATS["iocs"].render(build_sample_analysis())
    rows = list(csv.DictReader(io.StringIO(content.removeprefix("\ufeff"))))
    assert list(rows[0].values())[:5] == ["domain", "bad.example", "malicious", "Heron", "8443"]
    assert [row["role"] for row in rows] == ["malicious"] * 9 + ["benign", "reference"]
    assert {row["value"]: row["type"] for row in rows}[MD5] == "md5"


def test_format_names_match_the_registry():
    assert set(get_args(FormatName)) == {"json", *OUTPUT_FORMATS}


@pytest.mark.parametrize("format_name", OUTPUT_FORMATS)
def test_analysis_without_documents_is_rendered(format_name):
    assert OUTPUT_FORMATS[format_name].render(build_analysis())


def test_csv_escapes_spreadsheet_formulas():
    line = '=1+1;=2 {a:Actor @evil} "used",\r{b:Malware -x} by {c:Tool +é} => a uses b'
    content = render_csv(build_analysis(make_report(line, name="=name")))
    edge, isolated_node = csv.DictReader(io.StringIO(content.removeprefix("\ufeff")))
    assert (edge["head"], edge["tail"], edge["document"]) == ("'@evil", "'-x", "'=name")
    assert edge["evidence"] == "'=1+1;'=2 @evil \"used\", -x by +é"
    assert (isolated_node["head"], isolated_node["relation"]) == ("'+é", "")


@pytest.mark.slow
class TestExternalValidators:
    @pytest.fixture
    def validate_bundles(self, tmp_path):
        python = Path(sys.prefix, "oracles", "bin", "python")
        if not python.exists():
            pytest.skip("`make oracles` has not been run")

        def run_oracle(bundles, script="stix_oracle.py"):
            for name, bundle in bundles.items():
                (tmp_path / name).write_text(json.dumps(bundle))
            oracle = Path(__file__).parents[2] / script
            return json.loads(run_process(python, oracle, *bundles, cwd=tmp_path).stdout)

        return run_oracle

    def test_all_labels_and_markings_are_valid(self, validate_bundles):
        lines = Path(starter.__file__).with_name("advisories.txt").read_text().splitlines()
        analysis = build_analysis(
            make_report(*filter(None, lines[:200])), make_report(C2), tlp="AMBER+STRICT"
        )
        assert len({edge.type for edge in analysis.edges}) >= 12
        bundles = {
            tlp: to_bundle(replace(build_analysis(make_report(C2)), tlp=tlp))
            for tlp in ("CLEAR", "GREEN", "AMBER", "RED")
        }
        bundles["all"] = to_bundle(analysis, indicators=True)
        bundles["sample"] = to_bundle(replace(build_sample_analysis(), tlp="RED"), indicators=True)
        bundles["empty"] = to_bundle(build_analysis(make_report("")))
        invalid = to_bundle(build_analysis(make_report(C2)))
        del invalid["objects"][1]
        errors = validate_bundles(bundles | {"invalid": invalid})
        assert "refers to a missing" in str(errors.pop("invalid"))
        assert errors == {name: [] for name in bundles}

    def test_pymisp_loads_unpublished_event_with_references(self, validate_bundles):
        analysis = replace(build_sample_analysis(), tlp="AMBER+STRICT")
        event = json.loads(OUTPUT_FORMATS["misp"].render(analysis))
        loaded = validate_bundles({"event": event}, "misp_oracle.py")["event"]
        assert (loaded["info"], loaded["date"]) == ("Heron returns", "2024-05-06")
        assert (loaded["published"], loaded["distribution"]) == (False, 0)
        assert set(loaded["tags"]) == {
            "tlp:amber+strict",
            'misp-galaxy:mitre-intrusion-set="APT28 - G0007"',
            'misp-galaxy:mitre-tool="Mimikatz - S0002"',
            'misp-galaxy:mitre-attack-pattern="LSASS Memory - T1003.001"',
            'misp-galaxy:sector="Bank"',
        }
        references = {tuple(triple): comment for *triple, comment in loaded["references"]}
        assert len(references) == len(analysis.edges)
        assert "used Mimikatz against banks" in references["APT28", "uses", "Mimikatz"]
        assert ("Heron", "indicated-by", "bad.example|8443") in references
        assert len(loaded["armed"]) == 9 and "8.8.8.8" in set(loaded["unarmed"])
        assert "agency.example" not in json.dumps(event)

    def test_advisory_indicators_and_ids_are_valid(self, validate_bundles, mirror):
        fetch_galaxy()
        bundles = {}
        for file in [*mirror.glob("*/tram/**/AA20*"), *mirror.glob("apps-dfir/**/*.pdf")]:
            document = read_document(file.name, file.read_bytes())
            matches = find_pattern_matches(document.text)
            entities = [Entity(match.start, match.end, match.entity_type) for match in matches]
            record = Record(id=file.name, text=document.text, entities=tuple(entities))
            bundles[file.name] = to_bundle(
                build_analysis(record, tlp=document.tlp), indicators=True
            )
        assert len(bundles) == 4
        assert validate_bundles(bundles) == {name: [] for name in bundles}
