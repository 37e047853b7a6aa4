"""Tests of `threatweave extract` on directories and record files."""

import csv
import io
import json
import os
import resource
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.commands import THREATWEAVE, invoke_cli, run_cli, run_process
from tests.tracing import assert_loopback_only, build_strace_command, requires_strace
from threatweave.models.common.errors import UserError
from threatweave.platform.workflows.parquet_results import ParquetResults
from threatweave.serve import Extractor
from threatweave.serve.documents import read_document

# As sitecustomize.py, terminates any Ray worker that opens crash.txt, like a parser's segfault.
CRASH_HOOK = """
import os, sys

def exit_on_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crash.txt"):
        os._exit(1)

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
    sys.addaudithook(exit_on_open)
"""


@pytest.fixture
def reports(tmp_path):
    files = {
        "a/report.txt": "FIN7 used Carbanak.",
        "b/report.txt": "Turla deployed Kazuar.",
        "c.HTML": "<p>APT28 used <b>X-Agent</b>.</p>",
        "~$lock.docx": "",
        ".git/notes.txt": "hidden",
    }
    for name, text in files.items():
        (tmp_path / "reports" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "reports" / name).write_text(text)
    return tmp_path / "reports"


def test_directory_produces_one_csv_table_or_one_bundle_per_line(reports, extractor_directory):
    command = "extract", reports, "--model", extractor_directory, "--format"
    table = io.StringIO(invoke_cli(*command, "csv").removeprefix("\ufeff"))
    assert [row["head"] for row in csv.DictReader(table)] == ["FIN7", "Turla", "APT28"]
    assert len(invoke_cli(*command, "stix").splitlines()) == 3
    merged = invoke_cli(*command, "stix", "--merge")
    assert [item["type"] for item in json.loads(merged)["objects"]].count("report") == 3
    for output_format in ("stix", "csv", "graph", "html"):
        assert str(reports.parent.parent) not in invoke_cli(*command, output_format, "--merge")


def test_ignore_file_omits_names_and_iocs_has_one_header(reports, extractor_directory, tmp_path):
    ignore_path = tmp_path / "ignore.txt"
    ignore_path.write_text("turla\n")
    command = "extract", reports, "--model", extractor_directory, "--ignore", ignore_path
    table = io.StringIO(invoke_cli(*command, "--format=csv").removeprefix("\ufeff"))
    assert [row["head"] for row in csv.DictReader(table)] == ["FIN7", "Kazuar", "APT28"]
    assert invoke_cli(*command, "--format=iocs").count("type,value,role,threat") == 1


def test_reports_with_the_same_name_get_distinct_files(reports, extractor_directory, tmp_path):
    command = "extract", reports, "--model", extractor_directory, "--format", "html"
    with pytest.raises(UserError, match="--merge or --out"):
        invoke_cli(*command)
    invoke_cli(*command, "--out", tmp_path / "out")
    names = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert names == ["c.HTML.html", "report.txt.html", "report.txt~2.html"]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def get_marking_names(bundle_line):
    objects = json.loads(bundle_line)["objects"]
    return [item["name"] for item in objects if item["type"] == "marking-definition"]


def test_json_output_keeps_the_marking_when_extracted_again(extractor_directory, tmp_path):
    report = tmp_path / "report.html"
    report.write_text("<header>TLP:AMBER</header><p>APT28 used X-Agent.")
    records = tmp_path / "records.jsonl"
    records.write_text(invoke_cli("extract", report, "--model", extractor_directory))
    bundle = invoke_cli("extract", records, "--model", extractor_directory, "--format", "stix")
    assert get_marking_names(bundle) == ["TLP:AMBER"]

    extractor = Extractor.load(extractor_directory)
    assert (
        extractor.extract_documents([read_document(report.name, report.read_bytes())])[0].tlp
        == "AMBER"
    )
    marked, unmarked = extractor.extract(["TLP:RED\nAPT28 used X-Agent.", "APT28 used X-Agent."])
    assert (marked["tlp"], "tlp" in unmarked) == ("RED", False)


def test_records_get_the_strictest_marking_of_field_text_and_document(
    extractor_directory, tmp_path
):
    records = [
        {"text": "The appendix is TLP:RED.", "tlp": "GREEN"},
        {"text": "APT28 used X-Agent.", "document": "a"},
        {"text": "See the advisory (TLP:WHITE).", "document": "a", "tlp": "tlp:amber"},
        {"text": "FIN7 used Carbanak."},
    ]
    path = write_jsonl(tmp_path / "records.jsonl", records)
    lines = invoke_cli("extract", path, "--model", extractor_directory).splitlines()
    assert [json.loads(line).get("tlp") for line in lines] == ["RED", "AMBER", "AMBER", None]


