"""Hyperparameter search with Ray Tune.

MLflow holds the state of a search, and each driver starts a new `Tuner` from it.
`Tuner.restore` would repeat trials after a killed driver, and cannot extend a search.
"""

import math
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import optuna
from ray import tune

from threatweave.platform.cluster.resources import ResourceAllocation, get_driver_node_selector
from threatweave.platform.cluster.storage import StorageDirectory
from threatweave.platform.distributed.job import MAX_FAILURES, Job
from threatweave.platform.distributed.progress import ProgressMonitor
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.tuning.scheduler import build_scheduler
from threatweave.platform.tuning.search_space import SearchSpace
from threatweave.platform.tuning.searcher import UniquePointSearch, create_study
from threatweave.platform.tuning.trial import TRIAL_NUMBER_KEY, make_trial_job_id, run_trial
from threatweave.platform.tuning.trial_history import TrialRecord, read_trials
from threatweave.platform.tuning.trial_logger import SEARCH_SECONDS_TAG, TrialLogger

STUDY_ARTIFACT = "optuna.db"


def run_search(
    space: SearchSpace, sweep_run: TrackedRun, template: Job, monitor: ProgressMonitor
) -> None:
    """Run the trials of `space` that `sweep_run` lacks, as variations of `template`."""
    history = read_trials(sweep_run.id)
    start_time = time.time() - float(sweep_run.tags.get(SEARCH_SECONDS_TAG, 0))
    deadline = start_time + 60 * space.minutes if space.minutes else math.inf
    searcher = UniquePointSearch(space, history, deadline)
    if searcher.remaining_count:
        allocation, storage = template.allocation, template.context.storage
        trainable = tune.with_parameters(run_trial, template=_add_checkpoints(template, history))
        finished_curves = (trial.read_best_curve() for trial in history if trial.dev_f1 is not None)
        logger = TrialLogger(sweep_run, template, monitor, space.trials, start_time)
        tuner = tune.Tuner(
            tune.with_resources(trainable, _build_trial_resources(allocation)),
            tune_config=tune.TuneConfig(
                num_samples=searcher.remaining_count,
                max_concurrent_trials=allocation.max_concurrent_runs,
                search_alg=searcher,
                scheduler=build_scheduler(space, finished_curves),
                # A trial with several workers must exit for Ray Train to release them.
                reuse_actors=allocation.workers == 1,
                trial_name_creator=lambda trial: f"trial-{trial.config[TRIAL_NUMBER_KEY]}",
                trial_dirname_creator=str,
            ),
            run_config=tune.RunConfig(
                name=f"{space.family}-search-{uuid.uuid4().hex[:8]}",
                storage_path=storage.path,
                storage_filesystem=storage.filesystem,
                stop=lambda trial_id, result: time.time() > deadline,
                checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
                failure_config=tune.FailureConfig(max_failures=MAX_FAILURES),
                callbacks=[logger],
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        finally:
            logger.mark_open_runs_killed()
    _log_study(space, sweep_run)


def _build_trial_resources(allocation: ResourceAllocation) -> tune.PlacementGroupFactory:
    if allocation.workers == 1:
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])
    # Ray Train reserves the workers' resources. Any CPU fraction here would block one of them.
    return tune.PlacementGroupFactory(
        [{"memory": 2**20}], bundle_label_selector=[get_driver_node_selector()]
    )


def _add_checkpoints(template: Job, history: Sequence[TrialRecord]) -> Job:
    """Return `template` with the paths of the interrupted trials' checkpoints that still exist."""
    storage = template.context.storage
    paths = template.context.checkpoint_paths | {
        make_trial_job_id(template, trial.number): trial.checkpoint_path
        for trial in history
        if trial.is_interrupted
        and trial.checkpoint_path.startswith(storage.path)
        and StorageDirectory(storage.filesystem, trial.checkpoint_path).list_files()
    }
    return replace(template, context=replace(template.context, checkpoint_paths=paths))


def _log_study(space: SearchSpace, sweep_run: TrackedRun) -> None:
    """Log every trial of the sweep as an Optuna study in SQLite."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / STUDY_ARTIFACT
        storage = optuna.storages.RDBStorage(f"sqlite:///{path}")
        create_study(space, read_trials(sweep_run.id), storage)
        storage.engine.dispose()
        sweep_run.client.log_artifact(sweep_run.id, str(path))
