"""Read-only views of a command's MLflow runs, which may be unfinished or from an older release."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.platform.reports.statistics import Sample
from threatweave.platform.tracking.runs import (
    COMMAND_TAG,
    PARENT_RUN_TAG,
    find_runs,
    get_run_title,
    read_json_artifact,
)
from threatweave.serve.registry.client import get_mlflow_client

LATEST = "latest"
_ROOT_RUN_KINDS = ("train", "sweep", "ablation")
# For the runs of release 0.3.0 and earlier, whose results lack `uses_gold_entities`.
_CLASSIFIER_FAMILIES = ("r-bert", "bert-gat", "bert-vote")
_MAX_SUGGESTED_NAMES = 20


class StoredRun:
    """An MLflow run, with cached access to its child runs and JSON artifacts."""

    def __init__(self, mlflow_run: Any) -> None:
        self.id: str = mlflow_run.info.run_id
        self.name: str = get_run_title(mlflow_run)
        self.status: str = mlflow_run.info.status
        self.start_time: int = mlflow_run.info.start_time
        self.tags: dict[str, str] = mlflow_run.data.tags
        self.params: dict[str, str] = mlflow_run.data.params
        self.metrics: dict[str, float] = mlflow_run.data.metrics
        self._experiment_id: str = mlflow_run.info.experiment_id
        self._artifact_cache: dict[str, dict[str, Any]] = {}

    @classmethod
    def load(cls, run_id: str) -> Self:
        """Load the run with `run_id`."""
        client = get_mlflow_client()
        from mlflow.exceptions import MlflowException

        try:
            return cls(client.get_run(run_id))
        except MlflowException as error:
            raise UserError(f"Cannot read the run {run_id}: {error.message}") from None

    @cached_property
    def children(self) -> list[StoredRun]:
        """The child runs, oldest first."""
        runs = find_runs({PARENT_RUN_TAG: self.id}, [self._experiment_id])
        return [StoredRun(run) for run in runs]

    @property
    def family(self) -> str:
        """The model family of a seed run. Extractor runs log no `family` parameter."""
        return self.params.get("family", "extractor")

    @property
    def stopped_early(self) -> bool:
        """Whether the scheduler stopped this trial."""
        return self.tags.get("stopped_early") == "True"

    def load_artifact(self, name: str) -> dict[str, Any]:
        """Return the JSON artifact `name`, or an empty dict if the run does not have it."""
        if name not in self._artifact_cache:
            paths = {artifact.path for artifact in get_mlflow_client().list_artifacts(self.id)}
            self._artifact_cache[name] = read_json_artifact(self.id, name) if name in paths else {}
        return self._artifact_cache[name]

    def get_trial_settings(self) -> dict[str, Any]:
        """Return the hyperparameters that were sampled for this trial."""
        return dict(json.loads(self.tags.get("chosen", "{}")))


@dataclass(frozen=True)
class SeedGroup:
    """The finished runs of one family and configuration, one per seed."""

    name: str
    parent: StoredRun
    seed_runs: list[StoredRun]

    @property
    def family(self) -> str:
        """The model family."""
        return self.seed_runs[0].family

    @property
    def uses_gold_entities(self) -> bool:
        """Whether the family only classifies relations between gold entities."""
        result = self.seed_runs[0].load_artifact("outcome.json")
        return bool(result.get("uses_gold_entities", self.family in _CLASSIFIER_FAMILIES))

    def get_sample(self, metric: str) -> Sample | None:
        """Return the values of `metric` across seeds, or None if no run logged it."""
        values = [run.metrics[metric] for run in self.seed_runs if metric in run.metrics]
        return Sample(values) if values else None

    def load_scores(self, split: str) -> list[dict[str, Any]]:
        """Return the JSON scores of each seed that was evaluated on `split`."""
        artifacts = (run.load_artifact(f"{split}_scores.json") for run in self.seed_runs)
        return [scores for scores in artifacts if scores]

    def get_best_run(self) -> StoredRun:
        """Return the run with the highest selection metric on dev."""
        return max(self.seed_runs, key=lambda run: run.metrics["best"])


@dataclass(frozen=True)
class RootRun:
    """A top-level train, sweep or ablation run, with its trials and seed groups."""

    run: StoredRun
    trials: list[StoredRun]
    seed_groups: list[SeedGroup]

    @classmethod
    def load(cls, run_id: str) -> Self:
        """Load the root run with `run_id` and its descendants."""
        run = StoredRun.load(run_id)
        trials = [child for child in run.children if child.tags["kind"] == "trial"]
        seed_groups = []
        for trial in trials:
            seed_groups += _group_seed_runs(trial, name_prefix=f"{trial.name}: ")
        seed_groups += _group_seed_runs(run)
        for variant in run.children:
            if seed_run_ids := json.loads(variant.tags.get("seed_runs", "[]")):
                seed_runs = [StoredRun.load(seed_run_id) for seed_run_id in seed_run_ids]
                seed_groups.append(SeedGroup(variant.name, variant, seed_runs))
        return cls(run, trials, seed_groups)

    @property
    def kind(self) -> str:
        """One of "train", "sweep" and "ablation"."""
        return self.run.tags["kind"]

    @property
    def space(self) -> dict[str, Any]:
        """The search space or ablation definition. It is empty for a train run."""
        return self.run.load_artifact("space.json")

    @property
    def reported_split(self) -> str:
        """The split to report: dev, unless an ablation specifies test."""
        return str(self.space.get("split", "dev"))

    @property
    def reported_metric(self) -> str:
        """The MLflow name of the selection metric on `reported_split`."""
        return "best" if self.reported_split == "dev" else "test"

    def get_primary_group(self) -> SeedGroup | None:
        """Return a sweep's winner, an ablation's full model, or a train run's last family."""
        if self.kind == "ablation":
            first_variant = next(iter(self.space.get("variants", ())), None)
            return next((group for group in self.seed_groups if group.name == first_variant), None)
        groups = [group for group in self.seed_groups if group.family != "extractor"]
        if "winner" in self.run.tags:
            groups = [group for group in groups if group.parent.id == self.run.tags["winner"]]
        elif self.kind == "sweep" and self.run.status != "FINISHED":
            return None
        return groups[-1] if groups else None


