"""Device selection, precision detection and host-to-device transfer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_simulates_cpu = ContextVar("simulates_cpu", default=False)


def get_default_device() -> torch.device:
    """Return the CUDA device if one is available, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def supports_bf16(device_type: str) -> bool:
    """Return whether the device has native bfloat16. Emulation is slower than float32."""
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device_type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


@cache
def supports_int8(device_type: str, weight_bits: int = 7) -> bool:
    """Return whether the device has an exact int8 kernel for weights of `weight_bits`."""
    has_kernel = torch.cpu._is_avx2_supported if weight_bits < 8 else torch.cpu._is_vnni_supported
    return device_type == "cpu" and torch.backends.mkldnn.is_available() and bool(has_kernel())


@contextmanager
def simulate_cpu_inference() -> Iterator[None]:
    """Within the block, run encoders unpadded and in their int8 mode on every device."""
    token = _simulates_cpu.set(True)
    try:
        yield
    finally:
        _simulates_cpu.reset(token)


def is_simulating_cpu() -> bool:
    """Return whether the caller is within `simulate_cpu_inference`."""
    return _simulates_cpu.get()


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, otherwise float32."""
    return torch.bfloat16 if supports_bf16(device.type) else torch.float32


def autocast_bf16(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if `enabled` and `device` supports it."""
    device_type = "cuda" if device.type == "cuda" else "cpu"
    enabled = enabled and supports_bf16(device.type)
    return torch.autocast(device_type, torch.bfloat16, enabled=enabled)


def to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Copy `values` to `device`, through pinned memory so that a GPU transfer is asynchronous."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
