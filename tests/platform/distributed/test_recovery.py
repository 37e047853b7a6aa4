"""Fault recovery and DDP, compared with single-process reference training."""

import re

import pytest

from tests.commands import (
    THREATWEAVE,
    assert_processes_exit,
    assert_runs_unique_and_finished,
    build_set_flags,
    get_process_tree,
    is_worker,
    kill_processes,
    list_stored_runs,
    read_until,
    run_cli,
    run_process,
    start_cli,
)
from tests.samples import train_model
from tests.tracing import assert_loopback_only, build_strace_command, requires_strace
from threatweave.platform.tracking.runs import read_metric_history
from threatweave.serve.registry.client import get_mlflow_client

pytestmark = pytest.mark.slow


def get_seed_run():
    (seed_run,) = (run for run in list_stored_runs() if run.data.tags["kind"] == "seed")
    return seed_run


def test_resuming_after_killed_worker_and_driver_reproduces_losses(data, encoder, home):
    stochastic_settings = {"epochs": 24, "dropout": 0.3, "swap_names": 0.9, "head_rate": 3e-4}
    command = (
        "train",
        "atgcn",
        "--data",
        data,
        "--cpus",
        1,
        *build_set_flags(encoder, **stochastic_settings),
    )
    with start_cli(*command) as process:
        name = re.search(r"Starting (\S+)", read_until(process, "epoch 3:"))[1]
        next(filter(is_worker, get_process_tree(process))).kill()
        read_until(process, "resumes after epoch")
        read_until(process, "epoch 12:")
        process_tree = get_process_tree(process)
        workers = list(filter(is_worker, process_tree))
        process.kill()
        assert_processes_exit(workers)
        kill_processes(process_tree)  # Ray's agents take a minute to exit by themselves
    assert {run.info.status for run in list_stored_runs()} == {"RUNNING"}
    assert list(home.glob("scratch/*/*/checkpoint_*/state.pt"))

    assert "resumes after epoch" in run_cli("train", "--resume", name).stderr
    assert_runs_unique_and_finished(list_stored_runs())
    epochs, seed_run = train_model("atgcn", encoder, **stochastic_settings)[1], get_seed_run()
    assert read_metric_history(seed_run.info.run_id, "loss") == {
        epoch.epoch: epoch.loss for epoch in epochs
    }
    assert read_metric_history(seed_run.info.run_id, "dev_f1") == {
        epoch.epoch: epoch.selection_metric for epoch in epochs
    }
    assert not list(home.glob("scratch/*"))


@requires_strace
def test_ddp_matches_single_worker_and_uses_only_loopback(data, encoder, tmp_path):
    # Small batches, so that some split unevenly and some leave a worker without examples.
    overrides = {"epochs": 3, "batch_pieces": 40, "encoder_rate": 5e-4, "head_rate": 1e-3}
    command = (
        "train",
        "hdim-jer",
        "--data",
        data,
        "--workers",
        2,
        *build_set_flags(encoder, **overrides),
    )
    run_process(*build_strace_command(tmp_path / "trace"), THREATWEAVE, *command)
    assert_loopback_only(tmp_path / "trace")
    epochs, seed_run = train_model("hdim-jer", encoder, **overrides)[1], get_seed_run()
    assert seed_run.data.tags["share"].startswith("2 × ")
    losses = list(read_metric_history(seed_run.info.run_id, "loss").values())
    assert losses == pytest.approx([epoch.loss for epoch in epochs], rel=0.02)
    assert seed_run.data.metrics["best"] == pytest.approx(
        max(epoch.selection_metric for epoch in epochs), abs=6
    )


def test_sweep_resumes_after_its_finalist_fails_and_registers_nothing(data, encoder, tmp_path):
    space_path = tmp_path / "space.yaml"
    space_path.write_text(
        "family: hdim-jer\n"
        "search: {rank: {choices: [8]}}\n"
        "settings: {head_rate: 1.0e+30}\n"  # the finalist diverges; the trial does not
        "trial_settings: {head_rate: 5.0e-3}\n"
    )
    overrides = [flag for flag in build_set_flags(encoder, epochs=99) if "head_rate" not in flag]
    arguments = space_path, "--data", data, "--minutes=0.01", "--seeds=1", *overrides
    log = run_cli("sweep", *arguments, expect_success=False).stderr
    name = re.search(r"Starting (\S+)", log)[1]
    assert "by epoch 1\n" in log  # --minutes stops the trial
    assert "Error: Training hdim-jer failed: The loss became nan in epoch 1" in log
    assert "lost its worker" not in log and "Traceback" not in log
    assert f"threatweave sweep --resume {name}" in log
    statuses = sorted((run.data.tags["kind"], run.info.status) for run in list_stored_runs())
    assert statuses == [("seed", "FAILED"), ("sweep", "FAILED"), ("trial", "FINISHED")]
    assert not get_mlflow_client().search_registered_models()

    log = run_cli("sweep", "--resume", name, "--cpus=999", expect_success=False).stderr
    assert "Cannot schedule" in log and "Traceback" not in log
    assert f"threatweave sweep --resume {name}" in log
