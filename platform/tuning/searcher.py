"""The Optuna study of a search space, and the Tune searcher that samples from it."""

import time
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import TrialState
from ray.tune.search.optuna import OptunaSearch

from threatweave.platform.tuning.dimension import suggest_value
from threatweave.platform.tuning.search_space import Hyperparameters, SearchSpace
from threatweave.platform.tuning.trial import ERROR_KEY, TRIAL_NUMBER_KEY
from threatweave.platform.tuning.trial_history import TrialRecord

STUDY_NAME = "threatweave"
_MAX_SAMPLER_ATTEMPTS = 5  # then a new point is drawn at random
_MAX_RANDOM_ATTEMPTS = 1000  # then the space counts as exhausted


def create_study(
    space: SearchSpace, trials: Sequence[TrialRecord], storage: optuna.storages.BaseStorage
) -> optuna.Study:
    """Create a study in `storage` that contains the finished and failed `trials`."""
    study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize")
    distributions = space.build_distributions()
    for trial in trials:
        if not trial.is_interrupted:
            stored_trial = optuna.trial.create_trial(
                state=TrialState.FAIL if trial.dev_f1 is None else TrialState.COMPLETE,
                value=trial.dev_f1,
                params=trial.hyperparameters,
                distributions={key: distributions[key] for key in trial.hyperparameters},
                user_attrs={"mlflow_run_id": trial.run_id, "stopped_early": trial.stopped_early},
            )
            study.add_trial(stored_trial)
    return study


class UniquePointSearch(OptunaSearch):
    """Suggests the interrupted trials, then the starting points, then sampled points.

    No point is suggested twice. After `deadline`, a Unix time, only the first trial may start.
    """

    def __init__(self, space: SearchSpace, history: Sequence[TrialRecord], deadline: float) -> None:
        storage = optuna.storages.InMemoryStorage()
        self._study = create_study(space, history, storage)
        self._search_space = space
        self._distributions = space.build_distributions()
        self._deadline = deadline
        self._interrupted = [trial for trial in history if trial.is_interrupted]
        self._used_points = [trial.hyperparameters for trial in history]
        self._free_numbers = sorted({*range(1, space.trials + 1)} - {t.number for t in history})
        self._queued_points = iter(space.starting_points)
        self._proposal_ids: dict[str, str] = {}  # by Tune's trial ID
        # The offset keeps a resumed sampler from repeating its sequence.
        seed = space.seed + len(history)
        self._random_study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if space.sampler == "tpe":
            startup_count = max(2, space.trials // 3)
            sampler = optuna.samplers.TPESampler(n_startup_trials=startup_count, seed=seed)
        self._grid = space.list_grid_points() if space.sampler == "grid" else None
        super().__init__(
            self._sample_hyperparameters,
            "best",
            "max",
            sampler=sampler,
            study_name=STUDY_NAME,
            storage=storage,
        )

    @property
    def remaining_count(self) -> int:
        """The maximum number of further suggestions."""
        return len(self._interrupted) + len(self._free_numbers)

    def suggest(self, trial_id: str) -> Any:
        """Return the next trial's config, or `FINISHED`."""
        if self._interrupted:
            trial = self._interrupted.pop(0)
            resumed_point = self._propose_point(trial_id, trial.hyperparameters)
            return resumed_point | {TRIAL_NUMBER_KEY: trial.number}
        is_late = self._used_points and time.time() > self._deadline
        if not self._free_numbers or is_late or (point := self._find_new_point(trial_id)) is None:
            return self.FINISHED
        self._used_points.append(point)
        return point | {TRIAL_NUMBER_KEY: self._free_numbers.pop(0)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Ignore intermediate results, which only Tune's scheduler uses."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Record the trial's best dev F1, or its failure."""
        has_failed = error or ERROR_KEY in (result or {})
        proposal_id = self._proposal_ids[trial_id]
        super().on_trial_complete(proposal_id, None if has_failed else result, has_failed)

    def _find_new_point(self, trial_id: str) -> Hyperparameters | None:
        """Return a point that no trial has used, or None if the space is exhausted."""
        for starting_point in self._queued_points:
            if point := self._ask_if_new(trial_id, starting_point):
                return point
        if self._grid is not None:
            candidates = iter(self._grid)
        else:
            for _ in range(_MAX_SAMPLER_ATTEMPTS):
                if point := self._ask_if_new(trial_id):
                    return point
            random_trials = (self._random_study.ask() for _ in range(_MAX_RANDOM_ATTEMPTS))
            candidates = map(self._sample_hyperparameters, random_trials)
        new_point = next((point for point in candidates if point not in self._used_points), None)
        return self._propose_point(trial_id, new_point) if new_point else None

    def _ask_if_new(
        self, trial_id: str, fixed_values: Hyperparameters | None = None
    ) -> Hyperparameters | None:
        point = self._propose_point(trial_id, fixed_values)
        if point in self._used_points:
            self.on_trial_complete(trial_id, error=True)  # samplers ignore failed trials
            return None
        return point

    def _propose_point(
        self, trial_id: str, fixed_values: Hyperparameters | None
    ) -> Hyperparameters:
        """Start an Optuna trial for `trial_id`, and sample what `fixed_values` leaves open."""
        if fixed_values:
            self._study.enqueue_trial(fixed_values)
        # `OptunaSearch` keeps one point per ID, so every proposal needs its own.
        self._proposal_ids[trial_id] = self._proposal_ids.get(trial_id, trial_id) + "+"
        return super().suggest(self._proposal_ids[trial_id]) or {}

    def _sample_hyperparameters(self, trial: optuna.Trial) -> Hyperparameters:
        """Sample each dimension whose condition holds. This is Optuna's define-by-run function."""
        point: Hyperparameters = {}
        for key, dimension in self._search_space.search.items():
            if dimension.is_active(point):
                point[key] = suggest_value(trial, key, self._distributions[key])
        return point
