"""Tests of the routes behind Ray Serve, in a `threatweave serve` process."""

import json
import os
import socket
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.commands import (
    find_replica,
    get_process_tree,
    interrupt_process,
    read_until,
    run_cli,
    start_cli,
    wait_until,
)
from tests.samples import RECORDS, get_triples
from threatweave.models.data.records import RECORD_ADAPTER
from threatweave.platform.cluster.ports import find_free_port
from threatweave.serve import Extractor


@pytest.fixture(scope="module")
def server(extractor_directory, tmp_path_factory):
    port, home = find_free_port(), tmp_path_factory.mktemp("home")
    env = os.environ | {"THREATWEAVE_HOME": str(home), "THREATWEAVE_API_TOKEN": "secret"}
    with start_cli("serve", "--model", extractor_directory, "--port", port, env=env) as process:
        assert "trained on samples" in read_until(process, "Ctrl-C")
        process.port = port
        yield process
        assert interrupt_process(process) == ""  # no report text was logged
        assert process.returncode == 0


@pytest.fixture
def client(server):
    headers = {"Authorization": "Bearer secret"}
    base_url = f"http://127.0.0.1:{server.port}"
    with httpx.Client(base_url=base_url, headers=headers, timeout=60) as client:
        yield client


def test_extract_matches_python_api(client, extractor_directory):
    texts = ["", "😀\r\n", *(record.text for record in RECORDS)]
    response = client.post("/extract", json={"texts": texts})
    assert response.json() == {"documents": Extractor.load(extractor_directory).extract(texts)}


def test_concurrent_clients_receive_their_own_results(client):
    def fetch_triples(record):
        (predicted,) = client.post("/extract", json={"text": record.text}).json()["documents"]
        return get_triples(RECORD_ADAPTER.validate_python(predicted))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(fetch_triples, RECORDS * 8)) == list(map(get_triples, RECORDS * 8))


@pytest.mark.parametrize(
    ("body", "direction"),
    [
        ({"text": "<e1>APT28</e1> used <e2>X-Agent</e2>."}, "e1,e2"),
        ({"text": "<e2>APT28</e2> used <e1>X-Agent</e1>."}, "e2,e1"),
        ({"text": "<e1>PlugX</e1> was used by <e2>APT41</e2>."}, "e2,e1"),
        (
            {
                "text": "APT28 used X-Agent.",
                "entities": [{"start": 11, "end": 18, "type": "Malware"}, {"start": 0, "end": 5}],
            },
            "e2,e1",
        ),
    ],
)
def test_classify_returns_label_direction_and_member_scores(client, body, direction):
    result = client.post("/classify", json=body).json()
    assert (result["label"], result["direction"]) == ("uses", direction)
    assert {name: len(top_labels) for name, top_labels in result["members"].items()} == {
        "r-bert": 3,
        "bert-gat": 3,
    }


def test_info_reports_model_corpus_and_labels(client, extractor_directory):
    info = client.get("/info").json()
    assert (info["model"], info["trained_on"]["corpus"]) == (str(extractor_directory), "samples")
    assert info["labels"]["relations"] == ["alias-of", "targets", "uses"]


@pytest.mark.parametrize(
    ("route", "body", "expected_status", "expected_detail"),
    [
        ("/extract", b"{}", 422, "either 'text' or 'texts'"),
        ("/extract", b'{"txt": "a"}', 422, "txt"),
        ("/extract", b'{"text": 3}', 422, "string"),
        ("/extract", b'{"text": "\\ud800"}', 422, "JSON"),
        ("/classify", b'{"text": "\\ud800"}', 422, "unicode"),
        ("/extract", b'{"text": ', 422, "JSON"),
        ("/extract?format=xml", b'{"text": "a"}', 422, "format"),
        pytest.param(
            "/extract", b'{"text": "%s"}' % (b"a" * 4_000_000), 413, "4,000,000", id="oversized"
        ),
        ("/classify", b'{"text": "no marks"}', 422, "<e1>"),
        ("/classify", b'{"text": "<e1>\\u200b</e1> <e2>a</e2>"}', 422, "contains no word"),
        (
            "/classify",
            b'{"text": "ab", "entities": [{"start": 0, "end": 1}, {"start": 1, "end": 5}]}',
            422,
            "span 1-5",
        ),
    ],
)
def test_invalid_request_error_names_the_cause(
    client, route, body, expected_status, expected_detail
):
    response = client.post(route, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer incorrect"}])
def test_only_pages_schema_and_health_are_public(client, headers):
    operations = [("get", "/"), ("get", "/docs"), ("get", "/openapi.json")]
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        operations += [(method, path) for method in methods]
    del client.headers["Authorization"]
    paths_by_status = defaultdict(set)
    for method, path in operations:
        paths_by_status[client.request(method, path, headers=headers).status_code].add(path)
    assert paths_by_status == {
        200: {"/", "/docs", "/openapi.json", "/health"},
        401: {"/export", "/review", "/extract", "/classify", "/explain", "/info", "/metrics"},
    }


def test_health_reports_ok(client):
    assert client.get("/health").json() == {"status": "ok"}


def test_stalled_uploads_block_no_route(server, client):
    partial_request = (
        b"POST /extract HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer secret\r\n"
        b"Content-Type: application/json\r\nContent-Length: 100\r\n\r\n{"
    )
    with ExitStack() as stack:
        for _ in range(32):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(partial_request)
        for _ in range(3):  # the first request may be routed before the uploads
            assert client.get("/health", timeout=20).status_code == 200
            assert client.post("/extract", json={"text": "a"}, timeout=20).status_code == 200


def test_disconnect_cancels_requests(server, client):
    body = json.dumps({"text": "FIN7 used Carbanak. " * 90_000}).encode()
    request = (
        b"POST /extract HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer secret\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    replica = find_replica(server)
    initial_cpu_seconds = replica.cpu_times().user
    with ExitStack() as stack:
        for _ in range(10):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(request)
        wait_until(lambda: replica.cpu_times().user > initial_cpu_seconds + 2)
    # This request has the same priority, so it would wait minutes for the ten others.
    assert client.post("/extract", json={"text": " " * 200_000}, timeout=30).status_code == 200
    assert 'route="/extract",status="499"' in client.get("/metrics").text


def test_listens_on_loopback_only(server):
    addresses = [
        connection.laddr
        for process in get_process_tree(server)
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert server.port in {address.port for address in addresses}
    assert {address.ip for address in addresses} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_serve_rejects_port_in_use(server, extractor_directory):
    result = run_cli(
        "serve", "--model", extractor_directory, "--port", server.port, expect_success=False
    )
    assert f"Cannot listen on 127.0.0.1:{server.port}" in result.stderr
