"""The function that Ray Tune runs for each trial."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ray import train, tune
from ray.tune.integration.ray_train import TuneReportCallback

from threatweave.models.common.errors import UserError
from threatweave.platform.distributed.job import Job

TRIAL_NUMBER_KEY = "trial_number"  # in a trial's config; the other keys are hyperparameters
ERROR_KEY = "error_message"  # in the last result of a trial that raised `UserError`


def get_hyperparameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the searched settings in a trial's `config`."""
    return {key: value for key, value in config.items() if key != TRIAL_NUMBER_KEY}


def make_trial_job_id(template: Job, number: int) -> str:
    """Return the job ID of the trial `number`, which is the same for every driver."""
    return f"{template.id}-{number}"


def create_trial_job(template: Job, config: Mapping[str, Any]) -> Job:
    """Apply a trial's `config` to `template`."""
    number = config[TRIAL_NUMBER_KEY]
    return replace(
        template,
        id=make_trial_job_id(template, number),
        name=f"{template.family} trial {number}",
        values=template.values | get_hyperparameters(config),
    )


def run_trial(config: dict[str, Any], template: Job) -> None:
    """Train in the trial's own process or, with several workers, through Ray Train."""
    from threatweave.platform.distributed.trainer import WorkerLostError, run_job
    from threatweave.platform.distributed.worker import train_model

    job = create_trial_job(template, config)
    try:
        if job.allocation.workers > 1:
            # Tune does the retries: one by Ray Train could race with the scheduler's stop.
            run_job(job, [TuneReportCallback()], max_failures=0)
        else:
            train_model(job, tune.get_checkpoint(), _report_to_tune)
    except WorkerLostError:
        raise
    except UserError as error:
        # Tune would retry an exception, but divergence or an oversized model would only recur.
        tune.report({ERROR_KEY: str(error), "epoch": 0, "best": math.nan})


def _report_to_tune(metrics: dict[str, float], checkpoint: train.Checkpoint | None) -> None:
    if checkpoint:
        checkpoint = tune.Checkpoint(checkpoint.path, checkpoint.filesystem)
    tune.report(metrics, checkpoint=checkpoint)
