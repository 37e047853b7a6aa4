"""The sweep workflow: search, train the finalists over seeds, then test and register the best."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from threatweave.models.common.errors import UserError
from threatweave.platform.distributed.job import JobOptions
from threatweave.platform.tracking.runs import TrackedRun, read_json_artifact
from threatweave.platform.tuning.dimension import format_hyperparameters
from threatweave.platform.tuning.search_space import SearchSpace
from threatweave.platform.tuning.trial_history import TrialRecord, read_trials
from threatweave.platform.tuning.tuner import run_search
from threatweave.platform.workflows.multi_seed import (
    GroupResult,
    TrainingGroup,
    evaluate_on_test,
    get_primary_models,
    register_best_models,
    train_groups,
)
from threatweave.platform.workflows.results import SweepResult, read_seed_results
from threatweave.platform.workflows.resume_state import SEARCH_FINISHED_FILE
from threatweave.platform.workflows.summary import summarize_group, summarize_seeds
from threatweave.platform.workflows.workspace import Workspace

log = logging.getLogger(__name__)

_BUDGET_KEYS = {"trials", "minutes"}
# Set when a finished sweep is extended: its trial count at that time, and its winner's run ID.
_EXTENDED_AFTER_TAG = "extended_after_trials"
_PREVIOUS_WINNER_TAG = "previous_winner"


class _Finalist(NamedTuple):
    """A trial whose hyperparameters were retrained over seeds."""

    trial: TrialRecord
    result: GroupResult
    seed_count: int  # excludes failed seeds
    mean_dev_f1: float


def run_sweep(space: SearchSpace, name: str, workspace: Workspace) -> SweepResult:
    """Run, resume or extend the sweep of `space`."""
    with workspace.open_run(f"sweep {name}", "sweep") as run:
        if "searched" in run.tags:
            _reopen_if_extended(space, run)
        if run.is_finished:
            lines = read_json_artifact(run.id, "summary.json")["lines"]
        else:
            # MLflow parameters are immutable, so values that an extension changes are tags.
            run.log_params(space.model_dump(exclude_none=True, exclude=_BUDGET_KEYS))
            for key, value in space.model_dump(exclude_none=True, include=_BUDGET_KEYS).items():
                run.set_tag(key, value)
            run.client.log_dict(run.id, space.model_dump(), "space.json")
            lines = _search_and_register(space, run, workspace)
            run.client.log_dict(run.id, {"lines": lines}, "summary.json")
    trials = read_trials(run.id)
    (winner,) = (trial for trial in trials if trial.run_id == run.tags["winner"])
    seeds = read_seed_results(winner.run_id)
    return SweepResult(workspace.command_name, run.id, lines, winner.hyperparameters, trials, seeds)


def _reopen_if_extended(space: SearchSpace, run: TrackedRun) -> None:
    """Mark the completed search of `run` as incomplete if `space` has a larger budget."""
    stored_space = read_json_artifact(run.id, "space.json")
    if all(stored_space[key] == getattr(space, key) for key in _BUDGET_KEYS):
        return
    if run.is_finished:
        run.set_tag(_EXTENDED_AFTER_TAG, len(read_trials(run.id)))
        run.set_tag(_PREVIOUS_WINNER_TAG, run.tags["winner"])
        run.client.update_run(run.id, "RUNNING")
        run.is_finished = False
    run.client.delete_tag(run.id, "searched")
    del run.tags["searched"]


def _search_and_register(space: SearchSpace, run: TrackedRun, workspace: Workspace) -> list[str]:
    if "searched" not in run.tags:
        workspace.monitor.set_phase(f"searching {space.family} in up to {space.trials} trials")
        # Allocate for all trials, so that a resumed trial has the same thread count.
        allocation = workspace.allocate_resources(space.trials)
        options = JobOptions(evaluate=False)
        template = workspace.create_job(run, space.build_trial_config(), allocation, options)
        run_search(space, run, template, workspace.monitor)
        run.set_tag("searched", True)
    trials = read_trials(run.id)
    candidates = _select_candidates(space, trials, run)
    (workspace.work_directory / SEARCH_FINISHED_FILE).touch()
    finalists = _train_finalists(space, candidates, run, workspace)
    # Compare seed counts first: a mean that omits failed seeds is biased.
    best = max(finalists, key=lambda finalist: (finalist.seed_count, finalist.mean_dev_f1))
    for key in space.search:
        run.set_tag(f"best.{key}", best.trial.hyperparameters.get(key, "inactive"))
    run.set_tag("winner", best.trial.run_id)
    description = format_hyperparameters(best.trial.hyperparameters)
    lines = [f"Best of {len(trials)} {space.family} trials: {description}"]
    lines += summarize_group(best.result, run)
    if workspace.corpus.splits.get("test"):
        models = get_primary_models(best.result)
        evaluate_on_test(models, workspace)
        lines.append(summarize_seeds(models, run, "test"))
    if best.trial.run_id == run.tags.get(_PREVIOUS_WINNER_TAG):
        return [*lines, "The winner is unchanged, so no new model was registered."]
    return lines + register_best_models(best.result, run, workspace)


def _select_candidates(
    space: SearchSpace, trials: Sequence[TrialRecord], run: TrackedRun
) -> list[TrialRecord]:
    """Return the trials to train over seeds. In an extension, new ones challenge the winner."""
    finished = [trial for trial in trials if trial.dev_f1 is not None]
    if not finished:
        raise UserError(f"Every trial failed. The last error: {trials[-1].error}")
    ranked: list[TrialRecord] = []
    for trial in sorted(finished, key=lambda trial: -(trial.dev_f1 or 0)):
        # A sweep that an earlier release started may contain a point twice.
        if all(trial.hyperparameters != other.hyperparameters for other in ranked):
            ranked.append(trial)
    # With one seed and no `trial_settings`, more finalists would only repeat their trials.
    finalist_count = space.finalists if space.seeds > 1 or space.trial_settings else 1
    previous_count = int(run.tags.get(_EXTENDED_AFTER_TAG, 0))
    incumbents = [trial for trial in trials if trial.run_id == run.tags.get(_PREVIOUS_WINNER_TAG)]
    challengers = [trial for trial in ranked[:finalist_count] if trial.number > previous_count]
    return incumbents + challengers


def _train_finalists(
    space: SearchSpace, trials: Sequence[TrialRecord], run: TrackedRun, workspace: Workspace
) -> list[_Finalist]:
    """Retrain each trial's hyperparameters over seeds. Raises `UserError` if all of them fail."""
    groups = [
        TrainingGroup(
            run.open_child(f"trial {trial.number}", "trial"),
            space.build_final_configs(trial.hyperparameters),
        )
        for trial in trials
    ]
    results = train_groups(groups, space.seeds, workspace)
    finalists = []
    for trial, group, result in zip(trials, groups, results, strict=True):
        trial_run = group.parent_run
        if isinstance(result, UserError):
            log.warning("Skipping the finalist %s. %s", trial_run.name, result)
            continue
        dev_f1s = [model.selection_metric for model in get_primary_models(result)]
        mean_dev_f1 = fmean(dev_f1s)
        trial_run.log_metrics({"seed_mean": mean_dev_f1})
        log.info("%s over %d seed(s): mean dev F1 %.1f", trial_run.name, len(dev_f1s), mean_dev_f1)
        finalists.append(_Finalist(trial, result, len(dev_f1s), mean_dev_f1))
    if not finalists:
        raise UserError(results[0])
    return finalists
