"""The driver's side of job events: MLflow metrics, progress bars, and progress lines for logs."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread
from typing import Any

from ray.exceptions import RayError
from ray.util.queue import Empty, Queue
from tqdm import tqdm

from threatweave.platform.cluster.resources import (
    describe_pending_resources,
    get_driver_node_selector,
)
from threatweave.platform.distributed.job import Phase, Recovery
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.training.results import EpochResult, StepMetrics

log = logging.getLogger(__name__)

_STATUS_INTERVAL_SECONDS = 15
_BAR_FORMAT = "{desc:<18} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_FLUSH, _STOP = "flush", "stop"  # events from the driver to its own listener thread


@dataclass
class _JobProgress:
    """The latest known state of a job."""

    run: TrackedRun
    title: str
    bar: tqdm[Any]
    status: str = "starting"
    first_step: tuple[int, float] | None = None  # the first reported step, and its time

    def record_step(self, metrics: StepMetrics) -> None:
        """Update `status` and `bar`."""
        self.bar.update(metrics.step / metrics.total_steps - self.bar.n)
        self.status = f"step {metrics.step} of {metrics.total_steps}, loss {metrics.loss:.3g}"
        self.first_step = self.first_step or (metrics.step, time.monotonic())
        start_step, start_time = self.first_step
        if metrics.step > start_step:
            step_seconds = (time.monotonic() - start_time) / (metrics.step - start_step)
            remaining_seconds = step_seconds * (metrics.total_steps - metrics.step)
            self.status += f", ETA {tqdm.format_interval(remaining_seconds)}"


class ProgressMonitor:
    """Consumes `StepMetrics`, `EpochResult`, `Phase` and `Recovery` events in a thread.

    Only the driver writes to MLflow, so workers do not need access to it.
    """

    def __init__(self, command_name: str) -> None:
        self.events = Queue(
            actor_options={
                "name": f"{command_name} progress",
                "num_cpus": 0,
                "label_selector": get_driver_node_selector(),
            }
        )
        self._jobs: dict[str, _JobProgress] = {}
        self._phase = "starting"
        self._is_terminal = sys.stderr.isatty()
        self._flushed = Event()
        self._listener = Thread(target=self._receive_events, daemon=True)
        self._listener.start()

    def set_phase(self, description: str) -> None:
        """Log the command's current phase, which is repeated while no job is running."""
        self._phase = description
        log.info("Phase: %s", description)

    def register_job(self, job_id: str, run: TrackedRun, title: str) -> None:
        """Log the events of `job_id` to `run`, and show its progress as `title`."""
        has_bar = self._is_terminal and log.isEnabledFor(logging.INFO)
        bar = tqdm(desc=run.name, total=1, leave=False, disable=not has_bar, bar_format=_BAR_FORMAT)
        self._jobs[job_id] = _JobProgress(run, title, bar)

    def unregister_job(self, job_id: str) -> None:
        """Wait until the published events of `job_id` are logged, then stop showing it."""
        self._flushed.clear()
        self.events.put((job_id, _FLUSH))
        while self._listener.is_alive() and not self._flushed.wait(1):
            pass
        self._jobs.pop(job_id).bar.close()

    def close(self) -> None:
        """Log the remaining events, and stop the listener thread and the queue."""
        with suppress(RayError):  # Ctrl-C may already have stopped the queue
            self.events.put(("", _STOP))
        self._listener.join()
        self.events.shutdown(force=True)
        for job in self._jobs.values():
            job.bar.close()

    def _receive_events(self) -> None:
        next_status_time = time.monotonic() + _STATUS_INTERVAL_SECONDS
        while True:
            if time.monotonic() >= next_status_time:
                next_status_time = time.monotonic() + _STATUS_INTERVAL_SECONDS
                self._log_status()
            try:
                job_id, event = self.events.get(timeout=max(1, next_status_time - time.monotonic()))
            except Empty:
                continue
            except RayError:
                return
            if event == _STOP:
                return
            if event == _FLUSH:
                self._flushed.set()
            elif job := self._jobs.get(job_id):
                try:
                    self._handle_event(job, event)
                except Exception as error:  # a gap in a curve must not stop the training
                    log.warning("Cannot log the metrics of %s: %s", job.run.name, error)

    def _handle_event(self, job: _JobProgress, event: object) -> None:
        match event:
            case Phase(description):
                job.status = description
            case Recovery(description, history):
                job.status, job.first_step = description, None
                log.warning("%s %s.", job.run.name, description)
                for result in history:
                    job.run.log_epoch(result)
            case StepMetrics():
                job.record_step(event)
                job.run.log_step(event)
            case EpochResult(epoch=epoch, selection_metric=dev_f1):
                job.bar.set_postfix_str(f"dev F1 {dev_f1:.1f}")
                if not self._is_terminal:
                    log.info("%s, epoch %d: dev F1 %.1f", job.run.name, epoch, dev_f1)
                job.run.log_epoch(event)

    def _log_status(self) -> None:
        """Log pending resources and, where there are no bars, the status of each job."""
        if resources := describe_pending_resources():
            log.info("Ray is waiting for %s.", resources)
        if not self._is_terminal:
            lines = [f"{job.title}: {job.status}" for job in list(self._jobs.values())]
            for line in lines or [f"Phase: {self._phase}"]:
                log.info("%s", line)


@contextmanager
def start_monitor(command_name: str) -> Iterator[ProgressMonitor]:
    """Run a `ProgressMonitor` for the duration of the block."""
    monitor = ProgressMonitor(command_name)
    try:
        yield monitor
    finally:
        monitor.close()
