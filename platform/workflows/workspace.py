"""The data, initial weights and resources that the runs of one command share."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import ray
from ray.exceptions import RayError

from threatweave.models.common.errors import UserError
from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.platform.cluster.gpu_memory import estimate_training_memory_gb
from threatweave.platform.cluster.local_services import get_mlflow_runs_url
from threatweave.platform.cluster.resources import (
    ResourceAllocation,
    ResourceRequest,
    allocate_resources,
    format_resources,
    get_driver_id,
    list_cluster_nodes,
    remove_placement_groups,
)
from threatweave.platform.cluster.session import ray_session
from threatweave.platform.cluster.storage import (
    STORAGE_VARIABLE,
    StorageDirectory,
    has_shared_storage,
)
from threatweave.platform.datasets.analysis.recall_ceiling import check_recall_ceilings
from threatweave.platform.datasets.builtin.synthetic import select_synthetic_records
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.packed import PackedCorpus
from threatweave.platform.distributed.job import (
    CHECKPOINT_FILE,
    Job,
    JobContext,
    JobOptions,
    WeightsKey,
    make_weights_key,
)
from threatweave.platform.distributed.model_tasks import ModelTask, submit_model_task
from threatweave.platform.distributed.progress import ProgressMonitor, start_monitor
from threatweave.platform.tracking.registry import TrainedModel
from threatweave.platform.tracking.runs import TrackedRun, close_open_runs, ensure_experiment
from threatweave.platform.training.config import RunConfig
from threatweave.platform.training.initial_weights import InitialWeights
from threatweave.platform.workflows.resume_state import STATE_FILE, ResumeState
from threatweave.serve.registry.client import get_mlflow_client

log = logging.getLogger(__name__)


class ModelStep[T](NamedTuple):
    """A method of `ModelTask` with its arguments, and the driver's paths of its input models."""

    function: Callable[[ModelTask], T]
    model_directories: Sequence[Path]


@dataclass(frozen=True)
class Workspace:
    """The context of one command on a connected Ray cluster."""

    corpus: Corpus
    state: ResumeState
    monitor: ProgressMonitor
    request: ResourceRequest
    run_memory_gb: float  # the estimated GPU memory of the command's largest run
    job_context: JobContext
    # Results by config, so that a model that several ablations or finalists share is trained once.
    model_cache: dict[str, TrainedModel | UserError] = field(default_factory=dict)

    @property
    def command_name(self) -> str:
        """The name that `--resume` and `report` take."""
        return self.state.name

    @property
    def work_directory(self) -> Path:
        """The driver's directory for this command."""
        return self.state.directory

    def open_run(self, name: str, kind: str) -> TrackedRun:
        """Create or reopen a top-level MLflow run of this command."""
        run = TrackedRun(self.corpus, name, kind, self.command_name)
        run.client.log_dict(run.id, self.state.to_json(), STATE_FILE)
        run.log_options(self.state.resolved.get("options", {"data": self.corpus.name}))
        return run

    def allocate_resources(self, run_count: int) -> ResourceAllocation:
        """Divide the cluster among `run_count` runs."""
        return allocate_resources(run_count, self.request, self.run_memory_gb)

    def create_job(
        self,
        run: TrackedRun,
        config: RunConfig,
        allocation: ResourceAllocation,
        options: JobOptions,
    ) -> Job:
        """Return the job that trains `config` for `run`."""
        values = config.to_dict()
        return Job(run.id, run.name, config.family, values, allocation, options, self.job_context)

    def get_model_directory(self, model_id: str) -> Path:
        """Return the driver's path of a model, which exists after `download_model`."""
        return self.work_directory / "models" / model_id

    def download_model(self, model_id: str) -> Path:
        """Make a stored model available on the driver, and return its directory."""
        directory = self.get_model_directory(model_id)
        stored = self.job_context.get_model_directory(model_id)
        stored.copy_to(StorageDirectory.from_local(directory))
        return directory

    def run_model_steps[T](self, phase: str, steps: Sequence[ModelStep[T]]) -> list[T]:
        """Run `steps` concurrently, each on the resources of one training worker."""
        if not steps:
            return []
        self.monitor.set_phase(phase)
        allocation, free = self.allocate_resources(len(steps)), ray.available_resources()
        if free.get("CPU", 0) < allocation.cpus or free.get("GPU", 0) < allocation.gpus:
            log.info("Ray is waiting for %s.", format_resources(allocation.cpus, allocation.gpus))
        tasks = []
        for function, directories in steps:
            stored = [self._share_model(directory) for directory in directories]
            tasks.append(submit_model_task(phase, function, stored, self.job_context, allocation))
        try:
            return ray.get(tasks)
        except RayError as error:
            raise UserError(f"Failed while {phase}: {getattr(error, 'cause', error)}") from error

    def _share_model(self, directory: Path) -> StorageDirectory:
        """Return where workers can read the model that the driver knows as `directory`."""
        if directory == self.get_model_directory(directory.name):
            return self.job_context.get_model_directory(directory.name)
        local = StorageDirectory.from_local(directory)  # a registered model
        if not has_shared_storage():
            return local
        stored = self.job_context.get_model_directory(uuid.uuid4().hex)
        local.copy_to(stored)
        return stored


