"""Tests of the commands that do not start Ray."""

import json
import subprocess
import sys

import pytest

from tests.commands import invoke_cli, run_cli, run_process, write_corpus, write_records
from tests.samples import RECORDS
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.models.metadata import read_metadata
from threatweave.serve import Extractor


def collect_imports(module):
    script = f"import sys, {module}; print(*sys.modules)"
    return set(run_process(sys.executable, "-c", script).stdout.split())


def test_modules_do_not_import_forbidden_dependencies():
    assert not {"torch", "ray", "mlflow", "pydantic"} & collect_imports(
        "threatweave.platform.cli.main"
    )
    assert not {"ray", "mlflow", "threatweave.platform"} & collect_imports(
        "threatweave.serve.extractor"
    )
    assert "torch" not in collect_imports("threatweave.platform.tuning.trial")


@pytest.mark.parametrize(("argument", "exit_code"), [("--help", 0), ("--unknown", 2)])
def test_only_a_successful_command_skips_interpreter_teardown(argument, exit_code):
    script = (
        "import os; from threatweave.platform.cli.main import main\n"
        "class Native:\n"
        "    def __del__(self, write=os.write): write(1, b'destroyed')\n"
        "native = Native(); main()"
    )
    result = subprocess.run([sys.executable, "-c", script, argument], capture_output=True)
    assert result.returncode == exit_code
    assert b"Usage:" in result.stdout + result.stderr
    assert result.stdout.endswith(b"destroyed") == bool(exit_code)


def test_extract_continues_after_an_unreadable_file(extractor_directory, tmp_path):
    text = "Nothing more is known.\r\nAPT28 used X-Agent."
    (tmp_path / "a.txt").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "b.txt").write_bytes(text.encode("utf-16"))
    files = "a.txt", "b.txt", "missing.txt", "-"
    result = run_cli(
        "extract",
        *files,
        "--model",
        extractor_directory,
        cwd=tmp_path,
        input="FIN7",
        expect_success=False,
    )
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["id"], first["text"], second["text"]) == ("a.txt", text, "FIN7")
    (api_record,) = Extractor.load(extractor_directory).extract([text])
    assert [entity["start"] for entity in first["entities"]] == [
        entity["start"] for entity in api_record["entities"]
    ]
    assert len(first["relations"]) == 1
    for message in ("b.txt, line 1: not UTF-8", "Cannot read missing.txt", "trained on samples"):
        assert message in result.stderr


def test_scoring_extracted_records_equals_evaluating(extractor_directory, tmp_path):
    gold = write_records(tmp_path / "gold.jsonl", [*RECORDS, Record(text=RECORDS[0].text)])
    (tmp_path / "predicted.jsonl").write_text(
        invoke_cli("extract", gold, "--model", extractor_directory)
    )
    scores = json.loads(invoke_cli("score", gold, tmp_path / "predicted.jsonl", "--json"))
    assert scores == json.loads(
        invoke_cli("evaluate", extractor_directory, "--data", gold, "--json")
    )
    assert scores["relation"]["precision"] == pytest.approx(100 * 10 / 11)


def test_score_rejects_misaligned_records(tmp_path):
    gold = write_records(tmp_path / "gold.jsonl", RECORDS)
    with pytest.raises(UserError, match="text of record 1 differs"):
        invoke_cli("score", gold, write_records(tmp_path / "predicted.jsonl", RECORDS[::-1]))


@pytest.mark.parametrize(("sample", "expected_f1"), [(1, 64.09), (2, 6.35), (3, 11.11), (5, 44.44)])
def test_semeval_score_equals_the_official_scorers(mirror, sample, expected_f1):
    (directory,) = mirror.glob("sahitya0000/*/*/corpus/SemEval2010_task8_scorer-v1.2")
    files = directory / f"answer_key{sample}.txt", directory / f"proposed_answer{sample}.txt"
    scores = json.loads(invoke_cli("score", *files, "--metric", "semeval", "--json"))
    assert round(scores["macro_f1"], 2) == expected_f1


def test_out_never_overwrites(tmp_path):
    (tmp_path / "existing.txt").touch()
    result = run_cli("train", "atgcn", "--data", "starter", "--out", tmp_path, expect_success=False)
    assert result.stderr == f"Error: {tmp_path} already exists. Specify a new or empty directory.\n"


def test_serving_on_a_non_loopback_host_requires_a_token():
    with pytest.raises(UserError, match="THREATWEAVE_API_TOKEN"):
        invoke_cli("serve", "--host", "0.0.0.0")


def test_export_with_data_calibrates_and_preserves_predictions(extractor_directory, tmp_path):
    data, output_directory = write_corpus(tmp_path / "samples"), tmp_path / "out"
    assert "Dev F1 100.0" in invoke_cli(
        "models", "export", extractor_directory, "--out", output_directory, "--data", data
    )
    assert (
        read_metadata(output_directory).calibration.relation
        and not read_metadata(extractor_directory).calibration.relation
    )
    output = invoke_cli("evaluate", output_directory, "--data", data, "--gold-entities", "--labels")
    assert "The gold entities were given" in output and "uses(e2,e1)" in output


def test_export_rejects_a_ray_job_working_directory(tmp_path):
    output_directory = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0/model"
    with pytest.raises(UserError, match="temporary working directory"):
        invoke_cli("models", "export", tmp_path, "--out", output_directory)
