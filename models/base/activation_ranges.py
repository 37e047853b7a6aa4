"""Calibration for int8: the input range of each `FusedLinear` layer on sample records."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.data.records import Record
from threatweave.models.nn.device import simulate_cpu_inference
from threatweave.models.nn.quantization import (
    ActivationRanges,
    find_fused_layers,
    set_activation_ranges,
)

_SAMPLE_RECORD_COUNT = 64
# A corpus of whole reports has few records, so its sample is bounded by length instead.
_SAMPLE_CHARACTER_COUNT = 20_000
_MAX_REPORT_STRIDE = 4


def exceeds_calibration_sample(records: Sequence[Record]) -> bool:
    """Return whether `records` are enough to calibrate on one part and validate on the rest."""
    character_count = sum(len(record.text) for record in records)
    has_reports = len(records) > 1 and character_count >= 2 * _SAMPLE_CHARACTER_COUNT
    return has_reports or len(records) >= 2 * _SAMPLE_RECORD_COUNT


def _select_calibration_sample(records: Sequence[Record]) -> Sequence[Record]:
    """Return an evenly spaced sample of `records`, or all of them if they are few and short."""
    # A relation classifier runs only on records that contain a pair of entities.
    usable_records = [record for record in records if len(record.entities) > 1] or records
    character_count = sum(len(record.text) for record in usable_records)
    report_stride = min(character_count // _SAMPLE_CHARACTER_COUNT, _MAX_REPORT_STRIDE)
    return usable_records[:: max(len(usable_records) // _SAMPLE_RECORD_COUNT, report_stride, 1)]


def measure_activation_ranges(
    model: TrainableModel[Any, Any], records: Sequence[Record]
) -> ActivationRanges:
    """Disable int8, and measure each layer's input ranges on an even sample of `records`."""
    ranges: dict[str, Tensor] = {}

    def update_range(name: str, _module: nn.Module, inputs: tuple[Tensor]) -> None:
        batch_max = inputs[0].flatten(0, -2).abs().amax(0).float().cpu()
        ranges[name] = batch_max.maximum(ranges.get(name, batch_max))

    set_activation_ranges(model, {})
    hooks = [
        layer.register_forward_pre_hook(partial(update_range, name))
        for name, layer in find_fused_layers(model).items()
    ]
    with simulate_cpu_inference():  # excludes padding tokens and bypasses CUDA graphs
        model.predict(_select_calibration_sample(records))
    for hook in hooks:
        hook.remove()
    return ranges
