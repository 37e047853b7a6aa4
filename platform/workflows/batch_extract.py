"""`threatweave extract --parquet`: resumable extraction on Ray Data."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
import torch
from ray.exceptions import RayError, RayTaskError
from tqdm import tqdm

from threatweave.platform.cluster.ray_patches import suppress_block_tracebacks
from threatweave.platform.cluster.resources import ResourceAllocation, allocate_resources
from threatweave.platform.cluster.session import ray_session
from threatweave.platform.workflows.extract import ExtractOptions, generate_outputs
from threatweave.platform.workflows.parquet_results import ParquetResults
from threatweave.serve.extractor import Extractor
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.graph.ignore_list import IgnoreList, read_ignored_values
from threatweave.serve.registry.resolver import ResolvedModel

log = logging.getLogger(__name__)

# Bounds the work that an interruption or a crash discards on each worker.
_FILES_PER_BLOCK = 16
_RESULT_SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "outputs": pa.list_(pa.large_string()),
        "errors": pa.list_(pa.large_string()),
    }
)

type _Result = dict[str, Any]  # a row of _RESULT_SCHEMA


@dataclass(frozen=True)
class _WorkerConfig:
    """The model and the options that every worker uses."""

    resolved_model: ResolvedModel
    vote: bool
    linker: EntityLinker
    options: ExtractOptions
    ignore_list: IgnoreList


class _ExtractionWorker:
    """A Ray actor that holds one loaded model."""

    def __init__(self, config: _WorkerConfig, thread_count: int) -> None:
        torch.set_num_threads(thread_count)
        self.extractor = Extractor(
            config.resolved_model,
            vote=config.vote,
            linker=config.linker,
            ignore_list=config.ignore_list,
        )
        self.options = config.options

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Return one row per file, so that a file is never split between parts."""
        results = [self.extract_file(file) for file in batch["file"].to_pylist()]
        return pa.Table.from_pylist(results, _RESULT_SCHEMA)

    def extract_file(self, file: str) -> _Result:
        """Return the outputs and read errors of `file`."""
        errors: list[str] = []
        outputs = generate_outputs(self.extractor, [Path(file)], self.options, errors)
        texts = [text for _, text in outputs]
        return {"file": file, "outputs": texts, "errors": errors}


def extract_to_parquet(
    files: Sequence[Path],
    output_directory: Path,
    resolved_model: ResolvedModel,
    vote: bool,
    linker: EntityLinker,
    options: ExtractOptions,
    ignore: Sequence[str] = (),
) -> list[str]:
    """Extract the `files` that are new or changed, and return an error for each that failed."""
    settings = {"model": resolved_model.name, "vote": vote, **asdict(options)}
    if options.subject is None:
        del settings["subject"]  # so that a directory of release 0.3.0 can be resumed
    # Read here, because workers on other nodes have another home directory.
    if ignored_values := read_ignored_values(ignore):
        # The values are private, so the Parquet metadata has only their hash.
        settings["ignore"] = hashlib.sha256("\n".join(sorted(ignored_values)).encode()).hexdigest()
    stored_results = ParquetResults(output_directory, options.format, settings)
    with stored_results.acquire_lock():
        checksums, errors = _compute_checksums(files)
        for error in errors:
            log.error("Error: %s", error)
        completed = stored_results.remove_stale_rows(checksums)
        pending = [file for file in checksums if file not in completed]
        skipped_count = len(checksums) - len(pending)
        log.info("%d files to extract, %d already extracted.", len(pending), skipped_count)
        if not pending:
            return errors
        with (
            ray_session(dashboard=False),
            tqdm(total=len(pending), unit="file", disable=None) as progress_bar,
        ):
            config = _WorkerConfig(
                resolved_model, vote, linker, options, IgnoreList(ignored_values)
            )
            for results in _extract_files(pending, config):
                for result in results:
                    result["file_sha256"] = checksums[result["file"]]
                    for error in result["errors"]:
                        errors.append(error)
                        log.error("Error: %s", error)
                stored_results.append_results(results)
                progress_bar.update(len(results))
    return errors


def _compute_checksums(files: Sequence[Path]) -> tuple[dict[str, str], list[str]]:
    """Return the SHA-256 of each readable file by absolute path, and an error for each other."""
    checksums, errors = {}, []
    for path in dict.fromkeys(file.resolve() for file in files):
        try:
            with path.open("rb") as stream:
                checksums[str(path)] = hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            errors.append(f"Cannot read {path}: {error.strerror}.")
    return checksums, errors


def _extract_files(files: Sequence[str], config: _WorkerConfig) -> Iterator[list[_Result]]:
    """Yield batches of results, with exactly one result for each of `files`."""
    block_count = math.ceil(len(files) / _FILES_PER_BLOCK)
    allocation = allocate_resources(block_count)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    # By default, Ray Data retries a block that crashes its actor indefinitely. Drop it instead.
    context.max_errored_blocks = -1
    # Its files are retried and reported below, so omit Ray Data's traceback for the block.
    suppress_block_tracebacks()
    rows = [{"file": file} for file in files]
    inputs = ray.data.from_items(rows, override_num_blocks=block_count)
    dataset = inputs.map_batches(
        _ExtractionWorker,
        fn_constructor_args=(config, allocation.cpus),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=allocation.max_concurrent_runs),
        num_cpus=allocation.cpus,
        num_gpus=allocation.gpus,
        max_task_retries=0,
    )
    completed: set[str] = set()
    for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
        results = table.to_pylist()  # type: ignore[union-attr]
        completed.update(result["file"] for result in results)
        yield results
    if dropped := [file for file in files if file not in completed]:
        log.warning("A worker failed. Retrying %d files individually.", len(dropped))
        yield from _retry_individually(dropped, config, allocation)


def _retry_individually(
    files: Sequence[str], config: _WorkerConfig, allocation: ResourceAllocation
) -> Iterator[list[_Result]]:
    """Run one task per file, so that a crash is attributed to the file that caused it."""
    actor_class: Any = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus)(
        _ExtractionWorker
    )
    actor = None
    for file in files:
        actor = actor or actor_class.remote(config, allocation.cpus)
        try:
            result = ray.get(actor.extract_file.remote(file))
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            message = f"{file}: the worker failed on this file ({type(cause).__name__})."
            result = {"file": file, "outputs": [], "errors": [message]}
            ray.kill(actor)
            actor = None
        yield [result]
