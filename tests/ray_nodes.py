"""Helpers for tests that build a cluster with `ray start`."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from tests.commands import BIN, get_process_tree, kill_processes, wait_until
from threatweave.platform.cluster.storage import StorageDirectory
from threatweave.serve.registry.client import MLFLOW_ENVIRONMENT

_IS_LOOPBACK_ONLY = {name for name, link in psutil.net_if_stats().items() if link.isup} == {"lo"}
requires_loopback_only = pytest.mark.skipif(
    not _IS_LOOPBACK_ONLY or os.geteuid(),
    reason="requires root and a loopback-only network (.ci/run)",
)
START_ARGUMENTS = (
    "start",
    "--block",
    "--node-ip-address=127.0.0.1",
    "--object-store-memory=200000000",
)
# The `ray` command. It joins a cluster despite the loopback setting that its children inherit.
RAY_JOIN_COMMAND = (
    BIN / "python",
    "-c",
    "from ray._private import ray_constants, services; ray_constants.ENABLE_RAY_CLUSTER = True; "
    "services.get_node_ip_address = lambda address=None: '127.0.0.1'; "
    "from ray.scripts.scripts import main; main()",
)


def build_node_environment(user_home, cluster_config="{}"):
    """Create `user_home` with a token and a cluster config, and return the nodes' environment."""
    (user_home / ".ray").mkdir(parents=True)
    (user_home / ".ray" / "auth_token").write_text(secrets.token_hex(16))
    # With this file, Ray sends no cloud metadata requests.
    (user_home / "ray_bootstrap_config.yaml").write_text(cluster_config)
    return (
        os.environ
        | MLFLOW_ENVIRONMENT
        | {
            "HOME": str(user_home),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # no route lookup to find the node's address
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_worker_niceness": "0",  # as on a cluster that `threatweave` starts
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
    )


def kill_process_tree(process):
    """Send SIGKILL to `process` and its descendants."""
    with suppress(psutil.NoSuchProcess):
        kill_processes(get_process_tree(process))


@contextmanager
def start_process(*command, env, **options):
    """Run `command` with its output piped, and kill its process tree when the block ends."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), env=env, **streams | options) as process:
        try:
            yield process
        finally:
            kill_process_tree(process)


def wait_until_healthy(url):
    """Wait until a GET request to `url` succeeds."""

    def is_healthy():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    wait_until(is_healthy, timeout_seconds=180)


@contextmanager
def start_s3_server(directory, monkeypatch):
    """Run SeaweedFS on loopback, point `THREATWEAVE_STORAGE` at it, and yield that storage.

    It uses its default ports, which are free in the tests' own network namespace.
    """
    executable = shutil.which("weed", path=f"{BIN}:{os.environ['PATH']}")
    if not executable:
        pytest.skip("SeaweedFS is not installed: run `make s3-server`")
    directory.mkdir()
    endpoint = "http://127.0.0.1:8333"
    for name, value in {
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),  # SeaweedFS makes these its administrator's
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_EC2_METADATA_DISABLED": "true",
        "THREATWEAVE_STORAGE": "s3://bucket/threatweave?region=us-east-1&scheme=http"
        "&endpoint_override=127.0.0.1:8333&allow_bucket_creation=true",
    }.items():
        monkeypatch.setenv(name, value)
    options = "-ip=127.0.0.1", "-s3", "-master.volumeSizeLimitMB=256", "-master.telemetry=false"
    command = executable, "server", f"-dir={directory}", "-volume.max=32", *options
    with start_process(*command, env=os.environ, cwd=directory, stdout=subprocess.DEVNULL):
        wait_until_healthy(f"{endpoint}/healthz")
        storage = StorageDirectory.from_environment()
        storage.create()
        yield storage
