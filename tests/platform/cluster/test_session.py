"""A Ray session inside the caller's process."""

import importlib
import logging
import os
import signal
import sys
import time
from unittest.mock import patch

import pytest
import ray
from ray.train import RunConfig

from tests.commands import read_until, run_process, wait_until
from tests.ray_nodes import start_process
from threatweave.models.common.environment import override_environment
from threatweave.models.common.paths import get_home_directory
from threatweave.platform.cluster.ray_patches import propagate_cluster_address
from threatweave.platform.cluster.session import ray_session
from threatweave.serve.registry.client import get_mlflow_client

SECOND_CLUSTER_SCRIPT = """
import time
from threatweave.platform.cluster.session import ray_session
with ray_session(dashboard=False):
    print("ready")
    time.sleep(600)
"""
NESTED_SESSION_SCRIPT = """
import os, ray
from threatweave.platform.cluster.session import ray_session
with ray_session(dashboard=False):
    os.remove(os.environ["RAY_AUTH_TOKEN_PATH"])  # reloading the token would abort the process
    with ray_session():
        pass
    assert len(ray.nodes()) == 1
"""


def capture_process_state():
    signal_numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    levels = [logging.getLogger(name).level for name in ("ray", "ray.tune", "optuna")]
    return dict(os.environ), list(map(signal.getsignal, signal_numbers)), levels


@pytest.mark.parametrize(
    ("name", "expected_value"),
    [("MLFLOW_DISABLE_TELEMETRY", "true"), ("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")],
)
def test_mlflow_setting_survives_a_restored_environment(monkeypatch, name, expected_value):
    get_mlflow_client()
    monkeypatch.delenv(name)  # as the end of a session does
    get_mlflow_client()
    assert os.environ[name] == expected_value


def test_restoring_the_environment_unsets_only_new_variables(monkeypatch):
    monkeypatch.setenv("CHANGED", "before")
    monkeypatch.setenv("DELETED", "before")
    expected_environment = dict(os.environ)
    with patch("os.unsetenv", wraps=os.unsetenv) as unsetenv:
        with override_environment({"CHANGED": "during", "ADDED": "during"}):
            assert os.environ["CHANGED"] == os.environ["ADDED"] == "during"
            del os.environ["DELETED"]
        assert [call.args[0] for call in unsetenv.call_args_list] == [b"DELETED", b"ADDED"]
    assert dict(os.environ) == expected_environment


@pytest.mark.slow
def test_session_uploads_code_modules_and_restores_the_process(tmp_path, monkeypatch):
    module_path = tmp_path / "user_family.py"
    module_path.write_text("NAME = 'mine'")
    monkeypatch.syspath_prepend(tmp_path)
    expected_state = capture_process_state()
    with ray_session(dashboard=False, code_modules=["user_family"]):
        assert capture_process_state() != expected_state
        module_path.unlink()  # as on another node
        read_name = ray.remote(lambda: importlib.import_module("user_family").NAME)
        assert ray.get(read_name.remote()) == "mine"
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
    assert not ray.is_initialized()
    assert capture_process_state() == expected_state


@pytest.mark.slow
def test_sessions_of_one_process_use_the_tokens_of_their_own_homes(tmp_path, monkeypatch):
    for name in ("first", "second"):
        monkeypatch.setenv("THREATWEAVE_HOME", str(tmp_path / name))
        with ray_session(dashboard=False):
            assert ray.get(ray.put(name)) == name


@pytest.mark.slow
def test_nested_session_keeps_the_token_of_the_connection():
    run_process(sys.executable, "-c", NESTED_SESSION_SCRIPT)


@pytest.mark.slow
def test_killed_training_frees_its_cpu_beside_a_second_cluster():
    @ray.remote(num_cpus=0, max_retries=0)
    def train_indefinitely():
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        def run_worker():
            started_path.touch()
            time.sleep(600)

        propagate_cluster_address()
        DataParallelTrainer(run_worker, run_config=RunConfig(storage_path=str(home))).fit()

    home = get_home_directory()
    started_path = home / "started"
    command = sys.executable, "-u", "-c", SECOND_CLUSTER_SCRIPT
    with start_process(*command, env=os.environ) as second_cluster, ray_session():
        read_until(second_cluster, "ready")
        cpu_count = ray.cluster_resources()["CPU"]
        task = train_indefinitely.remote()
        wait_until(started_path.exists)
        wait_until(lambda: ray.available_resources().get("CPU", 0) < cpu_count)
        ray.cancel(task, force=True, recursive=False)
        wait_until(lambda: ray.available_resources().get("CPU", 0) == cpu_count)
