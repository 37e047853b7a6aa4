"""Latency, throughput and memory measurements, as in Table 7 of the HDIM-JER paper."""

import resource
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.data.records import Record

_LATENCY_RECORD_COUNT = 32
_THROUGHPUT_BATCH_COUNT = 16
_THROUGHPUT_BATCH_SIZE = 16


def measure_peak_memory_gb(device: torch.device) -> float:
    """Return the peak GPU memory since the last call or, on a CPU, the process's peak RSS."""
    if device.type != "cuda":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    peak_bytes = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return peak_bytes / 1e9


def profile_prediction(
    model: TrainableModel[Any, Any], records: Sequence[Record]
) -> dict[str, float]:
    """Measure end-to-end single-record latency, batched throughput and peak GPU memory."""

    def time_prediction(batch: Sequence[Record]) -> float:
        start_time = time.perf_counter()
        model.predict(batch)
        return time.perf_counter() - start_time

    device = model.encoder.device
    measure_peak_memory_gb(device)  # resets the GPU's peak
    latency = median(time_prediction([record]) for record in records[:_LATENCY_RECORD_COUNT])
    sample = records[: _THROUGHPUT_BATCH_COUNT * _THROUGHPUT_BATCH_SIZE]
    total_seconds = sum(
        time_prediction(sample[start : start + _THROUGHPUT_BATCH_SIZE])
        for start in range(0, len(sample), _THROUGHPUT_BATCH_SIZE)
    )
    metrics = {"latency_ms": 1000 * latency, "records_per_second": len(sample) / total_seconds}
    if device.type == "cuda":
        metrics["prediction_gb"] = measure_peak_memory_gb(device)
    return metrics
