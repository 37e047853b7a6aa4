"""The limit on the fraction of training time that is spent on checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MAX_TIME_FRACTION = 0.05
# The estimated cost of the first checkpoint: weights and two optimizer moments, in float32.
_BYTES_PER_PARAMETER = 12
_BYTES_PER_SECOND = 500e6


class CheckpointBudget:
    """Allows a checkpoint once its cost is at most `MAX_TIME_FRACTION` of the time it protects."""

    def __init__(self, parameter_count: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._cost_seconds = parameter_count * _BYTES_PER_PARAMETER / _BYTES_PER_SECOND
        self._previous_time = clock()

    def is_due(self) -> bool:
        """Return whether to write a checkpoint now."""
        return self._cost_seconds <= (self._clock() - self._previous_time) * MAX_TIME_FRACTION

    @contextmanager
    def measure_cost(self) -> Iterator[None]:
        """Record the duration of the block as the cost of a checkpoint."""
        start_time = self._clock()
        yield
        self._previous_time = self._clock()
        self._cost_seconds = self._previous_time - start_time
