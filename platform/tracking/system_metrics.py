"""Periodic logging of this machine's CPU, memory, disk, network and GPU usage to a run."""

import time
from contextlib import suppress
from threading import Event, Thread

from threatweave.serve.registry.client import get_mlflow_client, get_tracking_uri
from threatweave.serve.registry.connection import ServerUnreachableError


class SystemMetricsLogger:
    """Logs the samples of MLflow's `SystemMetricsMonitor` from a thread until `stop` is called.

    The monitor's own thread is not used, because it exits at the first failed request.
    """

    def __init__(self, run_id: str, start_time_ms: int) -> None:
        self._client = get_mlflow_client()
        from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

        self._run_id = run_id
        self._start_time_ms = start_time_ms
        self._monitor = SystemMetricsMonitor(run_id, tracking_uri=get_tracking_uri())
        self._stopped = Event()
        Thread(target=self._log_samples, daemon=True).start()

    def stop(self) -> None:
        """Take no more samples."""
        self._stopped.set()

    def _log_samples(self) -> None:
        from mlflow.entities import Metric

        while not self._stopped.wait(self._monitor.sampling_interval):
            self._monitor.collect_metrics()
            timestamp_ms = int(time.time() * 1000)
            step = (timestamp_ms - self._start_time_ms) // 1000  # increases across resumptions
            metrics = [
                Metric(f"system/{name}", value, timestamp_ms, step)
                for name, value in self._monitor.aggregate_metrics().items()
            ]
            for resource_monitor in self._monitor.monitors:
                resource_monitor.clear_metrics()
            with suppress(ServerUnreachableError):  # the command itself reports it
                self._client.log_batch(self._run_id, metrics)
