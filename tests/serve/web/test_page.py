"""Submitting reports and downloading results, in Chromium."""

import csv
import json

import pytest
from playwright.sync_api import expect

from tests.reports import build_analysis, make_report
from tests.sample_graph import build_sample_analysis
from tests.serve.web.page_actions import (
    HIGHLIGHTED_TEXT_SCRIPT,
    SENTENCE,
    assert_report_is_displayed,
    click_center,
    download_output,
    open_graph,
    serve_extractor,
    submit_report,
)
from threatweave.serve import Extractor
from threatweave.serve.http.schemas import LIMITS

pytestmark = pytest.mark.slow


def test_pasted_report_is_displayed_explained_and_saved(page, url, tmp_path):
    submit_report(page, url)
    assert "trained on samples" in page.text_content("#model")
    assert_report_is_displayed(page)
    expect(page.locator("#evidence .sentence [data-shade]")).to_have_text(["used", "."])
    page.goto(download_output(page, "HTML", tmp_path).as_uri())
    assert_report_is_displayed(page)
    assert page.locator("form, [data-shade]").count() == 0


def test_downloads_apply_min_score(page, url, tmp_path):
    def count_downloaded_relations():
        stix = json.loads(download_output(page, "STIX", tmp_path).read_text())["objects"]
        (record,) = json.loads(download_output(page, "JSON", tmp_path).read_text())["documents"]
        rows = csv.reader(download_output(page, "CSV", tmp_path).read_text("utf-8").splitlines())
        return [
            sum(item["type"] == "relationship" for item in stix),
            len(record["relations"]),
            sum("uses" in row for row in rows),
        ]

    submit_report(page, url, f"{SENTENCE} Turla deployed Kazuar.")
    assert count_downloaded_relations() == [2, 2, 2]
    page.locator("#score").fill("1")
    assert page.text_content("#tabs button") == "Relations 0"
    assert count_downloaded_relations() == [0, 0, 0]
    assert download_output(page, "CSV", tmp_path).name == "report.min-score-1.stated-only.csv"


def test_dropped_files_form_one_graph_and_corrupt_file_is_reported(page, url):
    page.goto(url)
    files = {"a.txt": SENTENCE, "<b>.md": "Turla deployed Kazuar.", "corrupt.pdf": "%PDF-1.7 no"}
    data_transfer = page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const name in files) transfer.items.add(new File([files[name]], name));
            return transfer;
        }""",
        files,
    )
    page.dispatch_event("body", "drop", {"dataTransfer": data_transfer})
    expect(page.locator("#text h3")).to_have_text(["a.txt", "<b>.md"])
    expect(page.locator("#messages .error")).to_contain_text("corrupt.pdf")
    page.get_by_role("button", name="Turla uses Kazuar").click()
    assert page.evaluate(HIGHLIGHTED_TEXT_SCRIPT) == ["Turla deployed Kazuar."]
    page.set_input_files("#files", {"name": "bad.pdf", "mimeType": "", "buffer": b"%PDF-1.7 no"})
    expect(page.locator("body")).to_contain_text("bad.pdf")


def test_oversized_file_is_rejected_and_download_survives_file_deletion(page, url, tmp_path):
    path = tmp_path / "report.txt"
    with path.open("wb") as file:
        file.truncate(LIMITS["upload_bytes"] + 1)
    page.goto(url)
    page.set_input_files("#files", path)
    expect(page.locator("#error")).to_contain_text(f"{LIMITS['upload_bytes']:,} bytes")
    path.write_text(SENTENCE)
    page.set_input_files("#files", path)
    expect(page.locator("#list .item")).to_have_count(1)
    path.unlink()
    assert SENTENCE in download_output(page, "JSON", tmp_path).read_text()


def test_subject_is_sent_with_one_extraction_only(page, url):
    info = page.request.get(f"{url}info").json() | {"infer_by_default": True}
    page.route("**/info", lambda route: route.fulfill(json=info))
    page.route("**/extract*", lambda route: route.fulfill(json=build_sample_analysis().to_json()))
    page.goto(url)
    page.fill("#subject", "Heron & Co")
    page.fill("#report", SENTENCE)
    with page.expect_request("**/extract*") as request_info:
        page.get_by_role("button", name="Extract").click()
    assert request_info.value.url.endswith("&subject=Heron+%26+Co")
    expect(page.locator("#subject")).to_have_value("")


def test_toggling_inferred_edges_keeps_a_pending_upload(page, url):
    submit_report(page, url)
    pending_routes = []
    page.route("**/extract*", lambda route: pending_routes.append(route))
    with page.expect_request("**/extract*"):
        upload = {"name": "new.txt", "mimeType": "", "buffer": SENTENCE.encode()}
        page.set_input_files("#files", upload)
    page.check("#infer")
    page.uncheck("#infer")
    (route,) = pending_routes
    route.continue_()
    expect(page.locator("#text h3")).to_have_text("new.txt")


def test_triangle_hides_no_edge_and_download_keeps_zoom(page, url, tmp_path):
    line = "{a:Actor APT28} used {b:Malware Zebrocy} against {c:Location Poland}."
    open_graph(
        page, url, build_analysis(make_report(f"{line} => a uses b; a targets c; b targets c"))
    )
    for index in range(3):
        click_center(page, page.locator(".edge text").nth(index))
        expect(page.locator(".edge").nth(index)).to_contain_class("selected")
    page.get_by_role("button", name="Zoom in").click()
    transform = page.get_attribute("#viewport", "transform")
    download_output(page, "MISP", tmp_path)
    assert page.get_attribute("#viewport", "transform") == transform


def test_page_prompts_for_token_and_reports_missing_bert_vote(page, extractor_directory):
    with serve_extractor(Extractor.load(extractor_directory, vote=False), "secret") as url:
        page.goto(url)
        for token in ("wrong", "secret"):
            expect(page.locator("#token")).to_be_visible()
            page.fill("#token", token)
            with page.expect_response("**/info"):
                page.press("#token", "Enter")
        page.fill("#report", SENTENCE)
        page.press("#report", "Control+Enter")
        page.get_by_role("button", name="APT28 uses X-Agent").click()
        expect(page.locator(".explanation")).to_contain_text("has no Bert-Vote")
        assert "secret" not in page.url


def test_swagger_ui_lists_every_route_and_runs_the_examples(page, url):
    page.goto(f"{url}docs")
    paths = page.request.get(f"{url}openapi.json").json()["paths"]
    expect(page.locator(".opblock-summary-path")).to_have_text(list(paths))
    for path in ("extract", "classify", "review", "export"):
        operation = page.locator(f".opblock:has([data-path='/{path}'])")
        operation.locator(".opblock-summary-control").click()
        with page.expect_response(f"**/{path}*") as response_info:
            operation.get_by_role("button", name="Execute").click()
        assert response_info.value.status == 200
        expect(operation.locator(".live-responses-table")).to_contain_text("200")
