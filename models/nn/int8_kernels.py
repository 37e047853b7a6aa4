"""Int8 linear kernels that map inputs [tokens, in_features] to float32 [tokens, out_features].

No quantization scale depends on the batch, so a token's output is independent of the other tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

from threatweave.models.nn.int8_matmul import QuantizedMatmul, Uint8Encoding, compute_max_magnitude

_GELU_MIN = -0.17
# Keep the largest 1/96 of activation channels in float32: outliers would dominate the int8 scale.
_OUTLIER_FRACTION = 1 / 96
# SmoothQuant's α: the share of each channel's range that moves from the activations to the weights.
_SMOOTHING_ALPHA = 0.6


class LinearParameters(NamedTuple):
    """A layer's float32 parameters and calibration statistics. Kernels overwrite `weight`."""

    weight: Tensor  # [out_features, in_features]
    bias: Tensor  # [out_features]
    activation_max: Tensor  # [in_features], the maximum input magnitude on calibration data


class DynamicInt8Linear:
    """A linear layer with one activation scale per token, more accurate than a static scale."""

    def __init__(self, parameters: LinearParameters, weight_bits: int) -> None:
        weight, self._bias, activation_max = parameters
        self._smoothing = compute_smoothing_factors(weight, activation_max)
        encoding = Uint8Encoding(scale=1.0, zero_point=128)
        self._matmul = QuantizedMatmul(weight.div_(self._smoothing), None, encoding, weight_bits)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the layer."""
        smoothed = inputs * self._smoothing
        input_scale = compute_max_magnitude(smoothed, 1)[:, None].clamp_(min=1e-12) / 127
        # The cast to uint8 truncates, so adding 0.5 rounds to the nearest integer.
        output = self._matmul(smoothed.div_(input_scale).add_(128.5).to(torch.uint8))
        return torch.addcmul(self._bias, output, input_scale, out=output)


class StaticInt8Linear:
    """A linear layer with one fixed activation scale, faster because oneDNN fuses the rescaling."""

    def __init__(self, parameters: LinearParameters, weight_bits: int) -> None:
        weight, bias, activation_max = parameters
        smoothing = compute_smoothing_factors(weight, activation_max)
        input_max = float((activation_max * smoothing).max())
        encoding = Uint8Encoding.from_range(-input_max, input_max)
        self.matmul = QuantizedMatmul(weight.div_(smoothing), bias, encoding, weight_bits)
        self._input_multiplier = smoothing / encoding.scale
        self._input_offset = weight.new_tensor(encoding.zero_point + 0.5)  # 0.5 rounds the cast

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the layer."""
        return self.matmul(self.quantize_inputs(inputs))

    def quantize_inputs(self, inputs: Tensor) -> Tensor:
        """Smooth `inputs` and quantize them to uint8 for `matmul`."""
        scaled = torch.addcmul(self._input_offset, inputs.float(), self._input_multiplier)
        return scaled.clamp_(0, 255).to(torch.uint8)


class StaticInt8FeedForward:
    """A linear-GELU-linear block whose intermediate activations, except outliers, stay in uint8."""

    def __init__(self, first: LinearParameters, second: LinearParameters, weight_bits: int) -> None:
        outlier_count = int(_OUTLIER_FRACTION * len(second.activation_max))
        outliers = second.activation_max.topk(outlier_count).indices
        self._outlier_first_weight = first.weight[outliers]
        self._outlier_first_bias = first.bias[outliers]
        self._outlier_second_weight = second.weight[:, outliers]
        # In the int8 path, the outlier channels saturate, and their outgoing weights are zero.
        self._first = StaticInt8Linear(first, weight_bits)
        inlier_weight = second.weight.index_fill_(1, outliers, 0)
        inlier_max = float(second.activation_max.index_fill(0, outliers, 0).max())
        encoding = Uint8Encoding.from_range(_GELU_MIN, inlier_max)
        self._second = QuantizedMatmul(inlier_weight, second.bias, encoding, weight_bits)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the block."""
        quantized = self._first.quantize_inputs(inputs)
        output = self._second(self._first.matmul(quantized, self._second.input_encoding))
        outliers = linear(inputs.float(), self._outlier_first_weight, self._outlier_first_bias)
        return output.addmm_(gelu(outliers), self._outlier_second_weight.T)


def compute_smoothing_factors(weight: Tensor, activation_max: Tensor) -> Tensor:
    """Return SmoothQuant factors [in_features], by which inputs are multiplied."""
    weight_max = compute_max_magnitude(weight, 0).clamp(min=1e-6)
    # A channel that was inactive on the calibration data must not get an unbounded factor.
    input_max = activation_max.clamp(min=max(0.01 * float(activation_max.mean()), 1e-6))
    return weight_max.pow(1 - _SMOOTHING_ALPHA) / input_max.pow(_SMOOTHING_ALPHA)