@contextmanager
def open_workspace(
    corpus: Corpus,
    configs: Sequence[RunConfig],
    state: ResumeState,
    request: ResourceRequest | None = None,
) -> Iterator[Workspace]:
    """Validate the inputs, connect to Ray, and put the data and weights in the object store.

    `configs` must cover every encoder that the command will train.
    """
    _validate_corpus(corpus, configs)
    get_mlflow_client()  # fails before Ray starts if the tracking store is unusable
    initial_weights, run_memory_gb = _load_initial_weights(configs, corpus)
    _log_data_diagnostics(corpus, configs)
    if request is None or request == ResourceRequest():
        # Reuse the stored request: a different thread count changes floating-point results.
        request = ResourceRequest(**state.resolved.get("request", {}))
    state.resolved["request"] = asdict(request)
    code_modules = tuple(state.arguments.get("code", ()))
    action = "Resuming" if state.has_started else "Starting"
    with state.activate(corpus), ray_session(code_modules=code_modules):
        storage = _open_storage(state)
        allocate_resources(1, request)  # raises UserError if no run can be scheduled
        log.info("%s %s", action, state.name)
        if url := get_mlflow_runs_url(ensure_experiment(corpus.name)):
            log.info("MLflow: %s", url)
        _clean_up_previous_drivers(state)
        corpus_ref = ray.put(PackedCorpus.from_corpus(corpus))
        # `pop` releases the driver's copy of the weights.
        weights_refs = {key: ray.put(initial_weights.pop(key)) for key in list(initial_weights)}
        with start_monitor(state.name) as monitor:
            context = JobContext(
                corpus=corpus_ref,
                initial_weights=weights_refs,
                storage=storage,
                events=monitor.events,
                code_modules=code_modules,
                checkpoint_paths=_migrate_checkpoints(state.directory, storage),
            )
            yield Workspace(corpus, state, monitor, request, run_memory_gb, context)


def _open_storage(state: ResumeState) -> StorageDirectory:
    """Create the command's storage. Raises `UserError` if some nodes could not reach it."""
    if not has_shared_storage() and len(list_cluster_nodes()) > 1:
        raise UserError(
            f"A cluster of several nodes needs storage for checkpoints. Set {STORAGE_VARIABLE} to "
            "a directory that every node mounts, or to an s3:// URI."
        )
    storage = state.storage
    storage.create()
    # An earlier driver may have run without shared storage.
    for directory in state.directory.glob("models/[!.]*"):
        if not (stored := storage / "models" / directory.name).list_files():
            StorageDirectory.from_local(directory).copy_to(stored)
    return storage


def _migrate_checkpoints(work_directory: Path, storage: StorageDirectory) -> dict[str, str]:
    """Convert release 0.3.0's `checkpoints/JOB_ID.pt` files. Return the new paths by job ID."""
    for path in list(work_directory.glob("checkpoints/*.pt")):
        path.with_suffix("").mkdir(exist_ok=True)
        path.replace(path.with_suffix("") / CHECKPOINT_FILE)
    paths = {}
    for path in work_directory.glob(f"checkpoints/*/{CHECKPOINT_FILE}"):
        stored = storage / "checkpoints" / path.parent.name
        StorageDirectory.from_local(path.parent).copy_to(stored)
        paths[path.parent.name] = stored.path
    return paths


def _validate_corpus(corpus: Corpus, configs: Sequence[RunConfig]) -> None:
    """Raise `UserError` if `corpus` lacks a split or the labels that `configs` require."""
    corpus.get_split("train")
    corpus.get_split("dev")
    for config in configs:
        if not corpus.schema.relations and not TRAINABLE_FAMILIES[config.family].predicts_entities:
            raise UserError(f"{corpus.name} has no relations for {config.family} to learn.")


def _load_initial_weights(
    configs: Sequence[RunConfig], corpus: Corpus
) -> tuple[dict[WeightsKey, InitialWeights], float]:
    """Load each distinct set of initial weights once, and check that every config builds.

    Returns the weights, and the estimated GPU memory of the largest config in GB.
    """
    initial_weights: dict[WeightsKey, InitialWeights] = {}
    memory_estimates = []
    for config in dict.fromkeys(configs):  # ablations share many configs
        key = make_weights_key(config.family, config.to_dict())
        if key not in initial_weights:
            initial_weights[key] = InitialWeights.load(config)
        model = initial_weights[key].build_model(config, corpus.schema)
        memory_estimates.append(estimate_training_memory_gb(model, config.training.batch_pieces))
    return initial_weights, max(memory_estimates)


def _log_data_diagnostics(corpus: Corpus, configs: Sequence[RunConfig]) -> None:
    uses_synthetic = any(config.training.written_share for config in configs)
    if uses_synthetic and (record_count := len(select_synthetic_records(corpus))):
        log.info("Training also draws on %d model-written sentences (written_share).", record_count)
    for warning in check_recall_ceilings(configs, corpus.get_split("train"), corpus.schema):
        log.warning("%s", warning)
    if corpus.schema.relations and not any(record.relations for record in corpus.get_split("dev")):
        log.warning("The dev split has no relations, so its scores cannot rank models.")


def _clean_up_previous_drivers(state: ResumeState) -> None:
    """Release the runs and placement groups of the command's killed drivers; record this one."""
    close_open_runs(state.name)
    driver_ids = state.resolved.setdefault("drivers", [])
    remove_placement_groups(driver_ids)
    driver_ids.append(get_driver_id())
    state.save()
