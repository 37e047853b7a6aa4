"""Measures the throughput, latency and memory of `threatweave serve` under concurrent load.

python benchmarks/concurrency.py MODEL
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import cycle, islice
from statistics import median
from typing import Any, NamedTuple

import psutil
from aiohttp import ClientSession, ClientTimeout, TCPConnector
from interfaces import SENTENCE, start_server

from threatweave.models.text.sentences import split_sentences
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.serve.http.schemas import LIMITS

CLIENT_COUNT = 64
SENTENCE_COUNT = 512
REPEAT_COUNT = 3
LONG_REQUEST_COUNT = 20
LONG_REQUEST_SENTENCE_COUNT = 3000
PROBE_COUNT = 100
PROBE_DURATION_SECONDS = 10
PROBE_INTERVAL_SECONDS = 0.1

type JsonRecord = dict[str, Any]


class Measurement(NamedTuple):
    """The records of one run, its duration, and the CPU time of all of the server's processes."""

    records: list[JsonRecord]
    seconds: float
    cpu_seconds: float


def get_server_cpu_seconds() -> float:
    """Return the total CPU time of the server's processes."""
    processes = psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def get_replica_megabytes() -> float:
    """Return the resident memory of the replica."""
    processes = psutil.Process().children(recursive=True)
    (replica,) = (process for process in processes if "ServeReplica" in "".join(process.cmdline()))
    return replica.memory_info().rss / 1e6


async def extract_texts(session: ClientSession, texts: Sequence[str]) -> list[JsonRecord]:
    """Return the records of `texts` from one request."""
    async with session.post("/extract", json={"texts": texts}, raise_for_status=True) as response:
        records: list[JsonRecord] = (await response.json())["documents"]
        return records


async def extract_concurrently(session: ClientSession, texts: Sequence[str]) -> list[JsonRecord]:
    """Return the records of `texts` from `CLIENT_COUNT` clients that send one text at a time."""
    semaphore = asyncio.Semaphore(CLIENT_COUNT)

    async def extract_text(text: str) -> JsonRecord:
        async with semaphore:
            return (await extract_texts(session, [text]))[0]

    return await asyncio.gather(*map(extract_text, texts))


async def measure_run(run: Awaitable[list[JsonRecord]]) -> Measurement:
    """Await `run` and measure it."""
    start_cpu_seconds, start_time = get_server_cpu_seconds(), time.perf_counter()
    records = await run
    seconds = time.perf_counter() - start_time
    return Measurement(records, seconds, get_server_cpu_seconds() - start_cpu_seconds)


async def report_latency(label: str, send_request: Callable[[], Awaitable[object]]) -> None:
    """Print the latency of up to `PROBE_COUNT` sequential requests."""
    latencies_ms = []
    deadline = time.perf_counter() + PROBE_DURATION_SECONDS
    for _ in range(PROBE_COUNT):
        start_time = time.perf_counter()
        await send_request()
        latencies_ms.append((time.perf_counter() - start_time) * 1000)
        if time.perf_counter() > deadline:
            break
        await asyncio.sleep(PROBE_INTERVAL_SECONDS)
    print(
        f"{label}: median {median(latencies_ms):.0f} ms, maximum {max(latencies_ms):.0f} ms "
        f"({len(latencies_ms)} requests)"
    )


def remove_scores(value: Any) -> Any:
    """Return the JSON value `value` without its `score` keys."""
    if isinstance(value, dict):
        return {key: remove_scores(item) for key, item in value.items() if key != "score"}
    return list(map(remove_scores, value)) if isinstance(value, list) else value


