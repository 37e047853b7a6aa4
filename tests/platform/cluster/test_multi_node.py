"""A head and a worker from `ray start`, with MLflow and S3 servers and no shared directory."""

import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from tests.commands import (
    BIN,
    assert_runs_unique_and_finished,
    build_set_flags,
    get_process_tree,
    interrupt_process,
    kill_processes,
    list_stored_runs,
    read_until,
    run_cli,
    run_process,
    start_cli,
    wait_until,
    write_corpus,
)
from tests.ray_nodes import (
    RAY_JOIN_COMMAND,
    START_ARGUMENTS,
    build_node_environment,
    kill_process_tree,
    requires_loopback_only,
    start_process,
    start_s3_server,
    wait_until_healthy,
)
from tests.samples import train_model
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.tracking.runs import read_metric_history
from threatweave.serve.registry.client import get_mlflow_client

ROOT = Path(__file__).parents[3]
pytestmark = [pytest.mark.slow, requires_loopback_only]
RESERVE_CPUS_SCRIPT = """
import ray, sys
ray.init(logging_level="ERROR")
ray.get(ray.util.placement_group([{"CPU": 1}] * 2).ready())
print("reserved")
sys.stdin.read()
"""
PRINT_FREE_CPUS_SCRIPT = """
import ray, time
ray.init(logging_level="ERROR")
for _ in range(60):
    free, total = ray.available_resources().get("CPU"), ray.cluster_resources()["CPU"]
    if free == total: break
    time.sleep(0.5)
print([g for g in ray.util.placement_group_table().items() if g[1]["state"] != "REMOVED"])
print(free, total)
"""


