"""The range of one searched hyperparameter, and the display of sampled values."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import Field, model_validator

from threatweave.models.common.config import Settings

type Value = bool | int | float | str


class Dimension(Settings):
    """Either a list of `choices`, or an inclusive range with an optional logarithmic scale."""

    choices: list[Value] | None = Field(None, min_length=1)
    low: float | None = None
    high: float | None = None
    log: bool = False
    # The dimension is sampled only if each of these earlier dimensions has a listed value.
    when: dict[str, list[Value]] | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        expected_bound_count = 0 if self.choices else 2
        if len(bounds) != expected_bound_count:
            raise ValueError("specify either 'choices', or 'low' and 'high'")
        if bounds != sorted(bounds) or (self.log and min(bounds, default=0) <= 0):
            raise ValueError("'low' must be at most 'high', and greater than 0 if 'log' is true")
        return self

    def is_active(self, point: Mapping[str, Any]) -> bool:
        """Return whether the values in `point` satisfy `when`."""
        return all(point.get(key) in values for key, values in (self.when or {}).items())

    def to_distribution(self, is_integer: bool) -> BaseDistribution:
        """Return the Optuna distribution. `is_integer` applies only to a range."""
        if self.low is None or self.high is None:
            return CategoricalDistribution(self.choices or [])
        if is_integer:
            return IntDistribution(int(self.low), int(self.high), self.log)
        return FloatDistribution(self.low, self.high, self.log)


def suggest_value(trial: Trial, key: str, distribution: BaseDistribution) -> Any:
    """Sample the hyperparameter `key` of `trial` from `distribution`."""
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(key, distribution.low, distribution.high, log=distribution.log)
    assert isinstance(distribution, FloatDistribution)
    return trial.suggest_float(key, distribution.low, distribution.high, log=distribution.log)


def list_values(distribution: BaseDistribution) -> Sequence[Any] | None:
    """Return every value of a discrete `distribution`, or None if it is continuous."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return None


def contains_value(distribution: BaseDistribution, value: object) -> bool:
    """Return whether `distribution` can produce `value`."""
    if (values := list_values(distribution)) is not None:
        return value in values
    assert isinstance(distribution, FloatDistribution)
    return isinstance(value, int | float) and distribution.low <= value <= distribution.high


def format_hyperparameters(hyperparameters: Mapping[str, object]) -> str:
    """Return comma-separated `key=value` pairs, with three significant digits for floats."""
    return ", ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in hyperparameters.items()
    )
