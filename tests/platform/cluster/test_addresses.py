"""Ray, MLflow and Serve connect only to loopback addresses."""

import os

import httpx

from tests.commands import interrupt_process, read_until, start_cli
from tests.tracing import assert_loopback_only, build_strace_command, requires_strace
from threatweave.platform.cluster.ports import find_free_port

pytestmark = requires_strace


def test_up_command_uses_only_loopback(tmp_path):
    port = find_free_port()
    ports = "--dashboard-port", find_free_port(), "--mlflow-port", port
    env = os.environ | {"HOME": str(tmp_path)}
    with start_cli(
        "up", *ports, command_prefix=build_strace_command(tmp_path / "trace"), env=env
    ) as process:
        read_until(process, "Ctrl-C")
        assert httpx.get(f"http://127.0.0.1:{port}/", timeout=60).is_success
        interrupt_process(process)
    assert_loopback_only(tmp_path / "trace")


def test_serve_command_uses_only_loopback(extractor_directory, tmp_path):
    port = find_free_port()
    options = "--model", extractor_directory, "--port", port
    with start_cli(
        "serve", *options, command_prefix=build_strace_command(tmp_path / "trace")
    ) as process:
        read_until(process, "Ctrl-C")
        report = {"text": "FIN7 used Carbanak, from bad[.]example."}
        assert httpx.post(
            f"http://127.0.0.1:{port}/extract?format=stix", json=report, timeout=60
        ).is_success
        interrupt_process(process)
    assert_loopback_only(tmp_path / "trace")
