"""The definition of a hyperparameter search."""

from collections import ChainMap
from collections.abc import Mapping
from itertools import product
from typing import Any, Literal, Self

from optuna.distributions import BaseDistribution
from pydantic import Field

from threatweave.models.common.config import Settings, make_unknown_setting_error
from threatweave.models.common.errors import UserError
from threatweave.models.registry import ENSEMBLE_FAMILIES
from threatweave.platform.distributed.job import INITIAL_WEIGHTS_SETTINGS
from threatweave.platform.training.config import (
    AUTO_PRESET,
    RunConfig,
    build_configs,
    drop_overridden,
)
from threatweave.platform.tuning.dimension import Dimension, contains_value, list_values

type Hyperparameters = dict[str, Any]

_MAX_GRID_SIZE = 100_000


class Pruning(Settings):
    """The parameters of Ray Tune's ASHA scheduler."""

    # The epochs before the first comparison. The default is 2/9 of a trial's epochs.
    grace_period: int | None = Field(None, ge=1)
    reduction_factor: int = Field(3, ge=2)  # each comparison keeps one trial in this many


class SearchSpace(Settings):
    """The hyperparameters to search for one family, and the search budget."""

    family: str
    preset: str = AUTO_PRESET
    trials: int = Field(12, ge=1)
    minutes: float | None = Field(None, gt=0)  # time limit for the trials
    finalists: int = Field(3, ge=1)
    seeds: int = Field(3, ge=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    # Overrides `settings` in trials, to make them cheaper than the finalists' runs.
    trial_settings: dict[str, Any] = Field(default_factory=dict)
    search: dict[str, Dimension] = Field(min_length=1)
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    seed: int = Field(0, ge=0, lt=2**31)  # of the sampler; `settings.seed` is the models'
    pruning: Pruning | Literal[False] = Pruning()  # YAML reads `off` as False
    # Tried before any sampled point. The sampler fills in omitted keys.
    starting_points: list[Hyperparameters] = Field(default_factory=list)

    def build_trial_config(self) -> RunConfig:
        """Return the base config of a trial. For an ensemble, trials train its last member."""
        return build_configs(self.family, self.preset, self.settings | self.trial_settings)[-1]

    def build_final_configs(self, hyperparameters: Mapping[str, Any]) -> list[RunConfig]:
        """Return a finalist's configs, with `hyperparameters` applied to the searched member."""
        *other_configs, searched_config = build_configs(self.family, self.preset, self.settings)
        return [*other_configs, searched_config.with_values(hyperparameters)]

    def build_distributions(self) -> dict[str, BaseDistribution]:
        """Validate each dimension's key and values, and return its Optuna distribution."""
        config = self.build_trial_config()
        defaults = config.to_dict()
        distributions: dict[str, BaseDistribution] = {}
        for key, dimension in self.search.items():
            if key not in defaults:
                raise make_unknown_setting_error(key, defaults)
            for value in dimension.choices or (dimension.low, dimension.high):
                config.with_values({key: value})  # raises UserError if the value is invalid
            for parent_key, values in (dimension.when or {}).items():
                for value in values:
                    _check_value(f"{key}.when", parent_key, value, distributions)
            distributions[key] = dimension.to_distribution(isinstance(defaults[key], int))
        for point in self.starting_points:
            for key, value in point.items():
                _check_value("starting_points", key, value, distributions)
        return distributions

    def list_grid_points(self) -> list[Hyperparameters]:
        """Return every combination of values, in the order of `search`."""
        points: list[Hyperparameters] = [{}]
        for key, distribution in self.build_distributions().items():
            values = list_values(distribution)
            if values is None:
                raise UserError(f"sampler=grid needs 'choices' for {key}, which is not an integer.")
            if len(points) * len(values) > _MAX_GRID_SIZE:
                raise UserError(f"The grid exceeds {_MAX_GRID_SIZE:,} points. Use sampler=random.")
            extended_points = []
            for point in points:
                if self.search[key].is_active(point):
                    extended_points += [point | {key: value} for value in values]
                else:
                    extended_points.append(point)
            points = extended_points
        return points

    def build_all_configs(self) -> list[RunConfig]:
        """Validate the space, and return trial and final configs for all possible encoders."""
        self.build_distributions()
        if self.sampler == "grid":
            self.list_grid_points()
        options = []  # for each searched setting that affects the initial weights
        for key in self.search.keys() & INITIAL_WEIGHTS_SETTINGS:
            dimension = self.search[key]
            inactive: list[Hyperparameters] = [{}] if dimension.when else []
            options.append([{key: value} for value in dimension.choices or []] + inactive)
        trial_configs, final_configs = [], []
        for combination in product(*options):
            hyperparameters = dict(ChainMap(*combination))
            trial_configs.append(self.build_trial_config().with_values(hyperparameters))
            final_configs.extend(self.build_final_configs(hyperparameters))
        if batch_sizes := self.search.get("batch_pieces"):
            # The largest batch determines the GPU memory that each run reserves.
            largest = {"batch_pieces": batch_sizes.high or max(batch_sizes.choices or [])}
            trial_configs += [config.with_values(largest) for config in trial_configs]
        return trial_configs + final_configs

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Fix each setting in `overrides` (`key` or `member.key`) and remove it from `search`."""
        searched_member = ENSEMBLE_FAMILIES.get(self.family, (self.family,))[-1]
        fixed_keys = {key.removeprefix(f"{searched_member}.") for key in overrides}
        search = {key: dimension for key, dimension in self.search.items() if key not in fixed_keys}
        for key, dimension in search.items():
            if fixed_parents := fixed_keys & (dimension.when or {}).keys():
                raise UserError(
                    f"--set fixes {min(fixed_parents)}, on which {key}.when depends. "
                    f"Fix {key} too, or edit the space."
                )
        if not search:
            raise UserError(
                f"--set fixes every searched setting ({', '.join(self.search)}). "
                "Remove one from --set, or use `threatweave train`."
            )
        changes = {
            "settings": drop_overridden(self.settings, overrides) | dict(overrides),
            "trial_settings": drop_overridden(self.trial_settings, overrides),
            "search": search,
            "starting_points": [
                {key: value for key, value in point.items() if key not in fixed_keys}
                for point in self.starting_points
            ],
        }
        return self.model_copy(update=changes)


def _check_value(
    location: str, key: str, value: object, distributions: Mapping[str, BaseDistribution]
) -> None:
    """Raise `UserError` unless `key` is in `distributions` and can take `value`."""
    if key not in distributions:
        raise UserError(f"{location} names '{key}', which must be an earlier key of 'search'.")
    if not contains_value(distributions[key], value):
        raise UserError(f"{location} has {key}={value!r}, which is outside its search range.")
