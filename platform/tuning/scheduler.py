"""The Tune scheduler of a search space."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

from threatweave.platform.tuning.search_space import SearchSpace

# With the default reduction factor, this puts the second comparison at two thirds of the epochs.
_DEFAULT_GRACE_FRACTION = 2 / 9
_MAX_EPOCHS = 2**20  # trials end by themselves, and `epochs` may be a searched setting


def build_scheduler(
    space: SearchSpace, finished_curves: Iterable[Mapping[int, float]] = ()
) -> TrialScheduler:
    """Return ASHA, or FIFO if pruning is off.

    `finished_curves` has the best dev F1 by epoch of each trial that an earlier driver finished.
    ASHA stops only trials strictly below its cutoff, so it stops none while all scores are 0.
    """
    if not space.pruning:
        return FIFOScheduler()
    epochs = space.build_trial_config().training.epochs
    scheduler = ASHAScheduler(
        time_attr="epoch",  # Tune's `training_iteration` restarts when a trial resumes
        metric="best",
        mode="max",
        max_t=_MAX_EPOCHS,
        grace_period=space.pruning.grace_period or max(1, round(epochs * _DEFAULT_GRACE_FRACTION)),
        reduction_factor=space.pruning.reduction_factor,
        stop_last_trials=False,
    )
    controller: Any = None  # ASHA does not use it
    for index, curve in enumerate(finished_curves):
        trial: Any = SimpleNamespace(trial_id=f"finished-{index}")
        scheduler.on_trial_add(controller, trial)
        for epoch, best in curve.items():
            scheduler.on_trial_result(controller, trial, {"epoch": epoch, "best": best})
    return scheduler
