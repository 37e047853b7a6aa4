"""Compares a finished sweep's search time with training each of its trials to completion.

python benchmarks/sweep.py NAME

The full trials run sequentially in this process on all cores, without Ray, MLflow or startup costs.
"""

import sys

from baseline import time_call

from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.reports.run_reader import find_root_runs
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.training.trainer import Trainer
from threatweave.platform.tuning.search_space import SearchSpace


def main(sweep_name: str) -> None:
    """Print the search's speedup and the dev F1 of each fully trained trial."""
    _, (sweep,) = find_root_runs(sweep_name)
    corpus = load_corpus(sweep.run.tags["corpus"])
    search_seconds = float(sweep.run.tags["search_seconds"])
    base_config = SearchSpace.parse(sweep.space).build_trial_config()
    full_seconds, best_scores = 0.0, []
    for trial in sorted(sweep.trials, key=lambda trial: -trial.metrics["best"]):
        config = base_config.with_values(trial.get_trial_settings())
        trainer = Trainer(build_model(config, corpus.schema), config.training, corpus)
        epochs, seconds = time_call(lambda trainer: list(trainer.run_epochs()), trainer)
        full_seconds += seconds
        best_scores.append(max(epoch.selection_metric for epoch in epochs))
    speedup = full_seconds / search_seconds
    print(f"Search: {search_seconds:.0f} s; full trials: {full_seconds:.0f} s; {speedup:.1f} ×")
    print("Dev F1 of full trials, in search rank order:", *(f"{f1:.1f}" for f1 in best_scores))


if __name__ == "__main__":
    main(sys.argv[1])
