"""Tests of the routes under uvicorn. `test_ray_serve.py` tests them behind Ray Serve."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx
import pytest
from fastapi.responses import JSONResponse, PlainTextResponse

from tests.commands import BIN, run_process, serve_app
from tests.samples import RECORDS
from threatweave.serve import Extractor
from threatweave.serve.http import middleware, uploads
from threatweave.serve.http.app import create_app
from threatweave.serve.http.proxy_errors import ProxyErrorMiddleware
from threatweave.serve.http.schemas import LIMITS, MAX_SMALL_BODY_BYTES
from threatweave.serve.http.shutdown import ShutdownSignal

VALID_FILE = ("file", ("valid.md", b"**FIN7** used Carbanak."))
CORRUPT_FILE = ("file", ("corrupt.pdf", b"%PDF-1.7 and no more"))


@pytest.fixture(scope="module")
def url(extractor_directory):
    with serve_app(create_app(Extractor.load(extractor_directory))) as url:
        yield url


@pytest.fixture
def client(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


def test_corrupt_file_is_skipped_and_reported(client):
    response = client.post("/extract", files=[CORRUPT_FILE, VALID_FILE])
    (record,), (error,) = response.json()["documents"], response.json()["errors"]
    assert (record["id"], len(record["relations"])) == ("valid.md", 1)
    assert "corrupt.pdf" in error
    assert response.headers["Threatweave-Skipped-Files"] == "1"
    failed_response = client.post("/extract", files=[CORRUPT_FILE])
    assert (failed_response.status_code, failed_response.json()["detail"]) == (422, error)


@pytest.mark.parametrize(
    ("output_format", "media_type", "expected_text"),
    [
        ("graph", "application/json", '"type": "uses"'),
        ("stix", "application/json", '"relationship_type": "uses"'),
        ("csv", "text/csv", "FIN7,Actor,,uses,Carbanak"),
        ("html", "text/html", "Carbanak"),
    ],
)
def test_extract_returns_requested_format(client, output_format, media_type, expected_text):
    response = client.post("/extract", params={"format": output_format}, files=[VALID_FILE])
    assert response.headers["content-type"].startswith(media_type)
    assert expected_text in response.text


def test_min_score_filters_edges(client):
    def fetch_edges(min_score):
        query = {"format": "graph", "min_score": min_score}
        return client.post("/extract", params=query, files=[VALID_FILE]).json()["edges"]

    (edge,) = fetch_edges(0)
    assert fetch_edges(edge["score"]) == [edge]
    higher_score = min(edge["score"] + 1e-4, 1)
    assert fetch_edges(higher_score) == ([edge] if edge["score"] == 1 else [])


def test_infer_and_subject_reach_the_extractor(client):
    body = {"text": "FIN7 used Carbanak."}
    assert client.get("/info").json()["infer_by_default"] is False
    for infer in (True, False):
        (record,) = client.post("/extract", params={"infer": infer}, json=body).json()["documents"]
        assert ("inferred_relations" in record) == infer
    response = client.post("/extract", params={"subject": "FIN7"}, json=body)
    assert response.status_code == 422
    assert "subject='FIN7' needs a model trained on whole reports" in response.json()["detail"]


def test_oversized_request_returns_413_naming_the_limit(client):
    half_limit_file = ("file", ("half.txt", b" " * (LIMITS["characters"] // 2 + 1)))
    chunks = (b" " * 100_000 for _ in range(LIMITS["body_bytes"] // 100_000 + 1))
    responses = {
        "characters in total": client.post("/extract", files=[half_limit_file] * 2),
        "characters": client.post("/extract", json={"text": " " * (LIMITS["characters"] + 1)}),
        "bytes": client.post(
            "/extract", content=chunks, headers={"Content-Type": "application/json"}
        ),
    }
    for expected_text, response in responses.items():
        assert response.status_code == 413
        assert expected_text in response.json()["detail"]


def test_metrics_are_labeled_by_route_template_not_request_path(client):
    client.get("/secret-report-name")
    client.post("/classify", json={"text": "no marks"})
    metrics = client.get("/metrics").text
    assert 'threatweave_requests_total{route="/classify",status="422"} 1.0' in metrics
    assert "secret" not in metrics


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "site.example:8000", "Origin": "http://site.example:8000"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_tokenless_server_checks_host_and_origin(client, headers, expected_status):
    assert (
        client.post("/extract", files=[VALID_FILE], headers=headers).status_code == expected_status
    )
    assert client.get("/info", headers=headers).status_code == expected_status


def test_server_with_token_accepts_any_host(extractor_directory):
    headers = {"Host": "site.example", "Authorization": "Bearer secret"}
    with serve_app(create_app(Extractor.load(extractor_directory), "secret")) as url:
        assert httpx.get(f"{url}/info", headers=headers).status_code == 200


@contextmanager
def open_stalled_upload(url, path="/extract"):
    """Send request headers without the body, and yield the response stream once it is awaited."""
    request = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        "Content-Length: 100\r\nExpect: 100-continue\r\n\r\n"
    )
    address = "127.0.0.1", httpx.URL(url).port
    with socket.create_connection(address, 20) as connection, connection.makefile("rb") as stream:
        connection.sendall(request.encode())
        assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        yield stream


@pytest.mark.parametrize("path", ["/extract", "/classify"])
def test_stalled_upload_times_out_and_releases_its_slot(url, client, monkeypatch, path):
    monkeypatch.setattr(middleware, "BODY_IDLE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(middleware, "MAX_CONCURRENT_UPLOADS", 1)
    with open_stalled_upload(url, path) as stream:
        assert stream.read().startswith(b"HTTP/1.1 408")
    assert client.post("/extract", files=[VALID_FILE]).status_code == 200


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_statuses"),
    [
        ("MAX_CONCURRENT_UPLOADS", 1, (503, 503)),
        ("MAX_PENDING_REQUESTS", 1, (200, 200)),
        ("MAX_PENDING_REQUESTS", 0, (200, 503)),
        ("MAX_PENDING_SMALL_REQUESTS", 0, (503, 200)),
        ("MAX_BUFFERED_BYTES", 3 * MAX_SMALL_BODY_BYTES, (200, 200)),
        ("MAX_BUFFERED_BYTES", 0, (200, 503)),
    ],
)
def test_uploads_and_small_and_large_requests_have_separate_limits(
    url, client, monkeypatch, limit_name, limit, expected_statuses
):
    monkeypatch.setattr(middleware, limit_name, limit)
    texts = "a", " " * 2 * MAX_SMALL_BODY_BYTES
    with open_stalled_upload(url):
        for _ in range(2):
            for text, expected_status in zip(texts, expected_statuses, strict=True):
                response = client.post("/extract", json={"text": text})
                assert response.status_code == expected_status
                assert response.is_success or "limit" in response.json()["detail"]
        assert client.get("/health").status_code == 200


def test_large_file_parsing_blocks_no_other_request(client, monkeypatch):
    parsing_started, others_completed = Event(), Event()
    read_document = uploads.read_document

    def read_after_others(name, data):
        if name == "large.txt":
            parsing_started.set()
            assert others_completed.wait(20)
        return read_document(name, data)

    monkeypatch.setattr(uploads, "read_document", read_after_others)
    with ThreadPoolExecutor(1) as pool:
        files = [("file", ("large.txt", b" " * 200_000))]
        large_request = pool.submit(client.post, "/extract", files=files)
        assert parsing_started.wait(20)
        assert client.get("/health").status_code == 200
        assert client.post("/extract", files=[VALID_FILE]).status_code == 200
        others_completed.set()
        assert large_request.result().status_code == 200


def test_batched_requests_get_the_same_responses_as_alone(extractor_directory, monkeypatch):
    extractor = Extractor.load(extractor_directory)
    texts = [record.text for record in RECORDS]
    requests = [{"json": {"text": text}} for text in texts] + [
        {"json": {"texts": []}},
        {"json": {"text": texts[0]}, "params": {"format": "graph"}},
        {"json": {"text": texts[0]}, "params": {"infer": True}},
        {"json": {"text": texts[0]}, "params": {"subject": "FIN7"}},
        {"json": {"texts": texts[:3]}, "params": {"min_score": 1}},
        {"json": {"text": "TLP:RED\n\nFIN7 used Carbanak."}},
        {"files": [CORRUPT_FILE, VALID_FILE]},
    ]
    batch_sizes, extract_documents = [], extractor.extract_documents

    def extract_slowly(documents, **options):
        batch_sizes.append(len(documents))
        time.sleep(0.05)  # lets the other requests queue
        return extract_documents(documents, **options)

    async def send_requests():
        transport = httpx.ASGITransport(create_app(extractor))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            alone = [await client.post("/extract", **request) for request in requests]
            monkeypatch.setattr(extractor, "extract_documents", extract_slowly)
            return alone, await asyncio.gather(
                *(client.post("/extract", **request) for request in requests)
            )

    alone, together = asyncio.run(send_requests())
    assert [response.json() for response in together] == [response.json() for response in alone]
    assert max(batch_sizes) >= len(texts) / 2


def test_shutdown_ends_current_and_later_requests_with_json_503(extractor_directory):
    shutdown, upload_started = ShutdownSignal(), asyncio.Event()
    app = create_app(Extractor.load(extractor_directory), shutdown=shutdown)

    async def stream_stalled_body():
        upload_started.set()
        yield b"{"
        await asyncio.sleep(60)

    async def send_requests():
        transport, headers = httpx.ASGITransport(app), {"Content-Type": "application/json"}
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            upload = asyncio.create_task(
                client.post("/extract", content=stream_stalled_body(), headers=headers)
            )
            await upload_started.wait()
            shutdown.begin_shutdown()
            return await upload, await client.get("/health")

    for response in asyncio.run(send_requests()):
        assert response.status_code == 503
        assert response.json() == {"detail": "The server is shutting down."}


@pytest.mark.parametrize(
    ("response", "expected_status", "expected_detail"),
    [
        (
            PlainTextResponse("Path not found.", 404),
            503,
            "The server is starting or shutting down.",
        ),
        (PlainTextResponse("Request dropped.", 503), 503, "No replica is available."),
        (JSONResponse({"detail": "Not Found"}, 404), 404, "Not Found"),
    ],
)
def test_only_plain_text_proxy_errors_are_converted(response, expected_status, expected_detail):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(ProxyErrorMiddleware(response)))
    converted = asyncio.run(client.get("http://localhost/"))
    assert (converted.status_code, converted.json()["detail"]) == (expected_status, expected_detail)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(url, tmp_path):
    options = "--checks=not_a_server_error", "--max-examples=150", "--seed=0"
    result = run_process(BIN / "schemathesis", "run", f"{url}/openapi.json", *options, cwd=tmp_path)
    assert "Tested: 8" in result.stdout
