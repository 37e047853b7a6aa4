"""`threatweave up`: a Ray head that accepts jobs, and the MLflow UI."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.platform.cluster.ports import LOOPBACK, find_free_port
from threatweave.platform.cluster.session import run_local_cluster
from threatweave.serve.registry.client import get_mlflow_client, get_tracking_uri

# Tells submitted jobs where to link to, because their tracking URI names only a database.
MLFLOW_UI_VARIABLE = "THREATWEAVE_MLFLOW_UI"
_STARTUP_TIMEOUT_SECONDS = 120


def get_mlflow_runs_url(experiment_id: str) -> str | None:
    """Return the page of an experiment's runs, or None if no MLflow UI is known."""
    uri = get_tracking_uri()
    server_url = uri if uri.startswith("http") else os.environ.get(MLFLOW_UI_VARIABLE)
    if not server_url:
        return None
    public_url = str(httpx.URL(server_url).copy_with(userinfo=b"")).rstrip("/")
    return f"{public_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


@contextmanager
def run_local_services(dashboard_port: int, mlflow_port: int) -> Iterator[list[str]]:
    """Run both services for the duration of the block, and yield usage instructions."""
    find_free_port(dashboard_port)
    get_mlflow_client()  # creates the database tables, and disables telemetry for the UI too
    # Jobs inherit this environment, and must find the `threatweave` that started the head.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    token_path = Path.home() / ".ray" / "auth_token"  # the default of `ray job submit`
    with ExitStack() as stack:
        mlflow_url = get_tracking_uri()
        if not mlflow_url.startswith("http"):
            mlflow_url = stack.enter_context(_run_mlflow_ui(find_free_port(mlflow_port)))
            os.environ[MLFLOW_UI_VARIABLE] = mlflow_url
        stack.enter_context(run_local_cluster(token_path, dashboard_port))
        dashboard_url = f"http://{LOOPBACK}:{dashboard_port}"
        yield [
            f"Ray dashboard  {dashboard_url}  (token file: {os.environ['RAY_AUTH_TOKEN_PATH']})",
            f"MLflow         {mlflow_url}",
            "",
            "In another terminal:",
            f"  ray job submit --address {dashboard_url} --working-dir . -- "
            "threatweave sweep quickstart --data starter",
        ]


@contextmanager
def _run_mlflow_ui(port: int) -> Iterator[str]:
    """Run `mlflow server` on loopback, and yield its URL once it is healthy."""
    url = f"http://{LOOPBACK}:{port}"
    mlflow_directory = get_home_directory("mlflow")
    log_path = mlflow_directory / "ui.log"
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", LOOPBACK, "--port", str(port)]
    environment = os.environ | {
        # The URI may contain a password, and command-line arguments are visible to other users.
        "MLFLOW_BACKEND_STORE_URI": get_tracking_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with log_path.open("wb") as log_file:
        server = subprocess.Popen(
            command,
            stdout=log_file,
            stderr=log_file,
            cwd=mlflow_directory,
            env=environment,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while not _is_healthy(url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"The MLflow UI did not start. See {log_path}.")
            time.sleep(0.2)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _is_healthy(server_url: str) -> bool:
    try:
        return httpx.get(f"{server_url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
