"""Concurrent training of run configs over several seeds."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from threatweave.models.classifiers.vote import BertVote, VotingRule
from threatweave.models.common.errors import UserError
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.registry import ENSEMBLE_FAMILIES
from threatweave.platform.cluster.resources import get_driver_node_selector
from threatweave.platform.distributed.job import Job, JobOptions
from threatweave.platform.distributed.model_tasks import ModelTask
from threatweave.platform.distributed.trainer import WorkerLostError, run_job
from threatweave.platform.tracking.promotion import promote_best
from threatweave.platform.tracking.registry import TrainedModel
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.training.config import RunConfig
from threatweave.platform.workflows.workspace import ModelStep, Workspace

log = logging.getLogger(__name__)

# Trained models by family, then by seed index. An ensemble follows its members.
type GroupResult = dict[str, dict[int, TrainedModel]]


@dataclass(frozen=True)
class TrainingGroup:
    """Configs whose runs are nested under `parent_run`.

    If they include R-BERT and Bert-GAT, each seed also yields a Bert-Vote with `voting_rule`.
    """

    parent_run: TrackedRun
    configs: Sequence[RunConfig]
    voting_rule: VotingRule = "bert-vote"


class _PendingRun(NamedTuple):
    """A config with its final seed, and the run to nest it under."""

    cache_key: str
    config: RunConfig
    parent_run: TrackedRun


def train_groups(
    groups: Sequence[TrainingGroup],
    seed_count: int,
    workspace: Workspace,
    options: JobOptions | None = None,
) -> list[GroupResult | UserError]:
    """Train every config over `seed_count` seeds, and return a result or error for each group.

    A failed seed is logged and skipped. A group fails if every seed of one of its configs fails.
    """
    options = options or JobOptions()
    pending_runs: dict[str, _PendingRun] = {}
    for seed_index in range(seed_count):
        for group in groups:
            for base_config in group.configs:
                config = _offset_seed(base_config, seed_index)
                key = _make_cache_key(config, options)
                if key not in workspace.model_cache:
                    pending_runs.setdefault(key, _PendingRun(key, config, group.parent_run))
    _train_concurrently(list(pending_runs.values()), options, workspace)
    results = [_collect_group_result(group, seed_count, options, workspace) for group in groups]
    _add_bert_votes(groups, results, workspace)
    return results


def _offset_seed(config: RunConfig, seed_index: int) -> RunConfig:
    return config.with_values({"seed": config.training.seed + seed_index})


def _make_cache_key(config: RunConfig, options: JobOptions) -> str:
    return json.dumps([config.family, config.to_dict(), asdict(options)])


def _train_concurrently(
    pending_runs: Sequence[_PendingRun], options: JobOptions, workspace: Workspace
) -> None:
    """Train `pending_runs`, and store each model or error in `workspace.model_cache`."""
    if not pending_runs:
        return
    queue = list(pending_runs)
    workspace.monitor.set_phase(f"training {len(queue)} model(s)")
    allocation = workspace.allocate_resources(len(queue))
    resources = f"{allocation.workers} × {allocation.cpus} CPU, {allocation.gpus:g} GPU"
    active_tasks: dict[ray.ObjectRef[Any], tuple[_PendingRun, TrackedRun, Job]] = {}
    # `fit` blocks, so each run gets a task. Unlike a thread, a task can be cancelled.
    remote_run_job = ray.remote(
        num_cpus=0, max_retries=0, label_selector=get_driver_node_selector()
    )(run_job)
    try:
        while queue or active_tasks:
            if queue and len(active_tasks) < allocation.max_concurrent_runs:
                pending = queue.pop(0)
                config = pending.config
                run_name = f"{config.family} seed {config.training.seed}"
                run = pending.parent_run.open_child(run_name, "seed")
                if run.is_finished:  # before the command was resumed
                    model = _read_trained_model(config.family, run, workspace)
                    workspace.model_cache[pending.cache_key] = model
                    continue
                run.log_settings(config.family, config.to_dict())
                run.set_tag("share", resources)
                position = f"{len(pending_runs) - len(queue)} of {len(pending_runs)}"
                workspace.monitor.register_job(run.id, run, f"{run.name} (model {position})")
                job = workspace.create_job(run, config, allocation, options)
                task = remote_run_job.options(name=f"train {run.name}").remote(job)
                active_tasks[task] = pending, run, job
            else:
                (task,), _ = ray.wait(list(active_tasks))
                pending, run, job = active_tasks[task]
                workspace.model_cache[pending.cache_key] = _finalize_run(task, job, run, workspace)
                del active_tasks[task]
    finally:
        for task, (_, run, _) in active_tasks.items():
            ray.cancel(task, force=True, recursive=False)
            run.end("KILLED")


def _finalize_run(
    task: ray.ObjectRef[Any], job: Job, run: TrackedRun, workspace: Workspace
) -> TrainedModel | UserError:
    """Log the result of the completed `task`, end `run`, and return its model or error."""
    workspace.monitor.unregister_job(job.id)
    try:
        result = ray.get(task)
    except RayError as error:
        user_error = UserError(getattr(error, "cause", error))
        run.fail(user_error)
        if not isinstance(error, WorkerLostError):  # only a lost worker's run can be resumed
            job.delete_checkpoints()
        return user_error
    run.log_result(result)
    run.set_tag("best_epoch", int(result.metrics["best_epoch"]))
    run.end("FINISHED")
    job.delete_checkpoints()
    return _read_trained_model(job.family, run, workspace)


def _read_trained_model(family: str, run: TrackedRun, workspace: Workspace) -> TrainedModel:
    return TrainedModel(family, workspace.get_model_directory(run.id), run, run.read_result())


def _collect_group_result(
    group: TrainingGroup, seed_count: int, options: JobOptions, workspace: Workspace
) -> GroupResult | UserError:
    """Return the cached models of `group`, or its first error."""
    result: GroupResult = {config.family: {} for config in group.configs}
    errors = []
    for config in group.configs:
        for seed_index in range(seed_count):
            key = _make_cache_key(_offset_seed(config, seed_index), options)
            model = workspace.model_cache[key]
            if isinstance(model, UserError):
                errors.append(model)
            else:
                result[config.family][seed_index] = model
    if not all(result.values()):
        return errors[0]
    for error in errors:
        log.warning("Skipping a failed seed. %s", error)
    return result


def _add_bert_votes(
    groups: Sequence[TrainingGroup],
    results: Sequence[GroupResult | UserError],
    workspace: Workspace,
) -> None:
    """Add to `results` a Bert-Vote, in a run of its own, for each seed with both classifiers."""
    votes: list[tuple[GroupResult, int, TrackedRun]] = []
    new_runs, steps = [], []
    members = ENSEMBLE_FAMILIES[BertVote.family]
    with ExitStack() as stack:
        for group, result in zip(groups, results, strict=True):
            if isinstance(result, UserError):
                continue
            r_berts, bert_gats = (result.get(member, {}) for member in members)
            for seed_index in sorted(r_berts.keys() & bert_gats.keys()):
                r_bert, bert_gat = r_berts[seed_index], bert_gats[seed_index]
                run_name = r_bert.run.name.replace(r_bert.family, BertVote.family)
                run = stack.enter_context(group.parent_run.open_child(run_name, "seed"))
                votes.append((result, seed_index, run))
                if not run.is_finished:
                    build = partial(
                        ModelTask.build_bert_vote, output_id=run.id, rule=group.voting_rule
                    )
                    steps.append(ModelStep(build, [r_bert.directory, bert_gat.directory]))
                    new_runs.append(run)
        outputs = workspace.run_model_steps("building Bert-Vote", steps)
        for run, (parameters, dev_result) in zip(new_runs, outputs, strict=True):
            run.log_params(parameters)
            run.log_result(dev_result)
    for result, seed_index, run in votes:
        vote = _read_trained_model(BertVote.family, run, workspace)
        result.setdefault(BertVote.family, {})[seed_index] = vote


def select_best_models(result: GroupResult) -> Mapping[str, TrainedModel]:
    """Return each family's model with the highest selection metric. The first seed wins a tie."""
    return {
        family: max(models.values(), key=lambda model: model.selection_metric)
        for family, models in result.items()
    }


