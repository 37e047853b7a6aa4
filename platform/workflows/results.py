"""The results that the training, sweep and ablation workflows return."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from threatweave.platform.tracking.runs import PARENT_RUN_TAG, find_runs
from threatweave.platform.tuning.trial_history import TrialRecord

if TYPE_CHECKING:
    from mlflow.entities import Run
    from pandas import DataFrame


@dataclass(frozen=True)
class SeedResult:
    """One trained model.

    `metrics` are those of its MLflow run, where `best` and `test` are the selection metric on the
    dev and test splits.
    """

    family: str
    seed: int
    run_id: str
    metrics: dict[str, float] = field(repr=False)

    @classmethod
    def from_run(cls, run: Run) -> SeedResult:
        """Convert a finished MLflow run whose name is `FAMILY seed N`."""
        family, _, seed = run.info.run_name.rpartition(" seed ")
        return cls(family, int(seed), run.info.run_id, dict(run.data.metrics))

    def to_row(self) -> dict[str, Any]:
        """Return the identifiers and final F1 scores, as `dev_*` and `test_*` columns."""
        row: dict[str, Any] = {"family": self.family, "seed": self.seed, "run_id": self.run_id}
        for prefix, split in (("best", "dev"), ("test", "test")):
            if prefix in self.metrics:
                row[f"{split}_f1"] = self.metrics[prefix]
            for key, value in sorted(self.metrics.items()):
                if key.startswith(f"{prefix}_") and key.endswith("_f1"):
                    row[split + key.removeprefix(prefix)] = value
        return row


def read_seed_results(parent_run_id: str) -> list[SeedResult]:
    """Return the finished seeds that are nested under a run."""
    runs = find_runs({PARENT_RUN_TAG: parent_run_id, "kind": "seed"})
    return [SeedResult.from_run(run) for run in runs if run.info.status == "FINISHED"]


@dataclass(frozen=True)
class _WorkflowResult:
    """The name that `report` and `--resume` take, the top-level run, and the printed summary."""

    name: str
    run_id: str
    lines: list[str] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class TrainResult(_WorkflowResult):
    """The result of training one family. An ensemble's `seeds` include its members'."""

    seeds: list[SeedResult]

    def to_dataframe(self) -> DataFrame:
        """Return one row per trained model."""
        return _build_dataframe(seed.to_row() for seed in self.seeds)


@dataclass(frozen=True)
class SweepResult(_WorkflowResult):
    """The result of a search. `seeds` are those of `best_hyperparameters`."""

    best_hyperparameters: dict[str, Any]
    trials: list[TrialRecord] = field(repr=False)
    seeds: list[SeedResult]

    def to_dataframe(self) -> DataFrame:
        """Return one row per trial."""
        return _build_dataframe(
            {
                "trial": trial.number,
                **trial.hyperparameters,
                "dev_f1": trial.dev_f1,
                "status": trial.status,
                "stopped_early": trial.stopped_early,
                "run_id": trial.run_id,
            }
            for trial in self.trials
        )


@dataclass(frozen=True)
class AblationResult(_WorkflowResult):
    """The result of an ablation. `variants` omits those that failed."""

    variants: dict[str, list[SeedResult]]

    def to_dataframe(self) -> DataFrame:
        """Return one row per variant and seed."""
        return _build_dataframe(
            {"variant": name, **seed.to_row()}
            for name, seeds in self.variants.items()
            for seed in seeds
        )


def _build_dataframe(rows: Iterable[dict[str, Any]]) -> DataFrame:
    from pandas import DataFrame

    return DataFrame(list(rows))
