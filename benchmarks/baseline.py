"""The baseline: the same weights in `transformers`, in float32, in unsorted batches of 16."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.encoders.huggingface import build_encoder_from_config
from threatweave.models.nn.quantization import set_activation_ranges

BATCH_SIZE = 16


def batch_sequentially(lengths: Sequence[int], *_: object, **__: object) -> list[list[int]]:
    """Group the indices of `lengths` into batches of `BATCH_SIZE`, in their original order."""
    indices = list(range(len(lengths)))
    return [indices[start : start + BATCH_SIZE] for start in indices[::BATCH_SIZE]]


@contextmanager
def use_baseline(model: TrainableModel[Any, Any]) -> Iterator[None]:
    """Convert `model` to the baseline in place, and apply the baseline's batching in the block."""
    encoder = model.encoder
    encoder.set_adapter_rank(0)
    reference_module = build_encoder_from_config(encoder.config)
    reference_module.load_state_dict(encoder.model.state_dict())
    encoder.model = reference_module.to(encoder.device).train(model.training)
    set_activation_ranges(model, {})
    with (
        patch("threatweave.models.nn.device.supports_bf16", return_value=False),
        patch("threatweave.models.base.trainable_model.batch_by_length", batch_sequentially),
        patch("threatweave.platform.training.trainer.batch_by_length", batch_sequentially),
    ):
        yield


def time_call[T, *Arguments](
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[T, float]:
    """Return the result of `function(*arguments)` and its duration in seconds, with GPU work."""
    start_time = clock()
    result = function(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, clock() - start_time


def time_computation[T, *Arguments](
    function: Callable[[*Arguments], T], *arguments: *Arguments
) -> tuple[T, float]:
    """Like `time_call`, but on one CPU thread, use CPU time, which other processes inflate less."""
    is_serial = torch.get_num_threads() == 1 and not torch.cuda.is_available()
    return time_call(
        function, *arguments, clock=time.process_time if is_serial else time.perf_counter
    )
