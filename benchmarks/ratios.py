"""Compares extraction, one sentence and a training step with the baseline, on a GPU or a CPU.

python benchmarks/ratios.py MODEL [CORPUS] [REPORT_COUNT]

MODEL is an hdim-jer or extractor model. The input is the first REPORT_COUNT records of the dev
split of CORPUS, by default all of threat-documents.
"""

import random
import sys
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from baseline import BATCH_SIZE, batch_sequentially, time_computation, use_baseline

from threatweave.models.base.predictor import Predictor
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.data.records import Record
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.nn.batching import batch_by_length
from threatweave.models.text.sentences import split_sentences
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.training.config import TrainingSettings
from threatweave.platform.training.trainer import Trainer
from threatweave.serve import Extractor

IS_GPU = torch.cuda.is_available()
SENTENCE = Record(text="APT28 used X-Agent and Mimikatz against defence ministries in Europe.")
LATENCY_CALL_COUNT = 100 if IS_GPU else 5
TRAINING_STEP_COUNT = 16 if IS_GPU else 1


def measure_extraction(model: Predictor, reports: Sequence[Record]) -> tuple[float, float]:
    """Return the seconds for all `reports`, and the median seconds for one sentence."""
    model.predict(reports if IS_GPU else [SENTENCE])  # warm-up
    _, seconds = time_computation(model.predict, reports)
    latency = median(
        time_computation(model.predict, [SENTENCE])[1] for _ in range(LATENCY_CALL_COUNT)
    )
    return seconds, latency


def measure_training(
    model: TrainableModel[Any, Any],
    corpus: Corpus,
    batches: Sequence[Sequence[Any]],
    cuda_graphs: bool = False,
) -> float:
    """Return the seconds to train on `batches`, per `BATCH_SIZE` examples."""
    settings = TrainingSettings(
        epochs=1, encoder_rate=1e-5, head_rate=1e-5, train_vocabulary=False, cuda_graphs=cuda_graphs
    )
    trainer = Trainer(model.train(), settings, corpus)
    for group in trainer.optimizer.param_groups:
        group["lr"] = 0.0  # keeps the weights for the later measurements

    def train_batches(selected_batches: Sequence[Sequence[Any]]) -> None:
        for batch in selected_batches:
            trainer.train_step([batch])

    # The warm-up allocates the optimizer's state and captures the graphs.
    time_computation(train_batches, batches if IS_GPU else [batches[0][:1]])
    _, seconds = time_computation(train_batches, batches)
    model.zero_grad()
    return seconds * BATCH_SIZE / sum(map(len, batches))


def main(model_name: str, corpus_name: str = "threat-documents", report_count: str = "") -> None:
    """Print one row per measurement."""
    model = Extractor.load(model_name).model
    joint: Any = model.joint if isinstance(model, EnsembleExtractor) else model
    reports = load_corpus(corpus_name).get_split("dev")[: int(report_count or sys.maxsize)]
    corpus = Corpus(corpus_name, {"train": reports})
    sentence_count = sum(len(split_sentences(report.text)) for report in reports)
    device_name = torch.cuda.get_device_name() if IS_GPU else f"{torch.get_num_threads()} threads"
    print(f"{device_name}; {joint.settings.encoder}; {sentence_count:,} sentences", flush=True)

    examples = joint.build_examples(reports, random.Random(0))[: TRAINING_STEP_COUNT * BATCH_SIZE]
    lengths = [len(example.tokens.ids) for example in examples]
    sorted_batches, sequential_batches = (
        [[examples[index] for index in indices] for indices in batches]
        for batches in (
            batch_by_length(lengths, sum(lengths) // TRAINING_STEP_COUNT),
            batch_sequentially(lengths),
        )
    )
    extraction = {joint.family: measure_extraction(joint, reports)}
    if model is not joint:
        extraction["with Bert-Vote"] = measure_extraction(model, reports)
    training = {"eager": measure_training(joint, corpus, sorted_batches)}
    if IS_GPU:
        training["cuda_graphs"] = measure_training(joint, corpus, sorted_batches, cuda_graphs=True)
    with use_baseline(joint.eval()):
        extraction["baseline"] = measure_extraction(joint, reports)
        training["baseline"] = measure_training(joint, corpus, sequential_batches)

    for label, (seconds, latency) in extraction.items():
        print(
            f"extraction, {label:15} {sentence_count / seconds:7.0f} sentences/s, "
            f"{extraction['baseline'][0] / seconds:.1f} × baseline; "
            f"one sentence {1000 * latency:.2f} ms"
        )
    for label, seconds in training.items():
        print(
            f"training step, {label:12} {1000 * seconds:7.1f} ms, "
            f"{training['baseline'] / seconds:.1f} × baseline"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
