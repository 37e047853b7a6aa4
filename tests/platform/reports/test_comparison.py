"""`runs list` and `runs compare` on a real MLflow store, and the paired bootstrap."""

from dataclasses import replace

import numpy as np
import pytest

from tests.commands import invoke_cli
from tests.samples import CORPUS, RECORDS
from threatweave import UserError, compare
from threatweave.models.evaluation.bootstrap import count_matches, run_paired_bootstrap
from threatweave.models.evaluation.metrics import score_records
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.platform.training.results import TrainingResult


def drop_relations(records, count):
    """Return `records` with no relations in the first `count`."""
    return [replace(record, relations=()) for record in records[:count]] + records[count:]


def log_command(name, dropped_counts, corpus=CORPUS, **result_fields):
    """Log a train command with one seed for each of `dropped_counts`; return the last seed."""
    root, gold = TrackedRun(corpus, "train atgcn", "train", name), corpus.get_split("dev")
    for seed, count in enumerate(dropped_counts):
        predictions = drop_relations(gold, count)
        scores = score_records(gold, predictions, corpus.symmetric)
        result = TrainingResult(scores, scores.relation.f1, predictions=predictions)
        with root.open_child(f"atgcn seed {seed}", "seed") as run:
            run.log_settings("atgcn", {"seed": seed})
            run.log_result(replace(result, **result_fields))
    return run


def test_list_and_compare():
    weak_seed = log_command("train-a", [6])
    log_command("train-b", [0, 1])
    comparison = compare(weak_seed.id, "train-b")
    assert (comparison.f1_a, comparison.f1_b) == pytest.approx((0, (100 + 1800 / 19) / 2))
    assert comparison.interval[0] > 50 and comparison.p_value < 0.01
    assert comparison.to_dataframe()["difference"].item() == comparison.difference
    assert "+0.0 (95% interval +0.0 to +0.0), p = 1" in invoke_cli(
        "runs", "compare", "train-a", "train-a"
    )
    header, newest, _ = invoke_cli("runs", "list", "--limit", 1).splitlines()
    assert header.startswith("NAME") and newest.startswith("train-b") and "97.4 ± 3.7" in newest

    log_command("other-dev", [0], replace(CORPUS, splits={"train": RECORDS, "dev": RECORDS[1:]}))
    log_command("classifier", [0], uses_gold_entities=True)
    log_command("released", [0], predictions=[])
    log_command("unfinished", [0])
    TrackedRun(CORPUS, "sweep atgcn", "sweep", "unfinished")
    for name, message in {
        "other-dev": "different dev splits",
        "classifier": "gold entities",
        "released": "no dev predictions",
        "unfinished": "several runs",
        "0" * 32: "Cannot read the run",
    }.items():
        with pytest.raises(UserError, match=message):
            compare("train-a", name)


def test_macro_f1_equals_the_scorer():
    predicted = drop_relations(RECORDS, 3)
    labels = sorted({relation.type for record in RECORDS for relation in record.relations})
    counts = count_matches([[record] for record in RECORDS], predicted, "relation", (), labels)
    expected = score_records(RECORDS, predicted, ()).relation.macro_f1
    assert run_paired_bootstrap(counts[None], counts[None]).f1_a == pytest.approx(expected)


def test_interval_matches_the_normal_approximation_of_paired_accuracy():
    # With one gold and one predicted item per document, F1 is accuracy.
    rng = np.random.default_rng(1)
    correct_a = rng.random(400) < 0.7
    correct_b = correct_a ^ (rng.random(400) < 0.1)
    counts = np.ones((2, 1, 400, 1, 3))
    counts[:, 0, :, 0, 0] = correct_a, correct_b
    differences = 100 * (correct_b.astype(int) - correct_a)
    margin = 1.96 * differences.std() / 400**0.5
    expected = differences.mean() - margin, differences.mean() + margin
    assert run_paired_bootstrap(*counts).interval == pytest.approx(expected, abs=0.3)
