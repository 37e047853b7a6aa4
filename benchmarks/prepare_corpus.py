"""Measures the time and memory needed to prepare a large corpus.

python benchmarks/prepare_corpus.py [SENTENCE_COUNT]...

Preparation is what `train` does with a file before Ray starts. Each size runs in a new process.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from threatweave.platform.datasets.analysis.recall_ceiling import check_recall_ceilings
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.training.config import DEFAULT_PRESET, build_configs


def write_corpus(path: Path, sentence_count: int) -> None:
    """Write `starter` repeatedly as JSONL, with unique texts and ten sentences per document."""
    items = [record.to_json() for record in load_corpus("starter").get_split("train")]
    with path.open("w", encoding="utf-8") as file:
        for index, item in enumerate(islice(cycle(items), sentence_count)):
            # One emoji is the worst case: Python then stores four bytes per character.
            text = f"{item['text'][:-1]} ({index or '🐼'})."
            row = item | {"id": str(index), "document": str(index // 10), "text": text}
            print(json.dumps(row, ensure_ascii=False), file=file)


@contextmanager
def print_duration(step: str) -> Iterator[None]:
    """Print the CPU time and wall-clock time of the block."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(f"  {step:24}{cpu_seconds:7.1f} s CPU{wall_seconds:7.1f} s wall", flush=True)


def measure_preparation(path: Path) -> None:
    """Print the time of each preparation step and the peak memory."""
    with print_duration("read, check and split"):
        corpus = load_corpus(str(path))
    with print_duration("labels and hashes"):
        schema, _ = corpus.schema, corpus.hashes
    with print_duration("recall ceiling"):
        check_recall_ceilings(
            build_configs("hdim-jer", DEFAULT_PRESET, {}), corpus.get_split("train"), schema
        )
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    print(f"  peak memory {peak_bytes / 1e9:.2f} GB", flush=True)


def main() -> None:
    """Measure each corpus size."""
    for sentence_count in map(int, sys.argv[1:] or (250_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as pool:
            path = Path(directory) / "corpus.jsonl"
            write_corpus(path, sentence_count)
            print(f"{sentence_count:,} sentences, {path.stat().st_size / 1e6:.0f} MB", flush=True)
            pool.submit(measure_preparation, path).result()


if __name__ == "__main__":
    main()
