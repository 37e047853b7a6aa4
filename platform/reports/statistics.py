"""Summary statistics and significance tests of a metric across seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev


@dataclass(frozen=True)
class Sample:
    """The values of one metric, one per seed."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        """The arithmetic mean."""
        return fmean(self.values)

    @property
    def std(self) -> float | None:
        """The sample standard deviation, or None for a single value."""
        return stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        return f"{self.mean:.1f}" if self.std is None else f"{self.mean:.1f} ± {self.std:.1f}"

    def compute_confidence_interval(self) -> tuple[float, float] | None:
        """Return the 95% Student's t interval of the mean, or None for a single value."""
        from scipy.stats import t

        if self.std is None:
            return None
        margin = t.ppf(0.975, len(self.values) - 1) * self.std / len(self.values) ** 0.5
        return self.mean - margin, self.mean + margin

    def compute_p_value(self, other: Sample) -> float | None:
        """Return the p-value of Welch's two-sided t-test, or None if the test is undefined."""
        from scipy.stats import ttest_ind_from_stats

        if self.std is None or other.std is None or self.std == other.std == 0:
            return None
        result = ttest_ind_from_stats(
            mean1=self.mean,
            std1=self.std,
            nobs1=len(self.values),
            mean2=other.mean,
            std2=other.std,
            nobs2=len(other.values),
            equal_var=False,
        )
        return float(result.pvalue)


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust `p_values` for multiple comparisons by Holm's method. None entries stay None."""
    ranked = sorted(
        (p_value, index) for index, p_value in enumerate(p_values) if p_value is not None
    )
    adjusted: list[float | None] = [None] * len(p_values)
    running_max = 0.0
    for rank, (p_value, index) in enumerate(ranked):
        running_max = max(running_max, p_value * (len(ranked) - rank))
        adjusted[index] = min(1.0, running_max)
    return adjusted
