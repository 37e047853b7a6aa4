"""Inspecting and correcting a graph, in Chromium."""

import pytest

from tests.reports import build_analysis, make_report
from tests.sample_graph import build_sample_analysis
from tests.serve.web.page_actions import (
    HIGHLIGHTED_TEXT_SCRIPT,
    SENTENCE,
    click_row,
    download_output,
    download_stix_triples,
    open_graph,
    submit_report,
    wait_for_action,
)
from threatweave.models.data.records import Entity, Record, Relation, Span

pytestmark = pytest.mark.slow


def test_rejected_edge_and_merged_nodes_are_exactly_what_changes_in_stix(page, url, tmp_path):
    submit_report(page, url, f"{SENTENCE} Turla deployed Kazuar. PlugX was used by APT28.")
    triples, _ = download_stix_triples(page, tmp_path)
    expected_triples = {("APT28", "uses", "X-Agent"), ("APT28", "uses", "PlugX")}
    assert triples == {*expected_triples, ("Turla", "uses", "Kazuar")}
    click_row(page, "Relations", "APT28 uses PlugX")
    page.get_by_role("button", name="Reject", exact=True).click()
    wait_for_action(page, "Rejected APT28 uses PlugX")
    click_row(page, "Entities", "Turla")
    page.get_by_label("Merge into").select_option(label="APT28 (Actor)")
    wait_for_action(page, "Merged Turla into APT28")
    page.reload()
    wait_for_action(page, "Merged Turla into APT28")
    triples, objects = download_stix_triples(page, tmp_path)
    assert triples == {("APT28", "uses", "X-Agent"), ("APT28", "uses", "Kazuar")}
    actors = [item for item in objects if item["type"] == "intrusion-set"]
    assert [(actor["name"], actor["aliases"]) for actor in actors] == [("APT28", ["Turla"])]
    assert "then reviewed (2 actions)" in objects[-1]["description"]

    review_path = download_output(page, "Save review", tmp_path)
    assert review_path.name == "report.reviewed.graph.json"
    submit_report(page, f"{url}?new")
    page.set_input_files("#files", review_path)
    wait_for_action(page, "Merged Turla into APT28")
    assert download_stix_triples(page, tmp_path)[0] == triples


def test_added_and_retyped_items_are_exported_and_can_be_undone(page, url, tmp_path):
    open_graph(page, url, build_analysis(make_report("😀 {a:Actor Heron} ran Glimmer today.")))
    page.evaluate(
        """() => {
            const node = document.querySelector("#text p").lastChild;
            getSelection().setBaseAndExtent(node, " ran".length, node, " ran Glimmer".length);
        }"""
    )
    page.get_by_label("Add as").select_option("Actor")
    wait_for_action(page, "Added Actor Glimmer")
    page.get_by_label("Retype").select_option("Malware")
    wait_for_action(page, "Retyped Glimmer as Malware")
    click_row(page, "Entities", "Heron")
    page.get_by_label("Add relation").select_option("uses")
    page.get_by_label("uses what").select_option(label="Glimmer (Malware)")
    wait_for_action(page, "Added Heron uses Glimmer")
    assert page.locator("#evidence b").all_text_contents() == ["Heron", "Glimmer"]
    assert download_stix_triples(page, tmp_path)[0] == {("Heron", "uses", "Glimmer")}
    page.get_by_role("button", name="Undo").click()
    assert download_stix_triples(page, tmp_path)[0] == set()


def test_search_facts_tactics_and_indicator_list(page, url):
    page.context.grant_permissions(["clipboard-read"])
    analysis = build_sample_analysis()
    open_graph(page, url, analysis)
    click_row(page, "Techniques", "LSASS Memory")
    assert page.text_content("#list h3") == "credential access"
    click_row(page, "Indicators", "bad.example")
    page.get_by_role("button", name="Copy 9").click()
    malicious_values = [node.name for node in analysis.nodes if node.role == "malicious"]
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == malicious_values
    page.fill("#search", "case 44")
    assert page.locator(".node.match text").all_text_contents() == ["APT28"]
    assert page.evaluate("[...CSS.highlights.get('search')].map(String)") == ["Case 44"]
    click_row(page, "Entities", "APT28")
    assert page.locator("#list .item").count() == 1
    assert "targets →BankingPoland" in page.locator(".facts tr").all_text_contents()


def test_inferred_edge_shows_antecedent_and_checkbox_only_filters(page, url, tmp_path):
    text = "Turla is old. APT28 hit Poland. The group shares servers with Turla."
    spans = [(0, 5), (14, 19), (62, 67)]
    relation = Relation(1, 2, "related-to", 0.8, Span(32, len(text)))
    entities = tuple(Entity(start, end, "Actor") for start, end in spans)
    record = Record(text=text, entities=entities, inferred_relations=(relation,))
    open_graph(page, url, build_analysis(record))
    assert download_stix_triples(page, tmp_path)[0] == set()
    page.route("**/extract*", lambda route: pytest.fail("the page extracted again"))
    page.check("#infer")
    click_row(page, "Relations", "related-to")
    assert page.locator(".sentence b").all_text_contents() == ["Turla"]
    assert page.text_content(".antecedent b") == "APT28"
    assert page.evaluate(HIGHLIGHTED_TEXT_SCRIPT) == [text[32:], "APT28"]
    assert download_stix_triples(page, tmp_path)[0] == {("Turla", "related-to", "APT28")}
