"""The training workflow: train a family over seeds, then register the best seed."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.platform.distributed.model_tasks import ModelTask
from threatweave.platform.tracking.ensembles import EXTRACTOR_MEMBERS
from threatweave.platform.tracking.registry import TrainedModel
from threatweave.platform.training.config import RunConfig
from threatweave.platform.workflows.multi_seed import (
    TrainingGroup,
    register_best_models,
    select_best_models,
    train_groups,
)
from threatweave.platform.workflows.results import TrainResult, read_seed_results
from threatweave.platform.workflows.summary import summarize_group
from threatweave.platform.workflows.workspace import ModelStep, Workspace


def train_family(
    family: str,
    configs: Sequence[RunConfig],
    seed_count: int,
    workspace: Workspace,
    output_directory: Path | None = None,
) -> TrainResult:
    """Train `configs` over `seed_count` seeds, and register the best models.

    The best model of `family` is also saved in `output_directory`, if that is specified.
    """
    with workspace.open_run(f"train {family}", "train") as run:
        (result,) = train_groups([TrainingGroup(run, configs)], seed_count, workspace)
        if isinstance(result, UserError):
            raise result
        lines = summarize_group(result, run) + register_best_models(result, run, workspace)
        if output_directory:
            directory = _find_model_to_export(family, select_best_models(result), workspace)
            with atomic_write(output_directory) as temporary_directory:
                shutil.copytree(directory, temporary_directory)
            lines.append(f"Saved in {output_directory}")
    return TrainResult(workspace.command_name, run.id, lines, read_seed_results(run.id))


def _find_model_to_export(
    family: str, models: Mapping[str, TrainedModel], workspace: Workspace
) -> Path:
    """Return the directory of `models[family]`. An extractor is assembled from its members."""
    if family != EnsembleExtractor.family:
        return models[family].directory
    directories = [models[member].directory for member in EXTRACTOR_MEMBERS]
    step = ModelStep(partial(ModelTask.build_extractor, output_id="export"), directories)
    workspace.run_model_steps("building the extractor for --out", [step])
    return workspace.download_model("export")
