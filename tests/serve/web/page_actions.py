"""The sample report and the user actions of the browser tests."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.commands import serve_app
from threatweave.serve.http.app import create_app

MARKUP = "<script>document.title='ran'</script> </script><!-- <img src=x> $body &amp;"
SENTENCE = "APT28 used X-Agent."
REPORT = f"TLP:AMBER\n\n😀👩‍💻 {MARKUP}\n\n{SENTENCE}\n\nTurla deployed Kazuar."
HIGHLIGHTED_TEXT_SCRIPT = "[...CSS.highlights.get('evidence')].map(String)"


@contextmanager
def serve_extractor(extractor, token=None):
    with serve_app(create_app(extractor, token)) as url:
        yield f"{url}/"


def submit_report(page, url, text=REPORT):
    page.goto(url)
    page.fill("#report", text)
    page.get_by_role("button", name="Extract").click()
    wait_for_layout(page)


def wait_for_layout(page):
    expect(page.locator("#graph")).to_have_attribute("aria-busy", "false")


def open_graph(page, url, analysis):
    page.goto(url)
    buffer = json.dumps(analysis.to_json()).encode()
    page.set_input_files("#files", {"name": "a.json", "mimeType": "", "buffer": buffer})
    wait_for_layout(page)


def click_row(page, tab, name):
    page.locator(f"#tabs [value={tab}]").click()
    page.locator("#list").get_by_role("button", name=name).first.click()


def wait_for_action(page, description):
    expect(page.locator("#review-summary")).to_contain_text(f"Last: {description}")
    wait_for_layout(page)


def download_stix_triples(page, directory):
    objects = json.loads(download_output(page, "STIX", directory).read_text())["objects"]
    names = {item["id"]: item.get("name") for item in objects}
    triples = {
        (names[item["source_ref"]], item["relationship_type"], names[item["target_ref"]])
        for item in objects
        if item["type"] == "relationship"
    }
    return triples, objects


def download_output(page, name, directory):
    with page.expect_download() as download_info:
        page.get_by_role("button", name=name, exact=True).click()
    path = directory / download_info.value.suggested_filename
    download_info.value.save_as(path)
    return path


def click_center(page, locator):
    box = locator.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def assert_report_is_displayed(page):
    wait_for_layout(page)
    assert page.text_content("#text p") == REPORT
    assert page.title().startswith("Threatweave") and page.locator("img").count() == 0
    assert page.text_content("#tlp") == "TLP:AMBER"
    assert {"APT28", "X-Agent", "Kazuar"} <= set(page.locator("#text mark").all_text_contents())
    page.locator("#text mark", has_text="Kazuar").click()
    assert "Malware" in page.text_content("#evidence") and page.evaluate(
        HIGHLIGHTED_TEXT_SCRIPT
    ) == ["Kazuar"]
    click_center(page, page.locator("#graph .edge text", has_text="uses").first)
    expect(page.locator("#evidence h3")).to_contain_text(" uses ")
    click_row(page, "Relations", "APT28 uses X-Agent")
    assert page.locator("#evidence b").all_text_contents() == ["APT28", "X-Agent"]
    assert page.evaluate(HIGHLIGHTED_TEXT_SCRIPT) == [SENTENCE]
