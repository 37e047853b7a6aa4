"""Compares the latency and dev F1 of the Python API, the command line and HTTP.

python benchmarks/interfaces.py MODEL [REPORT]...
"""

import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from baseline import time_call

from threatweave.models.data.records import RECORD_ADAPTER
from threatweave.models.evaluation.metrics import score_records
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.serve import Extractor
from threatweave.serve.documents.discovery import read_reports

EXECUTABLE = str(Path(sys.executable).with_name("threatweave"))
SENTENCE = "APT28 used X-Agent against banks in Poland."
INDICATOR_LIST = "X-Agent samples and servers:\n\n" + "\n".join(
    f"{sha256(str(index).encode()).hexdigest()}\nmail-{index}[.]example-host[.]com"
    for index in range(1000)
)


def measure_latency[T](function: Callable[[T], object], argument: T, repeat_count: int) -> float:
    """Return the median duration of `function(argument)` in seconds."""
    return median(time_call(function, argument)[1] for _ in range(repeat_count))


@contextmanager
def start_server(model_name: str) -> Iterator[httpx.Client]:
    """Run `threatweave serve` for the duration of the block, and yield a client for it."""
    port = find_free_port()
    command = [EXECUTABLE, "serve", "--model", model_name, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the server did not start"
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)


def main(model_name: str, *report_paths: str) -> None:
    """Print the F1 and latencies of each interface, and the time to analyze each report."""
    extractor = Extractor.load(model_name)
    dev_records = load_corpus("threat-reports").get_split("dev")
    texts = [record.text for record in dev_records]
    medium_text = " ".join(texts[:300])
    long_text = "\n\n".join([medium_text] * 10)
    cases = [
        ("1 sentence", SENTENCE, 51),
        ("300 sentences", medium_text, 5),
        ("3,000 sentences", long_text, 1),
        ("2,000 indicators", INDICATOR_LIST, 3),
    ]
    with start_server(model_name) as client:

        def extract_over_http(body: dict[str, object]) -> Any:
            return client.post("/extract", json=body).raise_for_status().json()["documents"]

        def extract_with_cli(text: str) -> object:
            command = [EXECUTABLE, "extract", "-", "--model", model_name]
            return subprocess.run(command, input=text.encode(), capture_output=True, check=True)

        outputs = {"Python": extractor.extract(texts), "HTTP": extract_over_http({"texts": texts})}
        for interface, output in outputs.items():
            predicted = [RECORD_ADAPTER.validate_python(item) for item in output]
            scores = score_records(dev_records, predicted, extractor.model.schema.symmetric)
            print(f"{interface}: dev F1 {scores.entity.f1:.2f} / {scores.relation.f1:.2f}")
        for label, text, repeat_count in cases:
            python_seconds = measure_latency(extractor.extract, [text], repeat_count)
            http_seconds = measure_latency(extract_over_http, {"text": text}, repeat_count)
            cli_seconds = measure_latency(extract_with_cli, text, 1)
            print(
                f"{label}: Python {python_seconds * 1000:.0f} ms; "
                f"HTTP {http_seconds * 1000:.0f} ms, "
                f"{python_seconds / http_seconds:.0%} of that speed; "
                f"command line {cli_seconds:.1f} s, cold start"
            )
        latencies_ms = []
        with ThreadPoolExecutor(1) as pool:
            long_request = pool.submit(extract_over_http, {"text": long_text})
            while not wait([long_request], 0.1).done:
                seconds = measure_latency(extract_over_http, {"text": SENTENCE}, 1)
                latencies_ms.append(seconds * 1000)
        print(
            f"1 sentence during a 3,000-sentence request: median {median(latencies_ms):.0f} ms, "
            f"maximum {max(latencies_ms):.0f} ms"
        )

    def analyze_file(path: Path) -> object:
        return extractor.analyse([document for document, _ in read_reports(path)])

    for path in map(Path, report_paths):
        print(f"{path.name}, from file to graph: {measure_latency(analyze_file, path, 3):.2f} s")
    help_seconds = measure_latency(subprocess.check_output, [EXECUTABLE, "--help"], 5)
    print(f"--help: {help_seconds:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
