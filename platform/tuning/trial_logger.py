"""The Tune callback that gives each trial one MLflow run.

Tune's `MLflowLoggerCallback` would create a second run for a trial that resumes.
"""

import json
import logging
import time
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Trial

from threatweave.platform.cluster.storage import StorageDirectory
from threatweave.platform.distributed.job import Job, Recovery
from threatweave.platform.distributed.progress import ProgressMonitor
from threatweave.platform.distributed.trainer import WorkerLostError, make_worker_lost_error
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.tuning.dimension import format_hyperparameters
from threatweave.platform.tuning.trial import (
    ERROR_KEY,
    TRIAL_NUMBER_KEY,
    create_trial_job,
    get_hyperparameters,
)
from threatweave.platform.tuning.trial_history import CHECKPOINT_TAG, HYPERPARAMETERS_TAG

log = logging.getLogger(__name__)

SEARCH_SECONDS_TAG = "search_seconds"


class TrialLogger(tune.Callback):
    """Logs trials as children of `sweep_run`, and the time since `start_time` as its tag."""

    def __init__(
        self,
        sweep_run: TrackedRun,
        template: Job,
        monitor: ProgressMonitor,
        trial_count: int,
        start_time: float,
    ) -> None:
        self._sweep_run = sweep_run
        self._template = template
        self._monitor = monitor
        self._trial_count = trial_count
        self._start_time = start_time
        self._open_runs: dict[str, TrackedRun] = {}  # by Tune's trial ID

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for `Tuner.restore`, which is not used

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """Create or reopen the trial's run, unless Tune is restarting the trial."""
        if trial.trial_id in self._open_runs:
            return
        job = create_trial_job(self._template, trial.config)
        hyperparameters = get_hyperparameters(trial.config)
        run = self._sweep_run.open_child(f"trial {trial.config[TRIAL_NUMBER_KEY]}", "trial")
        self._open_runs[trial.trial_id] = run
        run.set_tag(HYPERPARAMETERS_TAG, json.dumps(hyperparameters, sort_keys=True))
        run.log_settings(job.family, job.values)
        title = f"{run.name} of {self._trial_count} ({format_hyperparameters(hyperparameters)})"
        log.info("%s: starting", title)
        self._monitor.register_job(job.id, run, title)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Any, **_: Any
    ) -> None:
        """Record the elapsed time, which counts toward `minutes` after a resume."""
        self._sweep_run.set_tag(SEARCH_SECONDS_TAG, round(time.time() - self._start_time))

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Any, **_: Any
    ) -> None:
        """Record the location of the checkpoint for the next driver."""
        self._open_runs[trial.trial_id].set_tag(CHECKPOINT_TAG, checkpoint.path)

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """Report that Tune restarts the trial. A trial with several workers reports that itself."""
        if self._template.allocation.workers == 1:
            create_trial_job(self._template, trial.config).publish_event(
                Recovery("lost its worker")
            )

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        """End the run of a trial that has finished, was pruned, or has reported an error."""
        self._end_trial(trial, trial.last_result.get(ERROR_KEY))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        """End the run of a trial that has used up its restarts."""
        # `trial.get_error` reads a copy in storage that may not exist yet.
        error_file = trial.pickled_error_file
        error = cloudpickle.loads(Path(error_file).read_bytes()) if error_file else "unknown"
        cause = getattr(error, "cause", error)
        if not isinstance(cause, WorkerLostError):
            cause = make_worker_lost_error(self._template.family, cause)
        self.on_trial_start(iteration, trials, trial)
        self._end_trial(trial, cause)

    def mark_open_runs_killed(self) -> None:
        """End the runs of the trials that were interrupted."""
        for run in self._open_runs.values():
            run.end("KILLED")

    def _end_trial(self, trial: Trial, error: object) -> None:
        job, run = create_trial_job(self._template, trial.config), self._open_runs[trial.trial_id]
        self._monitor.unregister_job(job.id)
        description = f"{run.name} ({format_hyperparameters(get_hyperparameters(trial.config))})"
        if error:
            run.fail(error)
            log.warning("%s failed: %s", description, error)
        else:
            dev_f1, epoch = trial.last_result["best"], trial.last_result["epoch"]
            run.log_metrics({"best": dev_f1})
            run.set_tag("stopped_early", epoch < job.values["epochs"])
            run.end("FINISHED")
            log.info("%s: dev F1 %.1f by epoch %d", description, dev_f1, epoch)
        del self._open_runs[trial.trial_id]
        job.delete_checkpoints()
        if path := run.tags.get(CHECKPOINT_TAG):
            StorageDirectory(job.context.storage.filesystem, path).delete()
