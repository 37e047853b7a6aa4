"""The GPU memory that torch can use, and an estimate of how much a training run needs."""

import logging
from functools import cache
from typing import Any

import ray

from threatweave.platform.cluster.autoscaler import wait_for_resources

log = logging.getLogger(__name__)

_CUDA_CONTEXT_BYTES = 1e9
# The float32 weight, its gradient, AdamW's two moments, and temporary copies.
_BYTES_PER_PARAMETER = 24
# Per token, hidden unit and encoder layer. It is several times an encoder layer's own
# activations, to cover the task heads and allocator fragmentation.
_BYTES_PER_ACTIVATION = 200
_MIN_BATCH_TOKENS = 1024  # evaluation batches and long records can exceed `batch_pieces`


def estimate_training_memory_gb(model: Any, batch_tokens: int) -> float:
    """Estimate the peak GPU memory of training the `TrainableModel` `model`."""
    parameter_count: int = sum(parameter.numel() for parameter in model.parameters())
    layer_count: int = model.encoder.config.get("num_hidden_layers", 12)
    hidden_size: int = model.encoder.hidden_size
    activation_count = max(batch_tokens, _MIN_BATCH_TOKENS) * hidden_size * layer_count
    model_bytes = parameter_count * _BYTES_PER_PARAMETER + activation_count * _BYTES_PER_ACTIVATION
    return (_CUDA_CONTEXT_BYTES + model_bytes) / 1e9


@cache
def probe_gpu_memory_gb(session_name: str, *, is_local: bool) -> float:
    """Return the memory of one of the cluster's GPUs, or 0 with a warning if torch cannot use it.

    The result is cached by `session_name`. `is_local` means that the GPUs are on this node.
    """
    if is_local:
        memory_gb = _read_gpu_memory_gb()
    else:
        remote_read = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(_read_gpu_memory_gb)
        memory_gb = wait_for_resources(remote_read.remote(), "a GPU, to read its memory size")
    if not memory_gb:
        log.warning(
            "Ray counts a GPU that torch cannot use (torch.cuda.is_available() is False), so this "
            "command uses the CPUs. For an NVIDIA GPU, check the driver and torch's CUDA version."
        )
    return memory_gb


def _read_gpu_memory_gb() -> float:
    import torch

    if not torch.cuda.is_available():
        return 0.0
    return float(torch.cuda.get_device_properties(0).total_memory) / 1e9
