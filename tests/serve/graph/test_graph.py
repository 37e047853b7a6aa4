"""Tests for graph construction, entity linking and coreference."""

import pytest

from tests.reports import build_analysis, get_edge_triples, make_report
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Span
from threatweave.platform.datasets.builtin.galaxy import fetch_galaxy
from threatweave.serve import Extractor
from threatweave.serve.documents import Document, make_text_document
from threatweave.serve.graph.build import Claim, build_graph
from threatweave.serve.graph.entity_linking import EntityLinker, KnownEntity
from threatweave.serve.graph.types import Evidence

ALIAS_LINE = (
    "{a:Actor Mustang Panda} (aka {b:Actor TA416}) used {c:Malware PlugX}."
    " => a alias-of b; a uses c"
)


def test_mentions_merge_by_name_and_alias_across_reports():
    analysis = build_analysis(
        make_report(ALIAS_LINE, "{a:Actor MUSTANG\r\nPANDA} returned."),
        make_report(
            "{a:Actor TA-416} ran {b:Tool Plug\u200bX} and {c:Malware PlugX}. => a uses b",
            score=0.95,
        ),
    )
    assert [
        (node.name, node.type, node.aliases, len(node.mentions)) for node in analysis.nodes
    ] == [
        ("Mustang Panda", "Actor", ["TA416"], 4),
        ("PlugX", "Malware", [], 3),
    ]
    (edge,) = analysis.edges
    assert (edge.score, [evidence.document for evidence in edge.evidence]) == (0.95, [1, 0])


def test_minority_type_is_overridden_unless_linked():
    lines = (
        "{a:Actor Carbanak} and {b:Actor Carbanak} ran {c:Malware Carbanak}.",
        "{a:Tool TLP}:RED",
    )
    assert [node.type for node in build_analysis(make_report(*lines)).nodes] == ["Actor"]
    linker = EntityLinker([KnownEntity("mitre-attack", "S0030", "Malware", ["Carbanak"])])
    assert [node.type for node in build_analysis(make_report(*lines), linker=linker).nodes] == [
        "Actor",
        "Malware",
    ]


def test_name_that_is_predicted_as_two_threat_types_is_one_node():
    report = make_report("{a:Actor Mustang Panda} left.", "{a:Malware MUSTANG PANDA} returned.")
    assert [(node.name, node.type) for node in build_analysis(report).nodes] == [
        ("Mustang Panda", "Actor")
    ]


def test_low_score_alias_remains_an_edge():
    assert ("Mustang Panda", "alias-of", "TA416") in get_edge_triples(
        build_analysis(make_report(ALIAS_LINE, score=0.5))
    )


def test_entities_with_different_links_are_not_merged():
    linker = EntityLinker(
        [KnownEntity("mitre-attack", name, "Actor", [name]) for name in ("Mustang Panda", "TA416")]
    )
    assert len(build_analysis(make_report(ALIAS_LINE), linker=linker).nodes) == 3


def test_indicator_without_pattern_match_gets_no_node():
    line = "{a:Indicator payload.zip} version {b:Indicator 10.2.0.1} at {c:Indicator Bad[.]example}"
    assert [(node.name, node.kind) for node in build_analysis(make_report(line)).nodes] == [
        ("bad.example", "domain")
    ]


def test_live_url_gets_no_edges_if_report_defangs():
    live = "{a:Indicator https://example.org/blog} is on {b:Malware Ryuk}. => a indicates b"
    defanged = "{a:Indicator hxxp://bad.example/a} serves {b:Malware Ryuk}. => a indicates b"
    assert len(get_edge_triples(build_analysis(make_report(live)))) == 1
    assert get_edge_triples(build_analysis(make_report(live, defanged))) == [
        ("http://bad.example/a", "indicates", "Ryuk")
    ]


def test_inferred_claim_about_live_url_is_dropped():
    record = make_report(
        "{a:Indicator https://example.org/blog} is on {b:Malware Ryuk}.", "bad[.]example"
    )
    url, threat = record.entities
    evidence = Evidence(0, 0, 36, None, 0.9, True, Span(0, 24), Span(31, 35))
    _, edges = build_graph(
        [record], [Claim(url, threat, "indicates", evidence)], EntityLinker(), ()
    )
    assert edges == []


