"""Scaling up from a head with no CPUs, under Ray's autoscaler with its fake node provider."""

import tempfile
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.commands import (
    BIN,
    assert_runs_unique_and_finished,
    build_set_flags,
    list_stored_runs,
    read_until,
    run_process,
)
from tests.ray_nodes import (
    START_ARGUMENTS,
    build_node_environment,
    requires_loopback_only,
    start_process,
)
from threatweave.platform.cluster.autoscaler import list_autoscaler_nodes
from threatweave.platform.cluster.ports import find_free_port

CLUSTER_CONFIG_PATH = Path(__file__).parents[3] / "cluster.yaml"


def test_shipped_config_is_valid_and_declares_its_workers(tmp_path, monkeypatch):
    validate_config(prepare_config(yaml.safe_load(CLUSTER_CONFIG_PATH.read_text())))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(CLUSTER_CONFIG_PATH.read_text())
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list_autoscaler_nodes() == [{"CPU": 0}, *[{"CPU": 8, "GPU": 1}] * 4]


def build_fake_cluster_config(gcs_port):
    """Return a config whose one worker type declares a GPU that torch cannot use."""
    worker_resources = {"CPU": 1, "GPU": 1, "object_store_memory": 200_000_000}
    return {
        "cluster_name": "fake",
        "max_workers": 2,
        "idle_timeout_minutes": 10,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{gcs_port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "auth": {},
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker_resources, "node_config": {}, "max_workers": 2},
        },
        "head_node_type": "ray.head.default",
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup")},
        **{
            f"{kind}_commands": []
            for kind in ("worker_setup", "head_start_ray", "worker_start_ray")
        },
    }


@pytest.mark.slow
@requires_loopback_only
def test_sweep_submitted_to_empty_cluster_starts_workers_and_finishes(tmp_path, data, encoder):
    gcs_port, dashboard_port = find_free_port(), find_free_port()
    user_home = tmp_path / "user"
    env = build_node_environment(user_home, yaml.safe_dump(build_fake_cluster_config(gcs_port)))
    env["CUDA_VISIBLE_DEVICES"] = "99"  # hides any real GPU from torch
    head_env = env | {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }

    def submit_sweep(*variables, **options):
        submit = BIN / "ray", "job", "submit", f"--address=http://127.0.0.1:{dashboard_port}"
        sweep = "threatweave", "sweep", "atgcn", "--data", data, "--trials=2", "--seeds=1"
        command = *submit, "--", "env", *variables, *sweep, *build_set_flags(encoder)
        return run_process(*command, env=env, **options).stdout

    with tempfile.TemporaryDirectory(dir="/tmp", prefix="tw-") as ray_directory:
        options = (
            *("--head", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={ray_directory}"),
            *(f"--port={gcs_port}", f"--dashboard-port={dashboard_port}"),
            f"--autoscaling-config={user_home}/ray_bootstrap_config.yaml",
        )
        with start_process(BIN / "ray", *START_ARGUMENTS, *options, env=head_env) as head:
            read_until(head, "--block")
            assert "Set THREATWEAVE_STORAGE" in submit_sweep(expect_success=False)
            log = submit_sweep(f"THREATWEAVE_STORAGE={tmp_path}/storage")
    assert "Ray counts a GPU that torch cannot use" in log
    assert "Best of 2 atgcn trials" in log
    assert_runs_unique_and_finished(list_stored_runs())
