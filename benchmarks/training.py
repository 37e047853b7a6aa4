"""Compares each family's training time with the baseline's, on the same records.

python benchmarks/training.py CORPUS PRESET [FAMILY]... [KEY=VALUE]...
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from baseline import use_baseline

from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.training.config import RunConfig, build_configs
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.training.profiling import measure_peak_memory_gb
from threatweave.platform.training.trainer import Trainer


class TrainingMeasurement(NamedTuple):
    """The duration, best dev F1 and peak memory of one training run."""

    seconds: float
    dev_f1: float
    peak_memory_gb: float


def measure_training(config: RunConfig, corpus: Corpus, is_baseline: bool) -> TrainingMeasurement:
    """Train a new model in this process and measure the run."""
    model = build_model(config, corpus.schema)
    with use_baseline(model) if is_baseline else nullcontext():
        epochs = list(Trainer(model, config.training, corpus).run_epochs())
    return TrainingMeasurement(
        seconds=sum(epoch.seconds for epoch in epochs),
        dev_f1=max(epoch.selection_metric for epoch in epochs),
        peak_memory_gb=measure_peak_memory_gb(model.encoder.device),
    )


def main(corpus_name: str, preset: str, *arguments: str) -> None:
    """Print one line per family."""
    corpus = load_corpus(corpus_name)
    overrides = dict(argument.split("=") for argument in arguments if "=" in argument)
    families = [argument for argument in arguments if "=" not in argument]
    is_timing_only = "train_share" in overrides
    if is_timing_only:  # F1 is not reported, so evaluate on only four records
        corpus = replace(corpus, splits=corpus.splits | {"dev": corpus.get_split("dev")[:4]})
    for family in families or TRAINABLE_FAMILIES:
        (config,) = build_configs(family, preset, overrides)
        optimized = measure_training(config, corpus, is_baseline=False)
        baseline = measure_training(config, corpus, is_baseline=True)
        line = (
            f"{family}: {baseline.seconds / optimized.seconds:.1f} × baseline "
            f"({optimized.seconds:.0f} s, peak {optimized.peak_memory_gb:.1f} GB)"
        )
        if not is_timing_only:
            line += f"; dev F1 {optimized.dev_f1:.1f}, baseline {baseline.dev_f1:.1f}"
        print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