@pytest.mark.parametrize(
    "ids", [["r", "r", "r~2"], ["r~2", "r", "R", "r"], ["é" * 200, "é" * 201, "a\0b"]]
)
def test_out_writes_one_file_per_record_when_ids_collide(ids, extractor_directory, tmp_path):
    path = write_jsonl(tmp_path / "records.jsonl", [{"id": id, "text": "APT28"} for id in ids])
    invoke_cli("extract", path, "--model", extractor_directory, "--out", tmp_path / "out")
    written_ids = [json.loads(file.read_text())["id"] for file in (tmp_path / "out").iterdir()]
    assert sorted(written_ids) == sorted(ids)


def test_out_leaves_no_truncated_file_when_a_write_fails(extractor_directory, tmp_path):
    records = [{"id": "small", "text": "APT28"}, {"id": "large", "text": "APT28" + " " * 200_000}]
    path = write_jsonl(tmp_path / "records.jsonl", records)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, original_limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*large\.json"):
            invoke_cli("extract", path, "--model", extractor_directory, "--out", tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["small.json"]


def test_out_inside_the_input_directory_is_not_read_as_input(reports, extractor_directory):
    command = "extract", reports, "--model", extractor_directory
    expected = invoke_cli(*command)
    invoke_cli(*command, "--format", "html", "--out", reports / "views")
    assert len(list((reports / "views").glob("*.html"))) == 3
    assert invoke_cli(*command) == expected


@pytest.mark.parametrize("option", ["--out", "--parquet"])
def test_output_in_a_ray_job_working_directory_is_rejected(option, reports, tmp_path, monkeypatch):
    working_directory = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_0"
    working_directory.mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    with pytest.raises(UserError, match="temporary working directory"):
        invoke_cli("extract", reports, option, "results")


def test_parquet_parts_without_checksums_are_migrated(tmp_path):
    rows = [{"file": "input.txt", "csv": "old"}, {"file": "other.txt", "csv": "kept"}]
    table = pa.Table.from_pylist(rows, metadata={"threatweave": "{}"})
    pq.write_table(table, tmp_path / "part-0.parquet")
    assert ParquetResults(tmp_path, "csv", {}).remove_stale_rows({"input.txt": "0"}) == {
        "other.txt"
    }
    assert pq.read_table(tmp_path).to_pylist() == [rows[1] | {"file_sha256": None}]


@pytest.mark.slow
@requires_strace
def test_batch_extraction_writes_parquet_and_resumes(reports, extractor_directory, tmp_path):
    for index in range(40):
        (reports / f"{index}.txt").write_text("APT28 used X-Agent." + " " * index)
    (reports / "late.pdf").write_text("broken")
    output_directory = tmp_path / "out"
    command = "extract", reports, "--model", extractor_directory, "--parquet", output_directory
    (reports / "crash.txt").write_text("APT28 used X-Agent.")
    (tmp_path / "sitecustomize.py").write_text(CRASH_HOOK)
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    stderr = run_cli(
        *command, expect_success=False, env=os.environ | {"PYTHONPATH": python_path}
    ).stderr
    assert "late.pdf" in stderr
    assert "crash.txt: the worker failed" in stderr
    assert "Traceback" not in stderr
    assert pq.read_table(output_directory).num_rows == 43
    (reports / "crash.txt").unlink()
    changed_part, deleted_part, *unchanged_parts = sorted(
        output_directory.glob("*.parquet"), key=os.path.getsize, reverse=True
    )
    changed_file = Path(pq.read_table(changed_part)["file"][0].as_py())
    changed_text = "TLP:RED\n\nTurla deployed Kazuar."
    changed_file.write_text(changed_text)
    deleted_row_count = pq.read_metadata(deleted_part).num_rows
    deleted_part.unlink()  # simulate an interrupted run
    (reports / "late.pdf").unlink()
    result = run_process(*build_strace_command(tmp_path / "trace"), THREATWEAVE, *command)
    assert_loopback_only(tmp_path / "trace")
    assert (
        f"{deleted_row_count + 1} files to extract, {42 - deleted_row_count} already extracted"
        in result.stderr
    )
    assert (result.stdout, all(part.exists() for part in unchanged_parts)) == ("", True)
    rows = pq.read_table(output_directory).to_pylist()
    assert len({row["file"] for row in rows}) == len(rows) == 43
    assert {row["relations"][0]["type"] for row in rows} == {"uses"}
    [changed_row] = [row for row in rows if row["file"] == str(changed_file)]
    assert ("Turla" in changed_row["text"], changed_row["tlp"]) == (True, "RED")
    assert "Pass a new directory" in run_cli(*command, "--no-vote", expect_success=False).stderr
