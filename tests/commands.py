"""Helpers that run the `threatweave` command and inspect its processes and MLflow runs."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import uvicorn
from typer.testing import CliRunner

from tests.samples import OVERFIT_SETTINGS, RECORDS, TRAIN_REPEAT_COUNT
from threatweave.models.data.jsonl import serialize_record
from threatweave.platform.cli.main import app
from threatweave.platform.cluster.ports import find_free_port
from threatweave.serve.registry.client import get_mlflow_client

BIN = Path(sys.executable).parent
THREATWEAVE = str(BIN / "threatweave")


def run_process(*arguments, expect_success=True, timeout=600, **options):
    """Run a command to completion, assert on its exit status, and return the result."""
    result = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert (result.returncode == 0) == expect_success, result.stdout + result.stderr
    return result


def run_cli(*arguments, **options):
    """Run `threatweave` in a subprocess."""
    return run_process(THREATWEAVE, *arguments, **options)


def invoke_cli(*arguments):
    """Run `threatweave` in this process, which is faster, and return its stdout."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@contextmanager
def start_cli(*arguments, command_prefix=(), **options):
    """Yield a background `threatweave` process. On exit, kill it and its descendants by PID."""
    process = subprocess.Popen(
        list(map(str, [*command_prefix, THREATWEAVE, *arguments])),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        **options,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_processes(get_process_tree(process))
        process.wait()
        process.stdout.close()


def read_until(process, expected_text):
    """Return the output of `process` up to the first line that contains `expected_text`."""
    output = ""
    for line in process.stdout:
        output += line
        if expected_text in line:
            return output
    raise AssertionError(f"The process exited without printing {expected_text!r}:\n{output}")


def wait_until(condition, timeout_seconds=90):
    """Poll `condition` until it is true, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def get_process_tree(process):
    """Return `process` and its descendants as psutil processes."""
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def interrupt_process(process):
    """Send SIGINT to the group, assert that every process exits, and return the unread output."""
    process_tree = get_process_tree(process)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=90)[0]
    assert_processes_exit(process_tree)
    return output


def assert_processes_exit(processes):
    """Assert that all `processes` exit within 30 seconds."""
    deadline = time.monotonic() + 30
    while (remaining := list(filter(_is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not remaining


def find_replica(server):
    """Return the only Ray Serve replica process of the `threatweave serve` process `server`."""
    (replica,) = (
        process
        for process in get_process_tree(server)
        if "ServeReplica" in "".join(process.cmdline())
    )
    return replica


def is_worker(process):
    """Return whether `process` is a Ray Train worker."""
    try:
        return process.name().startswith("ray::RayTrainW")
    except psutil.NoSuchProcess:
        return False


def kill_processes(processes):
    """Kill each of `processes` that still exists."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def list_stored_runs(corpus="samples"):
    """Return the MLflow runs in the experiment of `corpus`."""
    client = get_mlflow_client()
    return client.search_runs([client.get_experiment_by_name(corpus).experiment_id])


def assert_runs_unique_and_finished(runs):
    """Assert that `runs` are finished, are unique under their parents, and log each epoch once."""
    run_keys = [(run.data.tags.get("mlflow.parentRunId"), run.info.run_name) for run in runs]
    assert len(set(run_keys)) == len(run_keys)
    assert {run.info.status for run in runs} == {"FINISHED"}
    for run in runs:
        history = get_mlflow_client().get_metric_history(run.info.run_id, "loss")
        assert sorted(point.step for point in history) == list(range(1, len(history) + 1))


def write_records(path, records):
    """Write `records` as JSON Lines and return `path`."""
    path.write_text("".join(serialize_record(record) + "\n" for record in records))
    return path


def write_corpus(directory):
    """Create `directory` with train, dev and test splits of the sample records, and return it."""
    directory.mkdir()
    for split, repeat_count in {"train": TRAIN_REPEAT_COUNT, "dev": 1, "test": 1}.items():
        write_records(directory / f"{split}.jsonl", RECORDS * repeat_count)
    return directory


def build_set_flags(encoder, **overrides):
    """Return the `--set` flags with which the tiny `encoder` overfits the sample records."""
    settings = OVERFIT_SETTINGS | {"encoder": encoder} | overrides
    return [f"--set={key}={value}" for key, value in settings.items()]


@contextmanager
def serve_app(asgi_app):
    """Serve `asgi_app` with uvicorn in a thread, and yield its URL."""
    port = find_free_port()
    server = uvicorn.Server(uvicorn.Config(asgi_app, port=port, log_level="error"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while not server.started and thread.is_alive():
        time.sleep(0.02)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
