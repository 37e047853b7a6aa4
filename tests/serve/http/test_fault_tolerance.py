"""Tests of `threatweave serve` under load, through model reloads and a replica failure."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import httpx
import pytest

from tests.commands import (
    find_replica,
    interrupt_process,
    read_until,
    run_cli,
    start_cli,
    wait_until,
)
from tests.samples import CORPUS, RECORDS, get_triples
from tests.tracked_models import finalize_model
from threatweave.models.data.records import RECORD_ADAPTER
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.tracking.registry import promote_version, register_model
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.serve.http.schemas import LIMITS
from threatweave.serve.registry.client import fetch_model_directory

pytestmark = pytest.mark.slow


def test_32_clients_survive_reload_corrupt_model_and_killed_replica(trained, tmp_path):
    versions = []
    for encoder_kind in ("bert", "roberta", "bert"):
        with TrackedRun(CORPUS, encoder_kind, "train") as run:
            model = EnsembleExtractor(trained("hdim-jer", encoder_kind))
            versions.append(register_model(finalize_model(model, run, tmp_path / run.id)))
    (fetch_model_directory(versions[2]) / "hdim-jer" / "weights.safetensors").write_text("invalid")
    promote_version(versions[0])
    port, stop_event, status_counts = find_free_port(), threading.Event(), Counter()
    limits = httpx.Limits(max_connections=None)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, limits=limits)

    def send_requests(client_index):
        for request_index in range(100_000):
            if stop_event.is_set():
                return
            record = RECORDS[(client_index + request_index) % len(RECORDS)]
            text = record.text + " " * client_index  # unique to this client
            response = client.post("/extract", json={"text": text})
            status_counts[response.status_code] += 1
            if response.is_success:
                predicted = RECORD_ADAPTER.validate_python(response.json()["documents"][0])
                assert (predicted.text, get_triples(predicted)) == (text, get_triples(record))

    def get_info_field(key):
        response = client.get("/info")
        return response.json()[key] if response.is_success else None

    def poll_health_until_disconnected():
        responses = []
        with suppress(httpx.TransportError):
            for _ in range(1000):
                responses.append(client.get("/health"))
                time.sleep(0.05)
        return responses

    with start_cli("serve", "--port", port) as server, client, ThreadPoolExecutor(200) as pool:
        read_until(server, "Ctrl-C")
        client_futures = [pool.submit(send_requests, index) for index in range(32)]
        try:
            promote_version(versions[1])
            wait_until(lambda: get_info_field("model") == "models:/samples-extractor/2")
            promote_version(versions[2])
            wait_until(lambda: "corrupt" in (get_info_field("swap_fault") or ""))
            assert get_info_field("model") == "models:/samples-extractor/2"
            assert set(status_counts) == {200}

            replica = find_replica(server)
            replica.kill()
            replica.wait(30)
            success_count = status_counts[200]
            wait_until(lambda: status_counts[200] > success_count + 100)
            assert set(status_counts) <= {200, 500, 503}
        finally:
            stop_event.set()
        for future in client_futures:
            future.result()

        # The queue takes minutes to drain, so it is still full when the server is interrupted.
        long_body = {"text": "FIN7 used Carbanak. " * 20_000}
        overload_futures = [
            pool.submit(client.post, "/extract", json=long_body)
            for _ in range(LIMITS["queue"] + 20)
        ]
        assert any(future.result().status_code == 503 for future in as_completed(overload_futures))
        assert client.post("/extract", json={"text": RECORDS[0].text}).status_code == 200
        assert client.get("/health").status_code == 200
        health_future = pool.submit(poll_health_until_disconnected)
        interrupt_process(server)
        responses = [future.result() for future in overload_futures]
        assert {response.json()["detail"] for response in responses if response.is_error} == {
            "The limit of 80 concurrent requests is reached.",
            "The server is shutting down.",
        }
        errors = [response for response in responses + health_future.result() if response.is_error]
        assert {(error.status_code, error.headers["content-type"]) for error in errors} == {
            (503, "application/json")
        }
    result = run_cli("serve", "--port", port, expect_success=False)
    assert "could not be served" in result.stderr and "corrupt" in result.stderr
