"""Roles, ports, host artifacts and the ignore list, on model-written reports."""

from dataclasses import replace

import pytest

from tests.reports import build_analysis, get_edge_triples, make_report
from threatweave.models.data.records import Entity, Record
from threatweave.models.text.indicators import find_pattern_matches
from threatweave.serve import Extractor
from threatweave.serve.documents import Document, read_document
from threatweave.serve.graph.ignore_list import IgnoreList
from threatweave.serve.graph.indicators.nodes import add_host_artifacts

EMPTY_MD5 = "d41d8cd98f00b204e9800998ecf8427e"
MD5 = "0123456789abcdef" * 2
DROPPER_TEXT = (
    r"It drops %APPDATA%\quill\sync.exe, sets HKLM\Software\Quill\Start and creates the mutex "
    r"Global\quill42."
)


def add_artifacts(analysis):
    documents = [Document("report.txt", record.text) for record in analysis.documents]
    graph = (analysis.nodes, analysis.edges)
    nodes, edges = add_host_artifacts(graph, analysis.documents, documents)
    return replace(analysis, nodes=nodes, edges=edges)


def analyse_text(text, name="report.txt"):
    document = read_document(name, text.encode())
    entities = tuple(
        Entity(match.start, match.end, match.entity_type)
        for match in find_pattern_matches(document.text)
    )
    record = Record(text=document.text, entities=entities, blocks=document.blocks)
    return add_artifacts(build_analysis(record))


def get_roles(analysis):
    return {node.name: node.role for node in analysis.nodes}


# By test id: (text, the expected roles in text order)
ROLE_CASES = {
    "connectivity-test": (
        "It checks connectivity with the legitimate ifconfig[.]me and 1.1.1[.]1. "
        "Report incidents to desk@cert.example.",
        "benign benign reference",
    ),
    "plain-list": (
        "Indicators of compromise\n192.0.2.44\nedge.example.com\nhttp://dl.example.net/a.bin",
        "malicious malicious malicious",
    ),
    "shared-services-in-list": (
        "IOCs\n\ngithub[.]com\n\ngmail[.]com\n\n8.8.8[.]8\n\n10.0.0[.]5\n\n"
        "hxxps://api[.]ipify[.]org/a",
        "benign benign benign benign benign",
    ),
    "tenants-of-shared-services": (
        "It uses github[.]com/nobody/kit, qb41[.]duckdns[.]org, qb41[.]github[.]io, "
        "qb41@gmail[.]com.",
        "malicious malicious malicious malicious",
    ),
    "cloud-address": ("The C2 server is 52.95.110[.]1, a rented host.", "malicious"),
    "citation-beside-c2": (
        "The C2 is edge[.]example, as in https://vendor.example/blog/moth.",
        "malicious reference",
    ),
    "reference-section": (
        "The loader is new.\n\nReferences\n\nhttps://news.example/a\n\nresearch.example.org",
        "reference reference",
    ),
    "imitated-domain": (
        "The site harb0r[.]example imitates harbor[.]example. Staff use harbor[.]example daily.",
        "malicious benign",
    ),
    "benign-cue-ends-with-its-clause": (
        "It starts a legitimate viewer and connects to edge[.]example.",
        "malicious",
    ),
    "table-note": (
        "IOCs\n\nedge[.]example | C2\n\nshop[.]example | Legitimate site",
        "malicious benign",
    ),
    "mail-domain": ("Lures came from email addresses at the college[.]example domain.", "benign"),
    "hashes": (f"Hashes: {MD5}, {EMPTY_MD5}", "malicious benign"),
    "wide-range": ("Block 192.0.2.0/24 but not 52.0.0.0/8.", "malicious benign"),
    "system-files": (
        r"It runs cmd.exe, reads C:\Data\plan.docx and writes qb.dll to C:\Windows\Temp.",
        "benign benign malicious benign",
    ),
    "file-lists": (
        "The actors ran these:\n\n- vendor.dll\n\nDropped files:\n\n- qb.dll\n\n"
        "For a copy of the IOCs, see:\n\n- moth.json",
        "benign malicious benign",
    ),
    "autostart-key": (
        r"It adds HKCU\Software\Microsoft\Windows\CurrentVersion\Run\Qb "
        r"under HKCU\Software\Microsoft\Windows\CurrentVersion\Run.",
        "malicious benign",
    ),
}


@pytest.mark.parametrize(("text", "expected_roles"), ROLE_CASES.values(), ids=ROLE_CASES)
def test_roles(text, expected_roles):
    assert list(get_roles(analyse_text(text)).values()) == expected_roles.split()


