"""The fraction of training time that checkpoints take."""

import pytest

from threatweave.platform.distributed.checkpoint_budget import MAX_TIME_FRACTION, CheckpointBudget


def simulate_checkpoints(epoch_count, epoch_seconds, checkpoint_seconds):
    """Return the number of checkpoints of a base-size model."""
    now, checkpoint_count = 0, 0
    budget = CheckpointBudget(125_000_000, clock=lambda: now)
    for _ in range(epoch_count):
        now += epoch_seconds
        if budget.is_due():
            with budget.measure_cost():
                now += checkpoint_seconds
            checkpoint_count += 1
    return checkpoint_count


@pytest.mark.parametrize(("epoch_seconds", "expected_count"), [(4, 0), (600, 5)])
def test_only_slow_epochs_are_each_saved(epoch_seconds, expected_count):
    assert simulate_checkpoints(5, epoch_seconds, checkpoint_seconds=3) == expected_count


@pytest.mark.parametrize("checkpoint_seconds", [1, 3, 10])
def test_long_run_stays_near_the_time_fraction(checkpoint_seconds):
    total_seconds = simulate_checkpoints(1000, 4, checkpoint_seconds) * checkpoint_seconds
    assert total_seconds / 4000 == pytest.approx(MAX_TIME_FRACTION, rel=0.1)
