"""Tests of the shipped Serve config on a cluster without a GPU."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from socket import create_connection

import httpx
import pytest
import ray
import yaml
from ray import serve
from ray.serve.schema import ServeDeploySchema

from tests.commands import wait_until
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.cluster.session import ray_session
from threatweave.serve.deployment import ApplicationArguments, application

CONFIG_PATH = Path(__file__).parents[2] / "serve" / "deploy.yaml"
UPLOAD_HEADERS = b"POST /classify HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9999\r\n\r\n"


@pytest.mark.parametrize(("resources", "expected_gpus"), [({"CPU": 4}, 0), ({"GPU": 1}, 0.25)])
def test_replica_reserves_gpu_fraction_only_if_cluster_has_gpu(
    extractor_directory, monkeypatch, resources, expected_gpus
):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "cluster_resources", lambda: resources)
    built = application(ApplicationArguments(model=str(extractor_directory), threads=2))
    assert built._bound_deployment.ray_actor_options == {"num_cpus": 2, "num_gpus": expected_gpus}


def get_replica_states():
    status = serve.status().applications["threatweave"]
    assert status.status != "DEPLOY_FAILED", status
    deployment = status.deployments.get("Threatweave")
    return deployment.replica_states if deployment else {}


@pytest.mark.slow
def test_config_autoscales_and_metrics_cover_all_replicas(extractor_directory):
    port, config = find_free_port(), yaml.safe_load(CONFIG_PATH.read_text())
    (application_config,) = config["applications"]
    application_config["args"] = {"model": str(extractor_directory), "threads": 1}
    application_config["deployments"][0]["autoscaling_config"] |= {
        "max_replicas": 2,
        "upscale_delay_s": 0,
        "downscale_delay_s": 1,
        "look_back_period_s": 2,
        "metrics_interval_s": 0.5,
    }
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
    request_count = 40

    def send_request(_):
        client.post("/extract", json={"text": "FIN7 used Carbanak."}).raise_for_status()

    def get_reported_count(_=None):
        match = re.search(
            r'total{route="/extract",status="200"} (\S+)', client.get("/metrics").text
        )
        return float(match[1])

    with ray_session(dashboard=False), client, ThreadPoolExecutor(8) as pool:
        serve.start(config["proxy_location"], config["http_options"] | {"port": port})
        try:
            # The dashboard makes this call for `serve deploy`.
            serve.context._get_global_client().deploy_apps(ServeDeploySchema(**config))
            wait_until(lambda: "threatweave" in serve.status().applications)
            wait_until(lambda: get_replica_states() == {"RUNNING": 1})
            wait_until(lambda: client.get("/health").is_success)
            # Open uploads count as ongoing requests, and use no CPU.
            with ExitStack() as stack:
                address = "127.0.0.1", port
                uploads = [stack.enter_context(create_connection(address)) for _ in range(16)]
                for upload in uploads:
                    upload.sendall(UPLOAD_HEADERS)

                def has_scaled_up():
                    for upload in uploads:
                        upload.sendall(b" ")  # resets the idle timeout
                    return get_replica_states() == {"RUNNING": 2}

                wait_until(has_scaled_up)
                # The router now prefers the new replica, which has no ongoing request.
                list(pool.map(send_request, range(request_count)))
            list(pool.map(send_request, range(request_count)))
            wait_until(lambda: get_reported_count() == 2 * request_count)
            assert set(pool.map(get_reported_count, range(16))) == {2 * request_count}
            wait_until(lambda: get_replica_states() == {"RUNNING": 1})
            assert get_reported_count() == 2 * request_count
        finally:
            serve.shutdown()
