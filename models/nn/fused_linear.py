"""Linear layers that run in the fastest precision that the hardware and the model allow."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, pad

from threatweave.models.nn.adapters import LowRankAdapter
from threatweave.models.nn.device import get_compute_dtype, is_simulating_cpu, supports_int8
from threatweave.models.nn.int8_kernels import (
    DynamicInt8Linear,
    LinearParameters,
    StaticInt8FeedForward,
    StaticInt8Linear,
)

_CHUNK_ROWS = 512

type _Kernel = Callable[[Tensor], Tensor]


class FusedLinear(nn.Module):
    """Linear layers with a shared input, computed as one matrix multiplication.

    The parent module registers the layers, whose weights stay in float32. For inference, a kernel
    with bfloat16 or int8 copies of the weights, with any adapter merged in, is built on first use.
    """

    def __init__(self, *layers: nn.Linear) -> None:
        super().__init__()
        self.layers = layers
        self.adapter: LowRankAdapter | None = None
        self._frozen_parameters: tuple[Tensor, Tensor] | None = None
        # Each input channel's maximum magnitude on calibration data. If set, it enables int8.
        self.activation_max: Tensor | None = None
        # Whether int8 uses one static activation scale instead of a dynamic scale per token.
        self.fixed_scales = False
        self.weight_bits = 7
        # Incremented whenever tensors that training, or inference, reads are moved or freed.
        self.parameter_version = self.kernel_version = 0
        self._kernel: _Kernel | None = None
        self._kernel_key: tuple[bool, torch.dtype, torch.device] | None = None

    def add_adapter(self, rank: int) -> None:
        """Add one adapter of `rank` for all the layers, whose parameters must be frozen."""
        out_features = sum(layer.out_features for layer in self.layers)
        self.adapter = LowRankAdapter(self.layers[0].in_features, out_features, rank)
        self.clear_cache()

    @torch.no_grad()
    def merge_adapter(self) -> None:
        """Fold the adapter into the layers' weights, and remove it."""
        weight, _ = self._merge_parameters(torch.float32)
        row_counts = [layer.out_features for layer in self.layers]
        for layer, rows in zip(self.layers, weight.split(row_counts), strict=True):
            layer.weight = nn.Parameter(rows.clone())
        self.adapter = None
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard all copies of the weights, so that the next call rebuilds them."""
        self._discard_kernel()
        self._frozen_parameters = None
        self.parameter_version += 1

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and discard the inference kernel."""
        self._discard_kernel()
        return super().train(mode)

    def _discard_kernel(self) -> None:
        self._kernel = None
        self.kernel_version += 1

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.clear_cache()  # the parameters are moving to another device or dtype
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *_: object) -> None:
        self.clear_cache()  # the parameters of `layers` and `adapter` are changing

    def forward(self, inputs: Tensor, next_layer: FusedLinear | None = None) -> Tensor:
        """Map `inputs` [..., in_features] to the layers' concatenated outputs [..., out_features].

        With `next_layer`, return `next_layer(gelu(outputs))`, which static int8 fuses.
        """
        dtype = get_compute_dtype(inputs.device)
        output: Tensor
        if self.training or torch.is_grad_enabled():
            output = self._forward_with_gradients(inputs.to(dtype))
        else:
            use_int8 = self.activation_max is not None and (
                is_simulating_cpu() or supports_int8(inputs.device.type, self.weight_bits)
            )
            kernel_key = use_int8, dtype, inputs.device
            if self._kernel is not None and self._kernel_key != kernel_key:
                self._discard_kernel()
            if self._kernel is None:
                self._kernel = self._build_kernel(use_int8, dtype, next_layer)
                self._kernel_key = kernel_key
            uses_onednn = inputs.is_cpu and (use_int8 or dtype == torch.bfloat16)
            rows = inputs.flatten(0, -2)
            output = _run_in_chunks(self._kernel, rows) if uses_onednn else self._kernel(rows)
            output = output.unflatten(0, inputs.shape[:-1])
            if isinstance(self._kernel, StaticInt8FeedForward):
                return output  # the kernel has already applied `next_layer`
        return next_layer(gelu(output)) if next_layer else output

    def _forward_with_gradients(self, inputs: Tensor) -> Tensor:
        if self.adapter is None:
            return linear(inputs, *self._concatenate_parameters(inputs.dtype))
        if self._frozen_parameters is None or self._frozen_parameters[0].dtype != inputs.dtype:
            self._frozen_parameters = self._concatenate_parameters(inputs.dtype)
        output: Tensor = self.adapter(inputs, *self._frozen_parameters)
        return output

    def _merge_parameters(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if self.adapter is None:
            return self._concatenate_parameters(dtype)
        weight, bias = self._concatenate_parameters(torch.float32)
        return self.adapter.merge_into(weight).to(dtype), bias.to(dtype)

    def _concatenate_parameters(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        weights = [layer.weight.to(dtype) for layer in self.layers]
        biases = [layer.bias.to(dtype) for layer in self.layers]
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        return weight, torch.cat(biases)

    def _get_int8_parameters(self) -> LinearParameters | None:
        if self.activation_max is None:
            return None
        weight, bias = self._merge_parameters(torch.float32)
        if weight is self.layers[0].weight:  # the kernel overwrites its argument
            weight = weight.clone()
        return LinearParameters(weight, bias, self.activation_max.to(weight.device))

    def _build_kernel(
        self, use_int8: bool, dtype: torch.dtype, next_layer: FusedLinear | None
    ) -> _Kernel:
        parameters = self._get_int8_parameters() if use_int8 else None
        if parameters is None:
            weight, bias = self._merge_parameters(dtype)
            return lambda inputs: linear(inputs.to(dtype), weight, bias)
        if not self.fixed_scales:
            return DynamicInt8Linear(parameters, self.weight_bits)
        if next_layer and (next_parameters := next_layer._get_int8_parameters()):
            return StaticInt8FeedForward(parameters, next_parameters, self.weight_bits)
        return StaticInt8Linear(parameters, self.weight_bits)


def _run_in_chunks(kernel: _Kernel, rows: Tensor) -> Tensor:
    """Apply `kernel` to `rows` [tokens, in_features] in chunks of a few distinct row counts.

    oneDNN caches code and a buffer for each input shape, which would otherwise take gigabytes.
    """
    outputs = []
    for chunk in rows.split(_CHUNK_ROWS):
        row_count = len(chunk)
        padding = -row_count % (4 if row_count <= 64 else 32)
        outputs.append(kernel(pad(chunk, (0, 0, 0, padding)) if padding else chunk)[:row_count])
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
