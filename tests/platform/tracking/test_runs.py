"""What a run logs, paged searches, and outages of a real MLflow server."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy

import pytest
from sqlalchemy import Engine, event

from tests.commands import BIN, get_process_tree, kill_processes, read_until
from tests.samples import CORPUS
from threatweave.models.common.errors import UserError
from threatweave.models.evaluation.metrics import score_records
from threatweave.models.evaluation.prediction_file import parse_predictions
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.tracking import runs
from threatweave.platform.tracking.runs import TrackedRun, find_runs, read_metric_history
from threatweave.platform.training.post_training import calibrate_and_evaluate
from threatweave.platform.training.results import StepMetrics
from threatweave.serve.registry import client
from threatweave.serve.registry.connection import RetryingClient, tolerate_outages


def test_runs_log_names_datasets_steps_and_predictions(trained, monkeypatch):
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.1")
    dev_records = CORPUS.get_split("dev")
    result = calibrate_and_evaluate(copy(trained("hdim-jer")), dev_records)
    with TrackedRun(CORPUS, "sweep a", "sweep", "sweep-1") as root:
        seed = root.open_child("seed 0", "seed")
        for step in (2, 5, 2, 5, 7):  # a resumed run repeats steps
            seed.log_step(StepMetrics(step, 7, {"edge": step, "label": 1}, {"head": 0.1}))
        seed.log_result(result)
        deadline = time.monotonic() + 30
        while not read_metric_history(root.id, "system/cpu_utilization_percentage"):
            assert time.monotonic() < deadline
    second_root = TrackedRun(CORPUS, "sweep b", "sweep", "sweep-1")
    assert TrackedRun(CORPUS, "sweep b", "sweep", "sweep-1").id == second_root.id
    stored = find_runs({runs.COMMAND_TAG: "sweep-1"})
    assert [run.info.run_name for run in stored] == ["sweep-1", "seed 0", "sweep-1 (sweep b)"]
    datasets = {item.dataset.name: item.dataset.digest for item in stored[1].inputs.dataset_inputs}
    assert datasets == {f"samples/{split}": CORPUS.hashes[split] for split in ("train", "dev")}
    history = seed.client.get_metric_history(seed.id, "train/loss")
    assert sorted((point.step, point.value) for point in history) == [(2, 3), (5, 6), (7, 8)]
    assert {"train/edge_loss", "train/head_learning_rate"} <= stored[1].data.metrics.keys()
    gold, predicted = parse_predictions(runs.read_text_artifact(seed.id, runs.PREDICTIONS_ARTIFACT))
    assert gold == dev_records
    assert score_records(gold, predicted, CORPUS.symmetric) == result.scores

    monkeypatch.setattr(client, "_PAGE_SIZE", 2)
    assert len(find_runs({runs.COMMAND_TAG: "sweep-1"})) == 3


def test_sigint_during_a_query_leaves_the_store_writable():
    def send_sigint(connection, cursor, statement, *_):
        if statement.startswith("SELECT"):  # its rows have not been fetched yet
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), TrackedRun(CORPUS, "sweep a", "sweep") as run:
        event.listen(Engine, "after_cursor_execute", send_sigint)
        try:
            run.set_tag("key", "value")
        finally:
            event.remove(Engine, "after_cursor_execute", send_sigint)
    assert run.client.get_run(run.id).info.status == "KILLED"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_unreachable_server_is_a_user_error(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(UserError, match=r"Cannot reach the MLflow server.*refused"):
        client.get_mlflow_client()


@contextmanager
def run_mlflow_server(port):
    """Serve the local store."""
    command = [BIN / "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", client.get_tracking_uri(), "--no-serve-artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    directory = client.get_database_path().parent
    with subprocess.Popen(command, cwd=directory, env=environment, **options) as server:
        try:
            read_until(server, "Uvicorn running")
            yield
        finally:
            kill_processes(get_process_tree(server))


@pytest.mark.slow
def test_command_waits_for_a_stopped_server():
    run, port = TrackedRun(CORPUS, "sweep a", "sweep", "sweep-1"), find_free_port()
    from mlflow import MlflowClient

    run.client = RetryingClient(MlflowClient(f"http://127.0.0.1:{port}"))
    with pytest.raises(UserError, match="Cannot reach"):
        run.set_tag("key", "value")
    with tolerate_outages():
        run.end("KILLED")  # an interrupted command exits without the server
    with ThreadPoolExecutor() as executor, tolerate_outages():
        request = executor.submit(run.log_metrics, {"best": 1})
        with run_mlflow_server(port):
            request.result(timeout=60)
    assert read_metric_history(run.id, "best") == {0: 1}