def list_root_runs() -> list[StoredRun]:
    """Return every top-level run, oldest first."""
    runs = [StoredRun(run) for kind in _ROOT_RUN_KINDS for run in find_runs({"kind": kind})]
    return sorted(runs, key=lambda run: run.start_time)


def find_seed_runs(name: str) -> list[StoredRun]:
    """Return the finished seeds of one configuration.

    `name` is what `find_root_runs` takes, or the run id of a seed, finalist or ablation variant.
    """
    if re.fullmatch(r"[0-9a-f]{32}", name):
        run = StoredRun.load(name)
        if run.tags.get("kind") in ("seed", "extractor") and "best" in run.metrics:
            return [run]
        if run.tags.get("kind") in ("trial", "variant"):
            groups = RootRun.load(run.tags[PARENT_RUN_TAG]).seed_groups
            groups = [group for group in groups if group.parent.id == run.id]
            if not groups:
                raise UserError(f"'{run.name}' has no finished seeds, so it has no predictions.")
            return groups[-1].seed_runs
    _, roots = find_root_runs(name)
    if len(roots) > 1:
        choices = ", ".join(f"{root.run.id} ({root.run.name})" for root in roots)
        raise UserError(f"{name} has several runs. Specify one of: {choices}.")
    if not (group := roots[0].get_primary_group()):
        raise UserError(f"{name} has no finished seeds, so it has no predictions.")
    return group.seed_runs


def find_root_runs(name: str) -> tuple[str, list[RootRun]]:
    """Find root runs by command name, by run id, or as `latest`.

    Return the resolved name, sanitized for use as a file name, and the runs.
    """
    runs = list_root_runs()
    runs_by_command: dict[str, list[StoredRun]] = {}
    for run in runs:
        runs_by_command.setdefault(run.tags.get(COMMAND_TAG) or run.id, []).append(run)
    if not runs_by_command:
        raise UserError("There are no runs to report. Run `threatweave train` or `sweep` first.")
    command_names = list(runs_by_command)
    if name == LATEST:
        name = command_names[-1]
    matches = runs_by_command.get(name) or [run for run in runs if run.id == name]
    if not matches:
        known_names = [*command_names[-_MAX_SUGGESTED_NAMES:], LATEST]
        raise make_unknown_name_error("run, sweep or ablation", name, known_names)
    return re.sub(r"[^\w-]", "_", name), [RootRun.load(run.id) for run in matches]


def _group_seed_runs(parent: StoredRun, name_prefix: str = "") -> list[SeedGroup]:
    runs_by_family: dict[str, list[StoredRun]] = {}
    for child in parent.children:
        if child.tags["kind"] in ("seed", "extractor") and "best" in child.metrics:
            runs_by_family.setdefault(child.family, []).append(child)
    return [
        SeedGroup(name_prefix + family, parent, runs) for family, runs in runs_by_family.items()
    ]