async def report_throughput(session: ClientSession, sentences: Sequence[str]) -> None:
    """Compare concurrent one-sentence requests with one request of all `sentences`."""
    await extract_concurrently(session, sentences[: 2 * CLIENT_COUNT])  # opens the connections
    runs = [
        (
            await measure_run(extract_texts(session, sentences)),
            await measure_run(extract_concurrently(session, sentences)),
        )
        for _ in range(REPEAT_COUNT)
    ]
    runs.sort(key=lambda run: run[0].seconds / run[1].seconds)
    single, concurrent = runs[REPEAT_COUNT // 2]
    for label, run in (("One request", single), (f"{CLIENT_COUNT} clients", concurrent)):
        print(
            f"{label}: {len(sentences) / run.seconds:.0f} sentences/s, "
            f"{run.cpu_seconds / len(sentences) * 1000:.1f} ms of server CPU time per sentence"
        )
    ratios = ", ".join(f"{first.seconds / second.seconds:.0%}" for first, second in runs)
    print(f"Throughput of {CLIENT_COUNT} clients relative to one request: {ratios}")
    pairs = zip(single.records, concurrent.records, strict=True)
    differing_pairs = [(first, second) for first, second in pairs if first != second]
    label_count = sum(remove_scores(one) != remove_scores(other) for one, other in differing_pairs)
    print(
        f"Of {len(sentences)} records, {label_count} differ in an entity or relation, "
        f"and {len(differing_pairs) - label_count} only in a score"
    )


@asynccontextmanager
async def send_long_requests(
    session: ClientSession, text: str, request_count: int
) -> AsyncIterator[list[asyncio.Task[None]]]:
    """Keep `request_count` clients busy within the block. A client stops at its first 503."""

    async def send_repeatedly() -> None:
        for _ in range(100):
            async with session.post("/extract", json={"text": text}) as response:
                await response.read()
                if response.status == 503:
                    assert (await response.json())["detail"]
                    return
                response.raise_for_status()

    tasks = [asyncio.create_task(send_repeatedly()) for _ in range(request_count)]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()  # closes the connection
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result


async def measure_drain_seconds(session: ClientSession, character_count: int) -> float:
    """Return the time until a blank text is served, which queues by length but needs no model."""
    start_time = time.perf_counter()
    for _ in range(600):
        async with session.post("/extract", json={"text": " " * character_count}) as response:
            if response.status != 503:
                response.raise_for_status()
                return time.perf_counter() - start_time
        await asyncio.sleep(PROBE_INTERVAL_SECONDS)
    raise TimeoutError("The queue was still full 60 seconds after its clients disconnected.")


async def run_benchmarks(url: str, sentences: Sequence[str]) -> None:
    """Print each measurement of the server at `url`."""
    long_text = " ".join(islice(cycle(sentences), LONG_REQUEST_SENTENCE_COUNT))
    connector, timeout = TCPConnector(limit=0), ClientTimeout(total=600)
    # aiohttp, which Ray Serve installs, takes far less of the shared CPUs per request than httpx.
    async with ClientSession(url, connector=connector, timeout=timeout) as session:

        async def send_sentence() -> None:
            await extract_texts(session, [SENTENCE])

        async def check_health() -> None:
            async with session.get("/health", raise_for_status=True) as response:
                await response.read()

        await send_sentence()
        initial_megabytes = get_replica_megabytes()
        await report_latency("One sentence, idle server", send_sentence)
        await report_throughput(session, list(islice(cycle(sentences), SENTENCE_COUNT)))
        async with send_long_requests(session, long_text, LONG_REQUEST_COUNT):
            await report_latency(f"One sentence beside {LONG_REQUEST_COUNT} long", send_sentence)
        async with send_long_requests(session, long_text, LIMITS["queue"] + 10) as tasks:
            await asyncio.wait(tasks, timeout=60, return_when=asyncio.FIRST_COMPLETED)
            await report_latency("/health with a full queue", check_health)
            print(f"Rejected with a JSON 503: {sum(map(asyncio.Task.done, tasks))} of {len(tasks)}")
            full_megabytes = get_replica_megabytes()
        drain_seconds = await measure_drain_seconds(session, len(long_text))
        print(f"Queue empty {drain_seconds:.1f} s after its clients disconnected")
        print(
            f"Replica memory: {initial_megabytes:.0f} MB at the start, {full_megabytes:.0f} MB "
            f"with a full queue, {get_replica_megabytes():.0f} MB at the end"
        )


def main(model_name: str) -> None:
    """Serve `model_name`, and measure it on the dev sentences of `threat-reports`."""
    sentences = [
        record.text[span.start : span.end]
        for record in load_corpus("threat-reports").get_split("dev")
        for span in split_sentences(record.text)
    ]
    with start_server(model_name) as client:
        asyncio.run(run_benchmarks(str(client.base_url), sentences))


if __name__ == "__main__":
    main(*sys.argv[1:])
