"""The trials of a sweep as MLflow stores them, from which a search resumes or is extended."""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from threatweave.platform.tracking.runs import PARENT_RUN_TAG, find_runs, read_metric_history

HYPERPARAMETERS_TAG = "chosen"
CHECKPOINT_TAG = "checkpoint_path"


@dataclass(frozen=True)
class TrialRecord:
    """A trial that has started.

    Attributes:
        status: The MLflow status. A pruned trial is FINISHED.
        dev_f1: The selection metric of the best epoch, or None unless the trial has finished.
        stopped_early: Whether it finished before its last epoch.
    """

    number: int
    hyperparameters: dict[str, Any]
    status: str
    dev_f1: float | None = None
    stopped_early: bool = False
    run_id: str = ""
    error: str = ""
    checkpoint_path: str = ""

    @property
    def is_interrupted(self) -> bool:
        """Whether the trial still has to run."""
        return self.status not in ("FINISHED", "FAILED")

    def read_best_curve(self) -> dict[int, float]:
        """Return the best dev F1 so far, by epoch."""
        dev_f1s = read_metric_history(self.run_id, "dev_f1")
        return dict(zip(dev_f1s, accumulate(dev_f1s.values(), max), strict=True))


def read_trials(sweep_run_id: str) -> list[TrialRecord]:
    """Return the trials of a sweep, ordered by number."""
    trials = [
        TrialRecord(
            number=int(run.info.run_name.removeprefix("trial ")),
            hyperparameters=json.loads(run.data.tags[HYPERPARAMETERS_TAG]),
            status=run.info.status,
            dev_f1=run.data.metrics["best"] if run.info.status == "FINISHED" else None,
            stopped_early=run.data.tags.get("stopped_early") == "True",
            run_id=run.info.run_id,
            error=run.data.tags.get("error", ""),
            checkpoint_path=run.data.tags.get(CHECKPOINT_TAG, ""),
        )
        for run in find_runs({PARENT_RUN_TAG: sweep_run_id, "kind": "trial"})
        if HYPERPARAMETERS_TAG in run.data.tags
    ]
    return sorted(trials, key=lambda trial: trial.number)
