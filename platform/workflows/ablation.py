"""The ablation workflow, which trains every variant over several seeds and registers nothing."""

import json
import logging
from contextlib import ExitStack
from itertools import chain

from threatweave.models.common.errors import UserError
from threatweave.platform.distributed.job import JobOptions
from threatweave.platform.reports.run_reader import RootRun
from threatweave.platform.reports.tables import build_ablation_tables
from threatweave.platform.tuning.ablation import Ablation
from threatweave.platform.workflows.multi_seed import (
    TrainingGroup,
    evaluate_on_test,
    get_primary_models,
    train_groups,
)
from threatweave.platform.workflows.results import AblationResult, SeedResult
from threatweave.platform.workflows.workspace import Workspace

log = logging.getLogger(__name__)


def run_ablation(ablation: Ablation, name: str, workspace: Workspace) -> AblationResult:
    """Train the variants of `ablation`. The lines of the result are its tables."""
    with workspace.open_run(f"ablation {name}", "ablation") as run, ExitStack() as stack:
        run.client.log_dict(run.id, ablation.model_dump(), "space.json")
        groups = []
        for variant_name in ablation.variants:
            variant_run = stack.enter_context(run.open_child(variant_name, "variant"))
            variant = ablation.build_variant(variant_name)
            groups.append(TrainingGroup(variant_run, variant.configs, variant.voting_rule))
        uses_test_split = ablation.split == "test"
        has_ensemble = any(len(group.configs) > 1 for group in groups)
        # Quantization error would confound the differences between variants.
        options = JobOptions(
            save_model=uses_test_split or has_ensemble, quantize=False, profile=True
        )
        results = train_groups(groups, ablation.seeds, workspace, options)
        models_by_variant = {}
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, UserError):
                log.warning("Skipping the variant %s. %s", group.parent_run.name, result)
                group.parent_run.fail(result)
                continue
            models = models_by_variant[group.parent_run.name] = get_primary_models(result)
            # A run that variants share is nested under only one of them, so record the run IDs.
            group.parent_run.set_tag("seed_runs", json.dumps([model.run.id for model in models]))
        if not models_by_variant:
            raise UserError(results[0])
        if uses_test_split:
            evaluate_on_test(list(chain.from_iterable(models_by_variant.values())), workspace)
    lines = []
    for table in build_ablation_tables(RootRun.load(run.id)):
        lines += [*table.format_lines(), ""]
    variants = {
        name: [SeedResult.from_run(run.client.get_run(model.run.id)) for model in models]
        for name, models in models_by_variant.items()
    }
    return AblationResult(workspace.command_name, run.id, lines, variants)
