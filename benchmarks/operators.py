"""Prints each torch operator's share of the extraction time, on two reports of threat-documents.

python benchmarks/operators.py MODEL
"""

import sys

from baseline import time_call
from torch.profiler import ProfilerActivity, profile

from threatweave.platform.datasets.catalog import load_corpus
from threatweave.serve import Extractor

OPERATOR_COUNT = 8


def main(model_name: str) -> None:
    """Print the operators that take the most time, and the share of all operators."""
    model = Extractor.load(model_name, techniques="off").model
    records = load_corpus("threat-documents").get_split("dev")[:2]
    model.predict(records[-1:])  # warm-up
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        _, seconds = time_call(model.predict, records)
    shares = {
        event.key: event.self_cpu_time_total / 1e6 / seconds for event in profiler.key_averages()
    }
    for name in sorted(shares, key=shares.__getitem__, reverse=True)[:OPERATOR_COUNT]:
        print(f"{name:32} {shares[name]:4.0%}")
    print(f"{'All operators':32} {sum(shares.values()):4.0%}")


if __name__ == "__main__":
    main(sys.argv[1])