def test_linking_requires_matching_type_and_name(mirror):
    assert EntityLinker.load().find_link("Actor", "Fancy Bear") is None
    fetch_galaxy()
    linker = EntityLinker.load()
    expected = {
        ("Actor", "fancy bear"): "G0007",
        ("Actor", "APT 28"): "G0007",
        ("Actor", "Carbanak"): "G0008",
        ("Malware", "Carbanak"): "S0030",
        ("Malware", "Mimikatz"): "S0002",
        ("Technique", "T1059.001"): "T1059.001",
        ("Technique", "phishing"): "T1566",
        ("Sector", "health care"): "Health",
        ("Location", "U.S."): "US",
        ("Location", "Norwegian"): "NO",
        ("Location", "Uruguay"): "UY",
        ("Actor", "Forest Blizzard"): "G0007",
        ("Actor", "BlueDelta"): "G0007",
        ("Actor", "TA422"): "G0007",
        ("Actor", "APT38"): "G0082",  # MISP lists it under Lazarus Group
        ("Malware", "LummaC2"): "S1213",
        ("Malware", "Lumma Stealer"): "S1213",
        ("Technique", "Defense Evasion"): "TA0005",
        ("Technique", "Lateral Movement"): "TA0008",
        ("Technique", "T1562.001"): "T1685",
        ("Technique", "T1086"): "T1059.001",
        ("Actor", "APT2.8"): None,
        ("Actor", "APT280"): None,
        ("Product", "Net"): None,
    }
    assert {key: (link := linker.find_link(*key)) and link.id for key in expected} == expected
    assert linker.find_link("Technique", "T1562.001").name == "Disable or Modify Tools"
    assert linker.find_link("Sector", "IT").name == "IT"  # not the country with that code
    assert linker.find_link("Location", "Turkey").name == "Türkiye"
    assert linker.find_link("Actor", "Fancy Bear").matched == "Fancy Bear"


def test_ambiguous_name_is_not_linked():
    linker = EntityLinker(
        [
            KnownEntity("mitre-attack", group_id, "Actor", [group_id, "Winnti"])
            for group_id in ("G1", "G2")
        ]
    )
    assert (linker.find_link("Actor", "Winnti"), linker.find_link("Actor", "G2").id) == (None, "G2")


def test_alias_file_keys_may_repeat_and_differ_in_case(tmp_path):
    path = tmp_path / "aliases.yaml"
    path.write_text("Actor: {Moth: [TA1]}\nActor: {Moth: [TA2]}\nactor: {Gull: [TA3]}")
    linker = EntityLinker.load(path)
    links = [linker.find_link("Actor", name) for name in ("TA1", "TA2", "TA3")]
    assert [(link.name, link.type) for link in links] == [
        ("Moth", "Actor"),
        ("Moth", "Actor"),
        ("Gull", "Actor"),
    ]


def test_unknown_alias_type_is_rejected(tmp_path, extractor_directory):
    path = tmp_path / "aliases.yaml"
    path.write_text("Intrusion Set: {Moth: [TA1]}")
    with pytest.raises(UserError, match="the key 'Intrusion Set' is not an entity type"):
        Extractor.load(extractor_directory, aliases=path)


def test_user_aliases_extend_the_linker(home):
    home.mkdir(exist_ok=True)
    (home / "aliases.yaml").write_text(
        "Actor:\n  Case 7: [TA416, No]\nLocation: {Poland: [Polska]}"
    )
    linker = EntityLinker.load()
    assert (linker.find_link("Actor", "no").name, linker.find_link("Location", "Polska").id) == (
        "Case 7",
        "PL",
    )
    assert get_edge_triples(build_analysis(make_report(ALIAS_LINE))) == [
        ("Case 7", "uses", "PlugX")
    ]
    (home / "aliases.yaml").write_text("APT28: [Fancy Bear]")
    with pytest.raises(UserError, match=r"aliases.yaml: APT28.*Expected format"):
        EntityLinker.load()


@pytest.fixture(scope="module")
def extractor(extractor_directory):
    return Extractor.load(extractor_directory)


def test_anaphoric_subject_produces_inferred_edge(extractor):
    text = "FIN7 used Carbanak. Nothing more is known. The group deployed Kazuar."
    documents = [Document("a.pdf", text, page_starts=(0, 20))]
    analysis = extractor.analyse(documents, infer=True)
    (edge,) = (edge for edge in analysis.edges if edge.inferred)
    (evidence,) = edge.evidence
    assert (analysis.nodes[edge.head].name, analysis.nodes[edge.tail].name) == ("FIN7", "Kazuar")
    assert (text[evidence.head.start : evidence.head.end], evidence.page) == ("FIN7", 2)
    assert analysis.documents[0].relations[0].evidence.page == 1
    assert not any(edge.inferred for edge in extractor.analyse(documents, infer=False).edges)


def test_antecedent_must_be_nearby_and_in_the_same_report(extractor):
    first, last = "FIN7 used Carbanak. ", "The group deployed Kazuar."
    for texts in ([first + "Nothing more is known. " * 6 + last], [first, last]):
        analysis = extractor.analyse([make_text_document("", text) for text in texts], infer=True)
        assert ("FIN7", "uses", "Kazuar") not in get_edge_triples(analysis)


def test_merged_reports_use_the_strictest_marking(extractor):
    documents = [make_text_document("", f"TLP:{level}") for level in ("GREEN", "AMBER", "CLEAR")]
    assert extractor.analyse(documents).tlp == "AMBER"
