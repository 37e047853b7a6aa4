"""The searcher and the scheduler, driven as Tune drives them but without a cluster."""

import math
from types import SimpleNamespace

import pytest

from threatweave.models.common.errors import UserError
from threatweave.platform.tuning.scheduler import build_scheduler
from threatweave.platform.tuning.searcher import UniquePointSearch
from threatweave.platform.tuning.space_files import load_space
from threatweave.platform.tuning.trial import TRIAL_NUMBER_KEY, get_hyperparameters
from threatweave.platform.tuning.trial_history import TrialRecord

CONDITIONAL_SEARCH = """search:
  mean_field_rounds: {low: 0, high: 2}
  rank: {choices: [8, 16], when: {mean_field_rounds: [1, 2]}}
"""
CONDITIONAL_POINTS = [
    {"mean_field_rounds": 0},
    *({"mean_field_rounds": rounds, "rank": rank} for rounds in (1, 2) for rank in (8, 16)),
]
CONTINUOUS_SEARCH = "search: {dropout: {low: 0, high: 0.5}, rank: {choices: [8, 16]}}\n"


@pytest.fixture
def load(tmp_path):
    """A function that loads the YAML text of an HDIM-JER search space."""

    def load_text(text, **overrides):
        (tmp_path / "space.yaml").write_text(f"family: hdim-jer\n{text}")
        return load_space(str(tmp_path / "space.yaml"), overrides)

    return load_text


def run_searcher(space, history=(), deadline=math.inf):
    """Return the suggested configs. A trial's score increases with its `dropout`."""
    searcher, configs = UniquePointSearch(space, history, deadline), []
    while (config := searcher.suggest(f"id{len(configs)}")) != searcher.FINISHED:
        searcher.on_trial_complete(f"id{len(configs)}", {"best": config.get("dropout", 0)})
        configs.append(config)
    return configs


def list_points(space, **options):
    return [get_hyperparameters(config) for config in run_searcher(space, **options)]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_finite_conditional_space_is_exhausted_without_repeats(load, sampler):
    points = list_points(load(f"{CONDITIONAL_SEARCH}sampler: {sampler}\ntrials: 20"))
    assert len(points) == len(CONDITIONAL_POINTS)
    assert all(point in points for point in CONDITIONAL_POINTS)


def test_seed_determines_the_points(load):
    first, repeated, other = (
        list_points(load(f"{CONTINUOUS_SEARCH}seed: {seed}")) for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_tpe_exploits_results_and_random_does_not(load):
    def count_high_dropouts(sampler):
        points = list_points(load(f"{CONTINUOUS_SEARCH}trials: 45\nsampler: {sampler}"))
        return sum(point["dropout"] > 0.375 for point in points[15:])

    assert count_high_dropouts("random") < 15 < count_high_dropouts("tpe")


def test_starting_points_come_first_and_may_be_partial(load):
    starting_points = "[{dropout: 0.25, rank: 8}, {dropout: 0.25, rank: 8}, {dropout: 0.125}]"
    points = list_points(load(f"{CONTINUOUS_SEARCH}trials: 3\nstarting_points: {starting_points}"))
    assert points[0] == {"dropout": 0.25, "rank": 8}
    assert points[1]["dropout"] == 0.125 and points[1]["rank"] in (8, 16)
    assert len(points) == 3


def test_resumed_search_repeats_only_interrupted_trials(load):
    history = [
        TrialRecord(1, CONDITIONAL_POINTS[0], "FINISHED", dev_f1=50.0),
        TrialRecord(2, CONDITIONAL_POINTS[1], "KILLED"),
        TrialRecord(3, CONDITIONAL_POINTS[2], "FAILED"),
    ]
    space = load(CONDITIONAL_SEARCH)
    first, *others = run_searcher(space, history)
    assert first == CONDITIONAL_POINTS[1] | {TRIAL_NUMBER_KEY: 2}
    assert [config[TRIAL_NUMBER_KEY] for config in others] == [4, 5]
    assert all(get_hyperparameters(config) in CONDITIONAL_POINTS[3:] for config in others)
    assert run_searcher(space, history, deadline=0) == [first]


def test_first_trial_starts_even_after_the_deadline(load):
    assert len(run_searcher(load(CONTINUOUS_SEARCH), deadline=0)) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{CONTINUOUS_SEARCH}sampler: grid", "grid needs 'choices' for dropout"),
        (f"{CONTINUOUS_SEARCH}starting_points: [{{rank: 9}}]", "rank=9, which is outside"),
        (f"{CONTINUOUS_SEARCH}starting_points: [{{width: 9}}]", "names 'width'"),
        ("search: {rank: {choices: [8], when: {width: [8]}}}", "rank.when names 'width'"),
        ("search: {rank: {low: 1, high: 1.0e+9}}\nsampler: grid", "exceeds 100,000 points"),
    ],
)
def test_invalid_space_is_rejected(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("pruning", "earlier_f1", "expected_stop_epoch"),
    [("{}", 50, 2), ("{grace_period: 5}", 50, 5), ("off", 50, None), ("{}", 0, None)],
)
def test_trial_with_zero_scores_is_pruned_only_behind_others(
    load, pruning, earlier_f1, expected_stop_epoch
):
    space = load(f"{CONTINUOUS_SEARCH}pruning: {pruning}", epochs=9)
    scheduler = build_scheduler(space, [dict.fromkeys(range(1, 10), earlier_f1)] * 3)
    trial = SimpleNamespace(trial_id="new")
    scheduler.on_trial_add(None, trial)
    stop_epochs = (
        epoch
        for epoch in range(1, 10)
        if scheduler.on_trial_result(None, trial, {"epoch": epoch, "best": 0}) == scheduler.STOP
    )
    assert next(stop_epochs, None) == expected_stop_epoch