def test_port_is_kept_on_the_node():
    (node,) = analyse_text("It calls edge[.]example and then edge[.]example:8443.").nodes
    assert (node.name, node.port, len(node.mentions)) == ("edge.example", 8443, 2)


def test_only_malicious_indicators_indicate_a_threat():
    line = (
        "{a:Malware Quillback} calls {b:Indicator edge[.]example} and {c:Indicator github[.]com}, "
        "see {d:Indicator https://vendor.example/a}. => b indicates a; c indicates a; d indicates a"
    )
    assert get_edge_triples(build_analysis(make_report(line))) == [
        ("edge.example", "indicates", "Quillback")
    ]


@pytest.mark.parametrize(
    ("text", "expected_nodes"),
    [
        (
            DROPPER_TEXT,
            [
                ("file_path", r"%APPDATA%\quill\sync.exe"),
                ("registry_key", r"HKEY_LOCAL_MACHINE\Software\Quill\Start"),
                ("mutex", r"Global\quill42"),
            ],
        ),
        (
            r'See C:\\Program Files (x86)\\Qb Tools\\a.dll, /tmp/.qb/run and "Pay Slip.pdf.lnk".',
            [
                ("file_path", r"C:\Program Files (x86)\Qb Tools\a.dll"),
                ("file_path", "/tmp/.qb/run"),
                ("file_name", "Pay Slip.pdf.lnk"),
            ],
        ),
        (
            "It has a mutex named “qbmain” and qb[.]exe.",
            [("mutex", "qbmain"), ("file_name", "qb.exe")],
        ),
        ("A mutex prevents reinfection on Node.js hosts and/or drive C:.", []),
        (
            "Get hxxp://edge[.]example/tmp/a.exe?f=b.exe",
            [("url", "http://edge.example/tmp/a.exe?f=b.exe")],
        ),
    ],
)
def test_host_artifacts(text, expected_nodes):
    assert [(node.kind, node.name) for node in analyse_text(text).nodes] == expected_nodes


def test_malicious_artifacts_indicate_the_threat_if_inference_is_on():
    record = make_report("{a:Malware Quillback} is a loader that runs cmd.exe.", DROPPER_TEXT)
    assert add_artifacts(build_analysis(record)).edges == []
    analysis = add_artifacts(build_analysis(replace(record, inferred_relations=())))
    assert [(label, tail) for _, label, tail in get_edge_triples(analysis)] == [
        ("indicates", "Quillback")
    ] * 3
    assert all(edge.inferred for edge in analysis.edges)
    assert {analysis.get_quote(edge.evidence[0]) for edge in analysis.edges} == {DROPPER_TEXT}
    assert len(analysis.documents[0].entities) == 1


def test_ignore_list_matches_subdomains_ranges_and_paths(home, tmp_path):
    home.mkdir()
    (home / "ignore.txt").write_text("\ufeff# ours\r\nCorp[.]example  # all hosts\r\n\r\n", "utf-8")
    (tmp_path / "more.txt").write_text("192.0.2.0/25\n")
    analysis = analyse_text(
        r"It hit vpn.corp[.]example, kim@corp[.]example, hxxp://192.0.2[.]9/a, 192.0.2[.]200, "
        r"notcorp[.]example and C:\Users\kim.lee\a.exe."
    )
    filtered = IgnoreList.load([f"@{tmp_path / 'more.txt'}", "Kim Lee"]).filter_analysis(analysis)
    assert list(get_roles(filtered)) == ["192.0.2.200", "notcorp.example"]
    assert len(filtered.documents[0].entities) == 2


def test_ignored_entity_loses_its_relations():
    record = make_report(
        "{a:Actor FIN7} hit {b:Organization Harbor Bank} with {c:Malware Qb}."
        " => a targets b; a uses c"
    )
    filtered = IgnoreList(["harbor bank"]).filter_record(record)
    assert get_edge_triples(build_analysis(filtered)) == [("FIN7", "uses", "Qb")]


def test_color_codes_do_not_hide_a_name(extractor_directory):
    text = "\x1b[1;32mAPT28\x1b[0m used X-Agent."
    (record,) = Extractor.load(extractor_directory).extract([text])
    assert [entity["text"] for entity in record["entities"]] == ["APT28", "X-Agent"]


def test_extractor_applies_the_argument_and_the_home_file(extractor_directory, home):
    documents = [Document("report.txt", "APT28 used X-Agent.")]
    analysis = Extractor.load(extractor_directory, ignore=["x-agent"]).analyse(documents)
    assert ([node.name for node in analysis.nodes], analysis.edges) == (["APT28"], [])
    (home / "ignore.txt").write_text("APT28\n")
    (record,) = Extractor.load(extractor_directory).extract([documents[0].text])
    assert [entity["text"] for entity in record["entities"]] == ["X-Agent"]
