"""Measures extraction speed and F1 on threat-documents dev, against the baseline and GLiNER.

python benchmarks/extraction.py MODEL [GLINER_PYTHON]

MODEL is an hdim-jer or extractor model. GLINER_PYTHON is an interpreter with `gliner` installed.
A GPU is used if one is available.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from baseline import time_computation, use_baseline

from threatweave.models.base.activation_ranges import measure_activation_ranges
from threatweave.models.base.predictor import Predictor
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.data.records import Record
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.evaluation.metrics import score_records
from threatweave.models.nn.device import supports_int8
from threatweave.models.nn.quantization import (
    ActivationRanges,
    get_activation_ranges,
    get_weight_bits,
    has_fixed_scales,
    set_activation_ranges,
)
from threatweave.models.text.sentences import split_sentences
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.training.profiling import measure_peak_memory_gb
from threatweave.serve import Extractor


class Measurement(NamedTuple):
    """The throughput of one configuration, with its F1 as text."""

    sentences_per_second: float
    details: str


def list_sentences(records: Sequence[Record]) -> list[str]:
    """Return the text of each sentence of `records`."""
    return [
        record.text[sentence.start : sentence.end]
        for record in records
        for sentence in split_sentences(record.text)
    ]


def measure_predictor(
    predictor: Predictor, records: Sequence[Record], repeat_count: int
) -> Measurement:
    """Measure throughput on `repeat_count` copies of `records`, and F1."""
    predictor.predict(records[-1:])  # warm-up
    predicted, seconds = time_computation(predictor.predict, list(records) * repeat_count)
    scores = score_records(records, predicted[: len(records)], predictor.schema.symmetric)
    details = f"F1 {scores.entity.f1:.1f} / {scores.relation.f1:.1f}"
    return Measurement(repeat_count * len(list_sentences(records)) / seconds, details)


def measure_precisions(
    model: TrainableModel[Any, Any], records: Sequence[Record], repeat_count: int
) -> dict[str, Measurement]:
    """Measure `model` in each int8 mode that its device supports, then restore its saved mode."""
    saved_ranges, saved_fixed_scales = get_activation_ranges(model), has_fixed_scales(model)
    weight_bits = get_weight_bits(model) if saved_ranges else 7
    modes: dict[str, tuple[ActivationRanges, bool]] = {"no int8": ({}, False)}
    if supports_int8(model.encoder.device.type, weight_bits):
        ranges = saved_ranges or measure_activation_ranges(model, records)
        modes |= {"int8, per token": (ranges, False), "int8, fixed": (ranges, True)}
    measurements = {}
    for name, (ranges, fixed_scales) in modes.items():
        set_activation_ranges(model, ranges, fixed_scales, weight_bits)
        is_saved_mode = bool(ranges) == bool(saved_ranges) and fixed_scales == saved_fixed_scales
        label = f"{name} (as saved)" if is_saved_mode else name
        measurements[label] = measure_predictor(model, records, repeat_count)
    set_activation_ranges(model, saved_ranges, saved_fixed_scales, weight_bits)
    return measurements


def measure_gliner(
    interpreter: str, model: TrainableModel[Any, Any], sentences: list[str]
) -> dict[str, float]:
    """Return GLiNER's sentences per second by variant, with the encoder and labels of `model`."""
    task = {
        "encoder": model.settings.encoder,
        "texts": sentences,
        "entities": model.schema.entities,
        "relations": list(model.schema.relation_ids),
    }
    command = [interpreter, str(Path(__file__).with_name("gliner_baseline.py"))]
    output = subprocess.check_output(command, input=json.dumps(task), text=True)
    throughputs: dict[str, float] = json.loads(output.splitlines()[-1])
    return throughputs


def main(model_name: str, gliner_python: str | None = None) -> None:
    """Print one row per configuration."""
    model = Extractor.load(model_name).model
    dev_records = load_corpus("threat-documents").get_split("dev")
    joint_model: Any = model.joint if isinstance(model, EnsembleExtractor) else model
    assert isinstance(joint_model, TrainableModel)
    device = joint_model.encoder.device
    is_gpu = device.type == "cuda"
    repeat_count = 5 if is_gpu else 1  # one pass over dev does not saturate a GPU

    gliner_throughputs = {}
    if gliner_python:
        sample = list_sentences(dev_records)[:: 1 if is_gpu else 20]
        gliner_throughputs = measure_gliner(gliner_python, joint_model, sample)
    measurements = measure_precisions(joint_model, dev_records, repeat_count)
    if isinstance(model, EnsembleExtractor) and model.weight:
        measurements["with Bert-Vote"] = measure_predictor(model, dev_records, repeat_count)
    peak_gb = measure_peak_memory_gb(device)
    print(f"{device.type}, {torch.get_num_threads()} threads; peak {peak_gb:.1f} GB")
    with use_baseline(joint_model):
        measurements["baseline"] = measure_predictor(joint_model, dev_records, repeat_count)
    for variant, throughput in gliner_throughputs.items():
        measurements[f"GLiNER {variant}"] = Measurement(throughput, "untrained")

    for label, (throughput, details) in measurements.items():
        speedups = f"{throughput / measurements['baseline'].sentences_per_second:5.1f} × baseline"
        if gliner_throughputs:
            speedups += f" {throughput / max(gliner_throughputs.values()):5.1f} × GLiNER"
        print(f"{label:26} {throughput:7.0f} sentences/s {speedups}  {details}")


if __name__ == "__main__":
    main(*sys.argv[1:])
