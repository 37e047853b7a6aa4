"""Tests of ablation tables and the HTML report, on real Ray and in Chromium."""

import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from tests.commands import build_set_flags, invoke_cli, list_stored_runs, run_cli, write_records
from tests.samples import CORPUS, RECORDS, TRAIN_REPEAT_COUNT
from threatweave.platform.tracking.runs import TrackedRun

MARKUP = "<img src=x>$\\frac$"


@pytest.mark.slow
def test_ablation_prints_tables_and_its_report_escapes_markup(encoder, tmp_path):
    def inject_markup(record):
        relations = [
            replace(relation, type=relation.type.replace("uses", MARKUP))
            for relation in record.relations
        ]
        return replace(record, relations=tuple(relations))

    (data := tmp_path / "samples").mkdir()
    write_records(data / "train.jsonl", list(map(inject_markup, RECORDS)) * TRAIN_REPEAT_COUNT)
    for split in ("dev", "test"):
        write_records(data / f"{split}.jsonl", [RECORDS[0], *map(inject_markup, RECORDS[1:])])
    (tmp_path / "custom.yaml").write_text(
        "family: bert-vote\nseeds: 2\nshow: [costs, errors, labels, confusion]\nvariants:\n"
        "  full: {}\n  <b>alone: {member: r-bert}\n  no: {rule: w-vote}\n"
    )
    options = "--data", data, "--split", "test", *build_set_flags(encoder, epochs=2)
    output = run_cli("sweep", tmp_path / "custom.yaml", *options).stdout
    assert "ablation custom, on samples test" in output
    assert re.search(r"\n<b>alone +2 +[\d.]+ +[\d.]+ +[\d.]+ ± [\d.]+ +\S+ to \S+ +[+-]\d", output)
    assert all(title in output for title in ("Costs", "Wrong relations", "(e1,e2)", "Confusion"))
    families = [run.data.params.get("family") for run in list_stored_runs()]
    assert (families.count("r-bert"), families.count("bert-vote")) == (2, 4)  # members are shared

    invoke_cli("report", "latest", "--out", tmp_path / "report.html")
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url[:5]))
        page.goto((tmp_path / "report.html").as_uri())
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 3 and all(widths)
        assert {MARKUP, "<b>alone", "no"} <= set(page.locator("td").all_inner_texts())
        assert [scheme for scheme in requests if scheme != "data:"] == ["file:"]


def test_report_supports_unfinished_runs_without_artifacts(tmp_path):
    sweep = TrackedRun(CORPUS, "sweep atgcn", "sweep")  # no command tag or artifacts
    with (
        sweep.open_child("trial 1", "trial") as trial,
        trial.open_child("atgcn seed 0", "seed") as seed,
    ):
        trial.log_metrics({"best": 40})
        seed.log_params({"family": "atgcn"})
        seed.log_metrics({"best": 61.25, "best_relation_f1": 61.25})
    invoke_cli("report", sweep.id, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "This run is running" in page and "<td>61.2</td>" in page


@pytest.mark.parametrize("in_ray_job", [False, True])
def test_default_report_path_is_outside_a_ray_job_directory(
    in_ray_job, tmp_path, home, monkeypatch
):
    relative_path = "runtime_resources/working_dir_files/_ray_pkg_0" if in_ray_job else "project"
    working_directory = tmp_path / relative_path
    working_directory.mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    run_id = TrackedRun(CORPUS, "train atgcn", "train").id
    expected_path = (home / "reports" if in_ray_job else working_directory) / f"{run_id}.html"
    assert invoke_cli("report", "latest").strip() == str(expected_path)
    assert "train atgcn" in expected_path.read_text()
