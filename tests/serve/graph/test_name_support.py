"""Tests of the rule that gives no node to a weakly predicted threat name."""

from dataclasses import replace

import pytest

from tests.reports import build_analysis, make_report
from threatweave.serve.graph.entity_linking import EntityLinker, KnownEntity

MENTION = "{a:Malware Zulu} ran."


def list_node_names(lines, score, linker=None):
    record = make_report(*lines)
    entities = tuple(replace(entity, score=score) for entity in record.entities)
    analysis = build_analysis(replace(record, entities=entities), linker=linker or EntityLinker())
    return [node.name for node in analysis.nodes]


@pytest.mark.parametrize(
    ("other_lines", "score", "has_node"),
    [
        ([], 0.9, True),
        ([], 0.3, False),
        (["{a:Actor APT1} used {b:Malware Zulu}. => a uses b"], 0.3, True),
        (["Zulu scans pages.", "Try Zulu."], 0.9, False),
        (["Zulu scans pages.", "Try Zulu."], None, True),  # given, not predicted
        (["Zulus, AmaZulu, Zulu2 and zulu."], 0.9, True),
        (["{a:Product Zulu Analyzer} and {b:Actor Team Zulu} ran."], 0.9, True),
        ([MENTION, MENTION, MENTION, "Try Zulu."], 0.9, True),
    ],
)
def test_threat_node_needs_support_across_its_occurrences(other_lines, score, has_node):
    assert ("Zulu" in list_node_names([MENTION, *other_lines], score)) == has_node


def test_known_threats_and_other_types_need_no_support():
    linker = EntityLinker([KnownEntity("user", "1", "Malware", ["Zulu"])])
    lines = [MENTION, "{a:Sector Energy} and {b:Tool Yankee} ran."]
    assert list_node_names(lines, 0.3, linker) == ["Zulu", "Energy"]