def is_driver(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "threatweave"


def test_sweep_recovers_from_killed_worker_node_and_driver(tmp_path, encoder, monkeypatch):
    head_disk, user_home = tmp_path / "head", tmp_path / "user"
    head_disk.mkdir()
    data, encoder = write_corpus(head_disk / "samples"), shutil.copytree(encoder, head_disk / "e")
    (head_disk / "space.yaml").write_text(
        "family: hdim-jer\ntrials: 3\nfinalists: 2\nseeds: 1\npruning: off\n"
        "trial_settings: {epochs: 60}\nsettings: {epochs: 8}\n"
        "search: {head_rate: {low: 5.0e-4, high: 5.0e-3, log: true}}"
    )
    set_flags = [
        flag for flag in build_set_flags(encoder) if not re.search("head_rate|epochs", flag)
    ]
    gcs_port, dashboard_port, mlflow_port, serve_port = (find_free_port() for _ in range(4))
    dashboard_url, mlflow_url = (
        f"http://127.0.0.1:{port}" for port in (dashboard_port, mlflow_port)
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)

    def submit_sweep(*arguments):
        job = "job", "submit", "--address", dashboard_url, "--", "threatweave", "sweep", *arguments
        return start_process(BIN / "ray", *job, env=env)

    def start_node(*command, home):
        node = stack.enter_context(
            start_process(*command, env=env | {"THREATWEAVE_HOME": str(home)})
        )
        read_until(node, "--block")
        return node

    def start_worker():
        # The worker sees an empty disk where the head has its data, its encoder and its home.
        unshare = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"'
        start = (
            *RAY_JOIN_COMMAND,
            *START_ARGUMENTS,
            f"--address=127.0.0.1:{gcs_port}",
            "--num-cpus=1",
        )
        return start_node(*unshare, head_disk, *start, home=tmp_path / "worker")

    def count_trials_with_checkpoint():
        return sum("checkpoint_path" in run.data.tags for run in list_stored_runs())

    def assert_cpus_released():
        result = run_process(BIN / "python", "-c", PRINT_FREE_CPUS_SCRIPT, env=driver_env)
        assert result.stdout == "[]\n2.0 2.0\n"

    with ExitStack() as stack:
        ray_directory = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", prefix="tw-"))
        storage = stack.enter_context(start_s3_server(tmp_path / "s3", monkeypatch))
        env = build_node_environment(user_home)
        driver_env = env | {
            "RAY_ADDRESS": f"127.0.0.1:{gcs_port}",
            "THREATWEAVE_HOME": str(head_disk / "home"),
        }
        mlflow_server = (
            *(BIN / "mlflow", "server", f"--port={mlflow_port}", "--workers=1"),
            *(
                f"--backend-store-uri=sqlite:///{head_disk}/mlflow.db",
                "--artifacts-destination=files",
            ),
        )
        stack.enter_context(
            start_process(*mlflow_server, env=env, cwd=head_disk, stdout=subprocess.DEVNULL)
        )
        head = start_node(
            *(BIN / "ray", *START_ARGUMENTS, "--head", "--num-cpus=1", f"--port={gcs_port}"),
            *(f"--dashboard-port={dashboard_port}", f"--temp-dir={ray_directory}"),
            home=head_disk / "home",
        )
        worker = start_worker()
        wait_until_healthy(f"{mlflow_url}/health")

        with submit_sweep(head_disk / "space.yaml", "--data", data, *set_flags) as job:
            output = read_until(job, "trial 2 of 3 (head_rate=")
            name = re.search(r"Starting (sweep\S+)", output)[1]
            assert f"MLflow: {mlflow_url}/#/experiments/" in output
            # Both nodes are training, so the worker has trained without the head's disk.
            wait_until(lambda: count_trials_with_checkpoint() == 2, timeout_seconds=180)
            kill_process_tree(worker)
            output = read_until(job, "resumes after epoch")
            resumed_trial_name = re.search(r"(trial \d) resumes", output)[1]
            kill_processes(filter(is_driver, get_process_tree(head)))
            assert job.wait(120)
        assert "RUNNING" in {run.info.status for run in list_stored_runs()}
        assert any(path.name == "state.pt" for path in storage.list_files())

        shutil.rmtree(head_disk / "home")  # as if the head were replaced
        start_worker()
        reserve = BIN / "python", "-c", RESERVE_CPUS_SCRIPT
        with start_process(*reserve, env=driver_env, stdin=subprocess.PIPE) as reservation:
            read_until(reservation, "reserved")
            with submit_sweep("--resume", name) as job:
                assert re.search(r"waiting for [12] CPU", read_until(job, "Ray is waiting"))
                reservation.stdin.close()
                output = job.stdout.read()
                assert not job.wait(), output[-2000:]
        assert f"{resumed_trial_name} resumes after epoch" in output
        runs = list_stored_runs()
        assert_runs_unique_and_finished(runs)
        trials = {run.info.run_id: run.data for run in runs if run.data.tags["kind"] == "trial"}
        assert len(trials) == 3
        (resumed_run,) = (run for run in runs if run.info.run_name == resumed_trial_name)
        head_rate = float(resumed_run.data.params["head_rate"])
        _, epochs = train_model("hdim-jer", encoder, epochs=60, head_rate=head_rate)
        expected_losses = {epoch.epoch: epoch.loss for epoch in epochs}
        assert read_metric_history(resumed_run.info.run_id, "loss") == expected_losses
        seed_means = {key: trial.metrics.get("seed_mean", 0) for key, trial in trials.items()}
        (sweep,) = (run for run in runs if run.data.tags["kind"] == "sweep")
        assert sum(map(bool, seed_means.values())) == 2
        assert seed_means[sweep.data.tags["winner"]] == max(seed_means.values())
        assert len(get_mlflow_client().search_model_versions("name = 'samples-hdim-jer'")) == 1
        assert not storage.list_files()
        assert_cpus_released()

        # DDP with a worker on each node, in trials of which ASHA stops the second.
        (head_disk / "ddp.yaml").write_text(
            "family: atgcn\nsampler: grid\nseeds: 1\npruning: {grace_period: 3}\n"
            "settings: {epochs: 2}\ntrial_settings: {epochs: 20}\nfinalists: 1\n"
            "search: {head_rate: {choices: [5.0e-3, 1.0e-9]}}"
        )
        with submit_sweep(head_disk / "ddp.yaml", "--data", data, "--workers=2", *set_flags) as job:
            output = job.stdout.read()
            assert not job.wait(), output[-2000:]
        assert re.search(r"trial 2 \(head_rate=1e-09\): dev F1 [\d.]+ by epoch 3\n", output)
        assert_cpus_released()

        config = yaml.safe_load((ROOT / "serve" / "deploy.yaml").read_text())
        (application,) = config["applications"]
        config["http_options"]["port"] = serve_port
        application["args"] = {"model": "models:/samples-extractor@champion"}
        application["deployments"][0]["autoscaling_config"]["min_replicas"] = 2
        (tmp_path / "deploy.yaml").write_text(yaml.safe_dump(config))
        run_process(
            BIN / "serve", "deploy", "--address", dashboard_url, tmp_path / "deploy.yaml", env=env
        )
        headers = {"Authorization": f"Bearer {(user_home / '.ray' / 'auth_token').read_text()}"}

        def is_application_running():
            url = f"{dashboard_url}/api/serve/applications/"
            state = httpx.get(url, headers=headers, timeout=60).json()["applications"][
                "threatweave"
            ]
            assert state["status"] != "DEPLOY_FAILED", state
            return state["status"] == "RUNNING"

        wait_until(is_application_running, timeout_seconds=180)  # one replica on each node
        response = httpx.post(
            f"http://127.0.0.1:{serve_port}/extract",
            json={"text": "FIN7 used Carbanak."},
            timeout=60,
        )
        assert response.json()["documents"][0]["entities"][0]["text"] == "FIN7"


@pytest.fixture(scope="module")
def serve_cluster(tmp_path_factory):
    """Start a one-node cluster, and yield its environment and a client for Serve's REST API."""
    user_home = tmp_path_factory.mktemp("user")
    env = build_node_environment(user_home) | {"THREATWEAVE_HOME": str(user_home / "threatweave")}
    token = (user_home / ".ray" / "auth_token").read_text()
    gcs_port, dashboard_port = find_free_port(), find_free_port()
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{dashboard_port}/api/serve",
        headers={"Authorization": f"Bearer {token}"},
        timeout=120,
    )
    with client, tempfile.TemporaryDirectory(dir="/tmp", prefix="tw-") as ray_directory:
        options = (
            *("--head", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1"),
            *(f"--port={gcs_port}", f"--dashboard-port={dashboard_port}"),
            *(f"--temp-dir={ray_directory}", "--object-store-memory=200000000"),
        )
        with start_process(BIN / "ray", "start", *options, env=env) as head:
            read_until(head, "--block")
            yield SimpleNamespace(env=env | {"RAY_ADDRESS": f"127.0.0.1:{gcs_port}"}, client=client)


def get_applications(cluster):
    return cluster.client.get("/applications/").raise_for_status().json()["applications"]


def deploy_config(cluster, http_options, **application_overrides):
    """Submit `deploy.yaml` as `serve deploy` does, and return the application's final state."""
    config = yaml.safe_load((ROOT / "serve" / "deploy.yaml").read_text())
    config["http_options"] = http_options
    config["applications"][0] |= application_overrides
    config["applications"][0]["deployments"][0]["ray_actor_options"] = {"num_cpus": 0}
    cluster.client.put("/applications/", json=config).raise_for_status()
    wait_until(
        lambda: get_applications(cluster)["threatweave"]["status"] in ("RUNNING", "DEPLOY_FAILED")
    )
    return get_applications(cluster)["threatweave"]


@pytest.fixture(scope="module")
def public_http_options():
    """Bind every interface. This module runs only where loopback is the sole one."""
    return {"host": "0.0.0.0", "port": find_free_port()}


def test_serve_command_stops_the_serve_instance_it_started(serve_cluster, extractor_directory):
    port = find_free_port()
    with start_cli(
        "serve", "--model", extractor_directory, "--port", port, env=serve_cluster.env
    ) as server:
        assert f"Serving at http://127.0.0.1:{port}\n" in read_until(server, "Ctrl-C")
        interrupt_process(server)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{port}/-/healthz")


def test_deploy_rejects_unknown_argument(serve_cluster, public_http_options, extractor_directory):
    args = {"model": str(extractor_directory), "treads": 2}
    state = deploy_config(serve_cluster, public_http_options, args=args)
    assert state["status"] == "DEPLOY_FAILED"
    assert "treads" in state["message"]


def test_public_host_requires_token(serve_cluster, public_http_options, extractor_directory):
    state = deploy_config(
        serve_cluster, public_http_options, args={"model": str(extractor_directory)}
    )
    assert state["status"] == "DEPLOY_FAILED"
    assert "Set THREATWEAVE_API_TOKEN" in state["deployments"]["Threatweave"]["message"]
    result = run_cli(
        "serve", "--model", extractor_directory, env=serve_cluster.env, expect_success=False
    )
    assert "0.0.0.0 is not a loopback address" in result.stderr


def test_serve_command_preserves_deployed_application(
    serve_cluster, public_http_options, extractor_directory
):
    state = deploy_config(
        serve_cluster,
        public_http_options,
        args={"model": str(extractor_directory)},
        runtime_env={"env_vars": {"THREATWEAVE_API_TOKEN": "deployed"}},
    )
    assert state["status"] == "RUNNING"
    port = public_http_options["port"]

    def get_status(path, token):
        headers = {"Authorization": f"Bearer {token}"}
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.get(url, headers=headers, timeout=60, follow_redirects=True).status_code

    env = serve_cluster.env | {"THREATWEAVE_API_TOKEN": "temporary"}
    with start_cli("serve", "--model", extractor_directory, env=env) as server:
        url = httpx.URL(re.search(r"Serving at (\S+)", read_until(server, "Ctrl-C"))[1])
        assert get_status("/info", "deployed") == 200
        assert url.port == port
        assert get_status(f"{url.path}/info", "temporary") == 200
        assert get_status(f"{url.path}/info", "deployed") == 401
        assert get_status(url.path, "invalid") == 200  # the page needs no token
        interrupt_process(server)
    assert list(get_applications(serve_cluster)) == ["threatweave"]
    assert get_status("/info", "deployed") == 200
