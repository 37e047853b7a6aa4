"""Length-sorted batching and padding of token sequences."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from threatweave.models.nn.device import to_device


def batch_by_length(
    lengths: Sequence[int], max_tokens: int, rng: random.Random | None = None
) -> list[list[int]]:
    """Group the indices of `lengths` into batches of at most `max_tokens`, padding included.

    A sequence longer than `max_tokens` forms its own batch. With `rng`, as in training, the sort
    keys are jittered and the batches are shuffled.
    """
    sort_keys = [length * rng.uniform(0.9, 1.1) for length in lengths] if rng else lengths
    batches: list[list[int]] = []
    max_length = 0
    for index in sorted(range(len(lengths)), key=lambda index: sort_keys[index]):
        max_length = max(max_length, lengths[index])
        if not batches or max_length * (len(batches[-1]) + 1) > max_tokens:
            batches.append([])
            max_length = lengths[index]
        batches[-1].append(index)
    if rng:
        rng.shuffle(batches)
    return batches


def pad_sequences(
    sequences: Sequence[Sequence[int]], device: torch.device, padding_value: int = 0
) -> Tensor:
    """Right-pad `sequences` into an int64 tensor [batch, length], with a length of at least 1."""
    max_length = max(1, *map(len, sequences))
    padded = np.full((len(sequences), max_length), padding_value, dtype=np.int64)
    for index, sequence in enumerate(sequences):
        padded[index, : len(sequence)] = sequence
    return to_device(padded, device)