def get_primary_models(result: GroupResult) -> list[TrainedModel]:
    """Return each seed's model of the last family, which is the ensemble if there is one."""
    last_family = list(result)[-1]
    return list(result[last_family].values())


def evaluate_on_test(models: Sequence[TrainedModel], workspace: Workspace) -> None:
    """Log test scores for the `models` that have none, so that resuming does not rescore them."""
    unscored = {model.run.id: model for model in models if "test" not in model.run.metrics}
    evaluate = partial(ModelTask.evaluate, records=workspace.corpus.get_split("test"))
    steps = [ModelStep(evaluate, [model.directory]) for model in unscored.values()]
    outputs = workspace.run_model_steps("scoring on test", steps)
    for model, (scores, selection_metric) in zip(unscored.values(), outputs, strict=True):
        model.run.log_test_scores(scores, selection_metric)


def register_best_models(
    result: GroupResult, parent_run: TrackedRun, workspace: Workspace
) -> list[str]:
    """Register each family's best seed, and return the lines that describe the promotions."""
    workspace.monitor.set_phase("registering the best models")
    candidates = list(select_best_models(result).values())
    for model in candidates:
        workspace.download_model(model.run.id)
    return promote_best(candidates, parent_run, partial(_assemble_extractor, workspace))


def _assemble_extractor(
    workspace: Workspace, member_directories: Sequence[Path], run: TrackedRun
) -> TrainedModel:
    """Build an extractor from its members on a worker, and log it to `run`."""
    step = ModelStep(partial(ModelTask.build_extractor, output_id=run.id), member_directories)
    ((parameters, result),) = workspace.run_model_steps("building the extractor", [step])
    run.log_params(parameters)
    run.log_result(result)
    return TrainedModel(EnsembleExtractor.family, workspace.download_model(run.id), run, result)
