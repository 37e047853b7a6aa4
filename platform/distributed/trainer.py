"""The Ray Train run of one job."""

import os
import signal
import threading
from collections.abc import Sequence
from typing import Any

from ray.train.torch import TorchTrainer
from ray.train.v2.api.callback import UserCallback
from ray.train.v2.api.config import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from threatweave.models.common.errors import UserError
from threatweave.platform.cluster.ray_patches import propagate_cluster_address
from threatweave.platform.distributed.job import MAX_FAILURES, Job, Recovery
from threatweave.platform.distributed.torch_backend import LoopbackTorchConfig
from threatweave.platform.training.results import TrainingResult

# Ray Train reads these in the process that calls `fit`, which on a cluster is not the driver.
_DEFAULT_ENVIRONMENT = {
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",  # fills the dashboard's Train view
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # Ray accepts one report per interval
}


class WorkerLostError(UserError):
    """A run has used up its restarts. Its checkpoint is kept for `--resume`."""


def run_job(
    job: Job, callbacks: Sequence[UserCallback] = (), max_failures: int = MAX_FAILURES
) -> TrainingResult | None:
    """Run or resume `job`, and return its result unless `job.options.evaluate` is false."""
    for name, value in _DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    propagate_cluster_address()
    allocation, storage = job.allocation, job.context.storage
    trainer = TorchTrainer(
        _train_on_worker,  # type: ignore[arg-type]  # Ray does not annotate return values
        train_loop_config={"job": job},
        torch_config=LoopbackTorchConfig(),
        scaling_config=ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=bool(allocation.gpus),
            resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
        ),
        run_config=RunConfig(  # type: ignore[arg-type]  # Ray annotates the version 1 class
            name=job.run_name,
            storage_path=storage.path,
            storage_filesystem=storage.filesystem,
            checkpoint_config=CheckpointConfig(num_to_keep=1),
            failure_config=FailureConfig(max_failures=max_failures),
            callbacks=[_FailureCallback(job), *callbacks],
        ),
    )
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        result: TrainingResult | None = trainer.fit().return_value  # type: ignore[attr-defined]
    except ControllerError as error:
        raise UserError(f"Training {job.family} failed: {error.controller_failure}") from error
    except WorkerGroupError as error:
        cause = next(iter(error.worker_failures.values()), error)
        raise make_worker_lost_error(job.family, cause) from error
    finally:
        # The handler that `fit` installs refers to the controller, and keeps that process alive.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, sigint_handler)
    return result


def make_worker_lost_error(family: str, cause: object) -> WorkerLostError:
    """Return the error for a run of `family` that has exceeded `MAX_FAILURES`."""
    return WorkerLostError(
        f"Training {family} lost its worker {MAX_FAILURES + 1} times, which can mean that a node "
        f"ran out of memory. The last error: {cause}"
    )


class _FailureCallback(UserCallback):
    """Limits restarts to failures that a restart can fix."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """Raise a worker's `UserError` in the controller, which Ray Train does not retry."""
        for error in worker_exceptions.values():
            if isinstance(error, UserError):
                raise error
        self._job.publish_event(Recovery("lost its worker"))


def _train_on_worker(config: dict[str, Job]) -> TrainingResult | None:
    # Imported here so that only the workers pay for importing the models.
    import ray.train

    from threatweave.platform.distributed.worker import train_model

    return train_model(config["job"], ray.train.get_checkpoint(), ray.train.report)
