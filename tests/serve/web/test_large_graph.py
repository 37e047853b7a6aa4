"""Layout and navigation of a large graph, in Chromium."""

import json
import random
from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.serve.web.page_actions import HIGHLIGHTED_TEXT_SCRIPT, MARKUP, wait_for_layout
from threatweave.serve.graph.graph_file import parse_graph
from threatweave.serve.web import render_saved_view

pytestmark = pytest.mark.slow


def build_large_analysis(edge_count=100, indicator_count=300):
    """Build a synthetic hub-and-leaf graph with one sentence per edge and every fifth inferred."""
    rng, text, nodes, edges = random.Random(0), "", {}, []

    def add_mention(name, entity_type):
        nonlocal text
        defaults = {"id": len(nodes), "aliases": [], "link": None, "score": 0.9, "mentions": []}
        node = nodes.setdefault(name, {"name": name, "type": entity_type, **defaults})
        text += f"😀 {name}"
        span = {"start": len(text) - len(name), "end": len(text)}
        node["mentions"].append({"document": 0, **span})
        return node["id"], span

    leaf_types = ("Tool", "Sector", "Location", "Malware", "constructor")
    for index in range(edge_count):
        start, hub_index = len(text), int(edge_count // 10 * rng.random() ** 2)
        leaf_index = rng.randrange(index) if index % 7 == 6 else index  # some leaves are shared
        leaf_type = leaf_types[leaf_index % len(leaf_types)]
        head, head_span = add_mention(f"Heron {hub_index}", "Actor")
        tail, tail_span = add_mention(f"{leaf_type} {leaf_index}", leaf_type)
        common = {"score": 1 - (index + 0.5) / edge_count, "inferred": index % 5 == 0}
        location = {"document": 0, "start": start, "end": len(text), "page": 1 + index // 10}
        evidence = {**location, **common, "head": head_span, "tail": tail_span}
        label = "uses" if leaf_index == index else f"label-{index}"
        edges.append({"head": head, "tail": tail, "type": label, **common, "evidence": [evidence]})
        text += "\n"
    for index in range(indicator_count):
        add_mention(f"host{index}.example", "Indicator")
        nodes[f"host{index}.example"] |= {"kind": "domain", "role": "malicious"}
    graph = {
        "model": "none",
        "documents": [{"text": text}],
        "nodes": list(nodes.values()),
        "edges": edges,
        "errors": [],
        "notes": [MARKUP],
        "tlp": None,
    }
    return parse_graph("graph", json.dumps(graph)).to_json()


@pytest.fixture
def large_analysis(page, tmp_path):
    """A large analysis whose saved view is open in `page`."""
    analysis, path = build_large_analysis(), tmp_path / "view.html"
    path.write_text(render_saved_view(analysis), "utf-8")
    page.goto(path.as_uri())
    wait_for_layout(page)
    return analysis


def test_large_graph_has_no_overlapping_nodes_and_filters_edges(page, large_analysis):
    boxes = page.eval_on_selector_all(
        ".node rect", "rects => rects.map(rect => rect.getBoundingClientRect())"
    )
    assert len(boxes) == len(large_analysis["nodes"]) - 300
    for first, second in combinations(boxes, 2):
        overlaps_x = first["left"] < second["right"] and second["left"] < first["right"]
        overlaps_y = first["top"] < second["bottom"] and second["top"] < first["bottom"]
        assert not (overlaps_x and overlaps_y)
    assert page.text_content("#tabs [value=Indicators]") == "Indicators 300"
    assert page.text_content("#messages") == MARKUP and page.is_hidden("#tlp")
    dash_arrays = page.eval_on_selector_all(
        ".line", "lines => lines.map(line => getComputedStyle(line).strokeDasharray)"
    )
    assert (len(dash_arrays), dash_arrays.count("none")) == (100, 80)
    page.locator("#score").fill("0.5")
    assert page.locator(".edge").count() == 50
    page.uncheck("#infer")
    assert page.locator(".edge").count() == page.locator("#list .item").count() == 40


def test_keyboard_selects_edge_and_scrolls_to_evidence(page, large_analysis):
    for _ in range(8):
        page.get_by_role("button", name="Zoom in").click()
    page.locator("#list .item").first.focus()
    for key in ("End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    (evidence,) = large_analysis["edges"][-2]["evidence"]
    sentence = large_analysis["documents"][0]["text"][evidence["start"] : evidence["end"]]
    assert page.evaluate(HIGHLIGHTED_TEXT_SCRIPT) == [sentence] == [page.text_content(".sentence")]
    assert "page 10" in page.text_content("#evidence")
    expect(page.locator("#text mark").nth(2 * 98)).to_be_in_viewport()
    expect(page.locator(".edge.selected text")).to_be_in_viewport()


def test_node_drags_and_viewport_zooms(page, large_analysis):
    node, other_node = page.locator(".node rect").first, page.locator(".node rect").last
    initial_box, other_initial_box = node.bounding_box(), other_node.bounding_box()
    x, y = initial_box["x"] + initial_box["width"] / 2, initial_box["y"] + initial_box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40, y - 30, steps=3)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(initial_box["x"] + 40, abs=1)
    assert other_node.bounding_box() == other_initial_box
    page.mouse.wheel(0, -300)
    page.get_by_role("button", name="Zoom in").click()
    assert node.bounding_box()["width"] > 2 * initial_box["width"]
