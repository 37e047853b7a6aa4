"""The training function that runs in a Ray Train worker or a Ray Tune trial."""

import gc
import importlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import ray
import torch
from ray.train import Checkpoint

from threatweave.models.base.predictor import Predictor
from threatweave.models.common.errors import UserError
from threatweave.models.nn.quantization import get_activation_ranges
from threatweave.models.serialization import save_model
from threatweave.platform.cluster.resources import ResourceAllocation
from threatweave.platform.cluster.storage import StorageDirectory
from threatweave.platform.distributed.checkpoint_budget import CheckpointBudget
from threatweave.platform.distributed.job import (
    CHECKPOINT_FILE,
    Job,
    JobContext,
    Phase,
    Recovery,
    make_weights_key,
)
from threatweave.platform.training.config import parse_config
from threatweave.platform.training.post_training import calibrate_and_evaluate, select_precision
from threatweave.platform.training.profiling import measure_peak_memory_gb, profile_prediction
from threatweave.platform.training.results import StepMetrics, TrainingResult
from threatweave.platform.training.trainer import Trainer

# `ray.train.report`, or its Tune equivalent: (metrics, checkpoint) -> None.
type Report = Callable[[dict[str, float], Checkpoint | None], None]


def train_model(job: Job, checkpoint: Checkpoint | None, report: Report) -> TrainingResult | None:
    """Train from `checkpoint`, and call `report` after each epoch. Rank 0 returns the result."""
    with _explain_out_of_memory():
        trainer = _build_trainer(job)
        if not checkpoint and (path := job.context.checkpoint_paths.get(job.id)):
            checkpoint = Checkpoint(path, job.context.storage.filesystem)
        if checkpoint:
            _load_checkpoint(job, trainer, checkpoint)
        _run_epochs(job, trainer, report)
        if trainer.rank or not job.options.evaluate:
            return None
        return _evaluate_and_save(job, trainer)


def prepare_process(allocation: ResourceAllocation, code_modules: Sequence[str]) -> torch.device:
    """Import the user's modules, set the thread count, and return the allocated device."""
    for name in code_modules:
        importlib.import_module(name)
    torch.set_num_threads(allocation.cpus)
    if not allocation.gpus:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            "Ray assigned a GPU that torch cannot use (torch.cuda.is_available() is False). "
            "Check the driver and torch's CUDA version, or specify --gpus=0."
        )
    # Tune reuses the process, so release the memory of the previous trial.
    gc.collect()
    torch.cuda.empty_cache()
    return torch.device("cuda")


def upload_model(model: Predictor, context: JobContext, job_id: str) -> None:
    """Save `model` in storage as the final model of `job_id`."""
    with tempfile.TemporaryDirectory() as directory:
        save_model(model, Path(directory), ray.get(context.corpus).origin)
        StorageDirectory.from_local(Path(directory)).copy_to(context.get_model_directory(job_id))


@contextmanager
def _explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_memory_error = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory_error and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            "It ran out of memory. Lower batch_pieces or width, or raise --gpus so that fewer "
            "runs share a GPU."
        ) from None


def _build_trainer(job: Job) -> Trainer:
    job.publish_event(Phase("loading the model"))
    device = prepare_process(job.allocation, job.context.code_modules)
    corpus = ray.get(job.context.corpus).unpack()
    config = parse_config(job.family, job.values)
    weights = ray.get(job.context.initial_weights[make_weights_key(job.family, job.values)])
    return Trainer(weights.build_model(config, corpus.schema).to(device), config.training, corpus)


def _load_checkpoint(job: Job, trainer: Trainer, checkpoint: Checkpoint) -> None:
    with checkpoint.as_directory() as directory:
        state = torch.load(Path(directory) / CHECKPOINT_FILE, "cpu", weights_only=True)
    trainer.load_state_dict(state)
    if not trainer.rank:
        job.publish_event(Recovery(f"resumes after epoch {len(trainer.history)}", trainer.history))


def _run_epochs(job: Job, trainer: Trainer, report: Report) -> None:
    """Train the remaining epochs. Only rank 0 publishes events and writes checkpoints."""
    is_rank_zero = not trainer.rank
    parameters = trainer.model.parameters()
    budget = CheckpointBudget(sum(tensor.numel() for tensor in parameters if tensor.requires_grad))

    def publish_step(metrics: StepMetrics) -> None:
        if is_rank_zero:
            job.publish_event(metrics)

    def get_metrics() -> dict[str, float]:
        assert trainer.best_epoch
        return {"epoch": len(trainer.history), "best": trainer.best_epoch.selection_metric}

    if trainer.history:  # early stopping may leave a resumed trial no epoch to report
        report(get_metrics(), None)
    for result in trainer.run_epochs(publish_step):
        if is_rank_zero:
            job.publish_event(result)
        if is_rank_zero and result.epoch < trainer.settings.epochs and budget.is_due():
            with budget.measure_cost(), tempfile.TemporaryDirectory() as directory:
                torch.save(trainer.state_dict(), Path(directory) / CHECKPOINT_FILE)
                report(get_metrics(), Checkpoint.from_directory(directory))
        else:
            report(get_metrics(), None)


def _evaluate_and_save(job: Job, trainer: Trainer) -> TrainingResult:
    job.publish_event(Phase("calibrating and saving the model"))
    best_epoch = trainer.load_best_weights()
    model, dev_records = trainer.model, trainer.corpus.get_split("dev")
    metrics = {
        "best_epoch": best_epoch.epoch,
        "epoch_seconds": fmean(epoch.seconds for epoch in trainer.history),
        "training_gb": measure_peak_memory_gb(model.encoder.device),
    }
    trainer.optimizer.state.clear()
    trainer.optimizer.zero_grad()
    if job.options.profile:
        metrics |= profile_prediction(model, dev_records)
    if job.options.quantize:
        metrics["int8_loss"] = select_precision(model, dev_records, best_epoch.scores)
        metrics["int8"] = bool(get_activation_ranges(model))
    result = calibrate_and_evaluate(model, dev_records, metrics)
    if job.options.save_model:
        upload_model(model, job.context, job.id)
    return result
