"""Interrupted and failing training runs, on a real Ray cluster."""

import re

import optuna
import pytest

from tests.commands import (
    THREATWEAVE,
    assert_runs_unique_and_finished,
    build_set_flags,
    interrupt_process,
    list_stored_runs,
    read_until,
    run_cli,
    run_process,
    start_cli,
)
from tests.tracing import assert_loopback_only, build_strace_command, requires_strace
from threatweave.models.metadata import read_metadata
from threatweave.serve.registry.client import get_mlflow_client

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", [("train", "hdim-jer"), ("sweep", "hdim-jer")])
def test_sigint_stops_all_processes_and_ends_runs(command, data, encoder):
    with start_cli(
        *command, "--data", data, "--seeds", 3, *build_set_flags(encoder, epochs=9999)
    ) as process:
        read_until(process, "epoch 2")
        assert "Traceback" not in interrupt_process(process)
    assert process.returncode
    assert {run.info.status for run in list_stored_runs()} == {"KILLED"}


def test_failed_trials_are_isolated_and_finished_sweep_is_extended(data, encoder, tmp_path):
    space = tmp_path / "space.yaml"
    space.write_text(
        "family: hdim-jer\n"
        "sampler: grid\n"
        "search:\n"
        "  head_rate: {choices: [1.0e+30, 1.0e-9, 5.0e-3, 1.0e-10]}\n"
        "  rank: {choices: [1000000000000, 8], when: {head_rate: [5.0e-3]}}\n"
    )
    set_flags = [flag for flag in build_set_flags(encoder, epochs=12) if "head_rate" not in flag]
    options = "--data", data, "--trials=3", "--seeds=1", "--cpus=2"  # one trial at a time
    result = run_cli("sweep", space, *options, *set_flags)
    assert "Best of 3 hdim-jer trials: head_rate=1e-09" in result.stdout
    assert "trial 1 (head_rate=1e+30) failed: The loss became nan" in result.stderr
    assert "rank=1000000000000) failed: It ran out of memory" in result.stderr
    assert "lost its worker" not in result.stderr

    name = re.search(r"Starting (\S+)", result.stderr)[1]
    result = run_cli("sweep", "--resume", name, "--trials=9")
    assert "Best of 5 hdim-jer trials: head_rate=0.005, rank=8" in result.stdout
    assert re.search(r"samples-hdim-jer/2 .* the new champion", result.stdout)
    assert re.search(r"samples-extractor/2 .* the new champion", result.stdout)
    runs = list_stored_runs()
    assert_runs_unique_and_finished([run for run in runs if "error" not in run.data.tags])
    (sweep,) = (run for run in runs if run.data.tags["kind"] == "sweep")
    study_path = get_mlflow_client().download_artifacts(sweep.info.run_id, "optuna.db", tmp_path)
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{study_path}").trials
    assert [(trial.state.name, trial.user_attrs["stopped_early"]) for trial in trials] == [
        ("FAIL", False),
        ("COMPLETE", False),
        ("FAIL", False),
        ("COMPLETE", False),
        ("COMPLETE", True),
    ]


@requires_strace
def test_warm_started_extractor_keeps_its_scores_and_uses_only_loopback(
    data, extractor_directory, tmp_path
):
    command = THREATWEAVE, "train", "extractor", "--data", data, "--out", tmp_path / "out"
    frozen = "--set=epochs=1", "--set=encoder_rate=1e-12", "--set=head_rate=1e-12"
    strace = build_strace_command(tmp_path / "trace")
    result = run_process(*strace, *command, "--from", extractor_directory, *frozen)
    assert_loopback_only(tmp_path / "trace")
    assert "entity 100.0, relation 100.0" in result.stdout
    assert read_metadata(tmp_path / "out").members == ("hdim-jer", "bert-vote")
    assert '"type": "uses"' in run_cli("extract", "-", input="FIN7 used Carbanak.").stdout
