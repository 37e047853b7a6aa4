"""Post-training steps on the dev split: int8 quantization, calibration and evaluation."""

import logging
from collections.abc import Sequence
from itertools import product
from typing import Any

from threatweave.models.base.activation_ranges import (
    exceeds_calibration_sample,
    measure_activation_ranges,
)
from threatweave.models.base.predictor import Predictor
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.data.records import Record
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.evaluation.error_analysis import classify_errors, collect_triples
from threatweave.models.evaluation.metrics import Scores
from threatweave.models.nn.device import simulate_cpu_inference
from threatweave.models.nn.quantization import (
    get_activation_ranges,
    set_activation_ranges,
)
from threatweave.platform.training.results import TrainingResult

logger = logging.getLogger(__name__)

MAX_INT8_F1_DROP = 0.5  # percentage points
_MAX_ERROR_EXAMPLES = 12  # each, of false positives and of false negatives
_CONTEXT_CHARACTERS = 200
_MAX_EXCERPT_CHARACTERS = 800


def select_precision(
    model: TrainableModel[Any, Any], dev_records: Sequence[Record], float_scores: Scores
) -> float:
    """Enable the first int8 mode within `MAX_INT8_F1_DROP` of `float_scores`, if there is one.

    A device without int8 kernels, such as a GPU, simulates them, so the result holds on any CPU.
    Return the F1 drop of the last mode tried.
    """
    ranges = measure_activation_ranges(model, dev_records)
    # Fixed scales clip activations outside `ranges`, so validating them requires dev records
    # beyond the calibration sample.
    scale_modes = (True, False) if exceeds_calibration_sample(dev_records) else (False,)
    for weight_bits, fixed_scales in product((7, 8), scale_modes):
        set_activation_ranges(model, ranges, fixed_scales, weight_bits)
        with simulate_cpu_inference():
            int8_scores = model.evaluate(dev_records)
        f1_drop = max(
            model.get_selection_metric(float_scores) - model.get_selection_metric(int8_scores),
            float_scores.entity.f1 - int8_scores.entity.f1,
        )
        if f1_drop <= MAX_INT8_F1_DROP:
            return f1_drop
    set_activation_ranges(model, {})
    return f1_drop


def calibrate_and_evaluate(
    model: Predictor, dev_records: Sequence[Record], metrics: dict[str, float] | None = None
) -> TrainingResult:
    """Fit `model.calibration` on `dev_records`, and return the dev result with `metrics`."""
    predictions = model.calibrate(dev_records)
    symmetric_labels = model.schema.symmetric
    scores = model.score_predictions(dev_records, predictions)
    return TrainingResult(
        scores=scores,
        selection_metric=model.get_selection_metric(scores),
        metrics=metrics or {},
        error_examples=_sample_error_examples(dev_records, predictions, symmetric_labels),
        uses_gold_entities=not model.predicts_entities,
        predictions=[model.calibration.apply(record) for record in predictions],
    )


def reselect_precision(model: Predictor, dev_records: Sequence[Record]) -> None:
    """Repeat `select_precision` for each member of a saved model, and log the decisions."""
    for member in _list_trainable_members(model):
        set_activation_ranges(member, {})
        f1_drop = select_precision(member, dev_records, member.evaluate(dev_records))
        status = "enabled" if get_activation_ranges(member) else "disabled"
        logger.info("%s: int8 is %s; it changes dev F1 by %+.2f.", member.family, status, -f1_drop)


def _sample_error_examples(
    gold_records: Sequence[Record], predictions: Sequence[Record], symmetric_labels: frozenset[str]
) -> list[dict[str, Any]]:
    """Sample false positive and false negative relations at even intervals."""
    gold = collect_triples(gold_records, symmetric_labels, typed=False)
    predicted = collect_triples(predictions, symmetric_labels, typed=False)
    false_positives = sorted(classify_errors(gold, predicted).items())
    false_negatives = [(triple, "missed") for triple in sorted(gold - predicted)]
    examples = []
    for errors in (false_positives, false_negatives):
        stride = max(len(errors) // _MAX_ERROR_EXAMPLES, 1)
        for triple, kind in errors[::stride][:_MAX_ERROR_EXAMPLES]:
            text = gold_records[triple.record_index].text
            head, tail = (text[start:end] for start, end, _ in (triple.head, triple.tail))
            (start, _, _), (_, end, _) = sorted((triple.head, triple.tail))
            excerpt = text[max(start - _CONTEXT_CHARACTERS, 0) : end + _CONTEXT_CHARACTERS]
            excerpt = excerpt[:_MAX_EXCERPT_CHARACTERS]
            examples.append(
                {"kind": kind, "head": head, "label": triple.label, "tail": tail, "text": excerpt}
            )
    return examples


def _list_trainable_members(model: Predictor | None) -> list[TrainableModel[Any, Any]]:
    if isinstance(model, EnsembleExtractor):
        return _list_trainable_members(model.joint) + _list_trainable_members(model.vote)
    members = model.members if isinstance(model, BertVote) else (model,)
    return [member for member in members if isinstance(member, TrainableModel)]
