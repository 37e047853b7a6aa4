"""Measures the peak memory of `threatweave extract` over 10,000 and 100,000 sentences.

python benchmarks/memory.py MODEL
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from threatweave.platform.datasets.catalog import load_corpus

SENTENCES_PER_REPORT = 250


def main(model_name: str) -> None:
    """Print the peak resident memory at each input size."""
    texts = [record.text for record in load_corpus("threat-reports").get_split("train")]
    for sentence_count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as directory:
            for start in range(0, sentence_count, SENTENCES_PER_REPORT):
                indices = range(start, start + SENTENCES_PER_REPORT)
                report = "\n\n".join(texts[index % len(texts)] for index in indices)
                Path(directory, f"{start}.txt").write_text(report, encoding="utf-8")
            command = [Path(sys.executable).with_name("threatweave"), "extract", directory]
            process = subprocess.Popen([*command, "--model", model_name], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
        print(f"{sentence_count:,} sentences: {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
