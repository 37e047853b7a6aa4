"""The quickstart on real Ray, MLflow and Serve, with a tiny encoder."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import html

from tests.commands import build_set_flags, run_cli
from threatweave.serve import Extractor
from threatweave.serve.registry.client import get_mlflow_client, get_tracking_uri


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory, encoder):
    """Run the quickstart once, and return its root directory and standard output."""
    directory = tmp_path_factory.mktemp("quickstart")
    for name in ("work", "user"):
        (directory / name).mkdir()
    result = run_cli(
        "quickstart",
        *build_set_flags(encoder, epochs=3, train_share=0.2, batch_pieces=512),
        cwd=directory / "work",
        timeout=1200,  # the slow tests may share the cores
        env=os.environ
        | {"THREATWEAVE_HOME": str(directory / "home"), "HOME": str(directory / "user")},
    )
    return SimpleNamespace(directory=directory, stdout=result.stdout)


@pytest.fixture(autouse=True)
def home(quickstart, monkeypatch):
    monkeypatch.setenv("THREATWEAVE_HOME", str(quickstart.directory / "home"))


@pytest.fixture
def runs():
    client = get_mlflow_client()
    return client.search_runs([client.get_experiment_by_name("starter").experiment_id])


def test_output_ends_with_triples_and_next_command(quickstart):
    assert re.search(r"\n  [01]\.\d\d  .+ \(\w+\)  [a-z-]+  .+ \(\w+\)\n", quickstart.stdout)
    assert "\n  threatweave train extractor --data threat-reports\n" in quickstart.stdout
    assert quickstart.stdout.endswith("threatweave extract REPORT.pdf\n  threatweave serve\n")
    assert "hdim-jer on starter dev, F1 (2 seeds)" in quickstart.stdout
    assert "raylet" not in quickstart.stdout


def test_files_are_written_only_in_home_directory(quickstart):
    for name in ("work", "user", "home/scratch"):
        files = [file for file in (quickstart.directory / name).rglob("*") if file.is_file()]
        # Matplotlib keeps its list of installed fonts in the user's cache directory.
        assert [file for file in files if not file.match(".cache/matplotlib/fontlist-*")] == []


def test_runs_are_nested_and_finished(runs):
    kinds = {run.info.run_id: run.data.tags["kind"] for run in runs}
    parent_child_counts = Counter(
        (kinds.get(run.data.tags.get("mlflow.parentRunId")), run.data.tags["kind"]) for run in runs
    )
    assert parent_child_counts == {
        (None, "train"): 2,
        ("train", "seed"): 4,
        (None, "sweep"): 1,
        ("sweep", "trial"): 4,
        ("trial", "seed"): 2,
        ("sweep", "extractor"): 1,
    }
    assert {run.info.status for run in runs} == {"FINISHED"}


def test_seeds_use_best_trial_hyperparameters(runs):
    trial_runs = [run for run in runs if run.data.tags["kind"] == "trial"]
    seed_runs = [run for run in runs if run.info.run_name.startswith("hdim-jer seed")]
    (parent_id,) = {run.data.tags["mlflow.parentRunId"] for run in seed_runs}
    best_trial = get_mlflow_client().get_run(parent_id)
    assert (
        best_trial.data.metrics["best"] == max(run.data.metrics["best"] for run in trial_runs) > 0
    )
    assert {run.data.params["loss_lambda"] for run in seed_runs} == {
        best_trial.data.params["loss_lambda"]
    }
    loss_history = get_mlflow_client().get_metric_history(seed_runs[0].info.run_id, "loss")
    assert [point.step for point in loss_history] == [1, 2, 3]


def test_every_family_has_a_champion():
    rows = [line.split() for line in run_cli("models", "list").stdout.splitlines()]
    champions = {row[2] for row in rows if row[1] == "@champion"}
    assert champions == {"hdim-jer", "atgcn", "r-bert", "bert-gat", "bert-vote", "extractor"}


def test_exported_champion_reproduces_logged_scores(runs, tmp_path):
    run_cli("models", "export", "models:/starter-hdim-jer@champion", "--out", tmp_path / "exported")
    # Seeds can tie on dev, so identify the champion's run by its version tag.
    version = get_mlflow_client().get_model_version_by_alias("starter-hdim-jer", "champion")
    metrics = get_mlflow_client().get_run(version.tags["training_run_id"]).data.metrics
    seed_runs = [run for run in runs if run.info.run_name.startswith("hdim-jer seed")]
    assert metrics["best"] == max(run.data.metrics["best"] for run in seed_runs)
    evaluate = "evaluate", tmp_path / "exported", "--data", "starter", "--json"
    dev_scores = json.loads(run_cli(*evaluate, "--split", "dev").stdout)
    assert dev_scores["relation"]["f1"] == metrics["best"]
    test_scores = json.loads(run_cli(*evaluate).stdout)
    assert test_scores["relation"]["f1"] == metrics["test"]


def test_only_best_finalist_is_evaluated_on_test(runs):
    run_names = sorted(run.info.run_name for run in runs if "test" in run.data.metrics)
    assert run_names == ["hdim-jer seed 0", "hdim-jer seed 1"]


def test_registered_models_load_through_pyfunc(monkeypatch):
    import mlflow
    import pandas

    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri())
    texts = ["APT28 used X-Agent.", "Nothing more."]
    model = mlflow.pyfunc.load_model("models:/starter-extractor@champion")
    expected = Extractor.load().extract(texts)
    assert model.predict(texts) == model.predict(pandas.DataFrame({"text": texts})) == expected
    vote = mlflow.pyfunc.load_model("models:/starter-bert-vote@champion")
    (record,) = vote.predict("<e1>APT28</e1> used <e2>X-Agent</e2>.")
    assert (record["text"], len(record["entities"])) == (texts[0], 2)


def test_report_contains_every_section(tmp_path):
    path = Path(run_cli("report", "latest", cwd=tmp_path).stdout.strip())
    assert (path.parent, path.name[:11]) == (tmp_path, "quickstart-")
    page = html.fromstring(path.read_bytes())
    titles = [title.partition(" (")[0] for title in page.xpath("//h3/text()")]
    assert set(titles) >= {
        *("Families", "Leaderboard", "Seeds", "Slices", "Entities", "Relations", "Confusion"),
        *("Trials' learning curves", "Seeds' learning curves", "Example errors"),
    }
    assert page.xpath("count(//td[.='winner'])") == 1
    assert {source[:5] for source in page.xpath("//@src | //@href")} == {"data:"}
