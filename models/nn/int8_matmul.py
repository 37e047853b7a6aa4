"""The product of uint8 activations and int8 weights, in oneDNN or simulated in float32."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

from threatweave.models.nn.device import supports_int8

# The largest quantized weight by bit count. AVX2 adds pairs of products in int16, where only
# 7-bit weights cannot saturate: 2 * 255 * 63 < 2**15.
_MAX_WEIGHTS = {7: 63, 8: 126}


class Uint8Encoding(NamedTuple):
    """The mapping from a uint8 `q` to the real value `(q - zero_point) * scale`."""

    scale: float
    zero_point: int

    @classmethod
    def from_range(cls, min_value: float, max_value: float) -> Self:
        """Return the encoding that covers `min_value` to `max_value`."""
        scale = max(max_value - min_value, 1e-12) / 254
        return cls(scale, round(-min_value / scale))


class QuantizedMatmul:
    """A linear operator on uint8 inputs, with one weight scale per output channel.

    On a device without an int8 kernel for `weight_bits`, it computes the same values in float32.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, input_encoding: Uint8Encoding, weight_bits: int
    ) -> None:
        """Quantize `weight` [out_features, in_features], overwriting it."""
        self.input_encoding = input_encoding
        self._bias = bias
        row_max = compute_max_magnitude(weight, 1).clamp_(min=1e-12)
        self._weight_scale = row_max / _MAX_WEIGHTS[weight_bits]
        self._weight = weight.div_(self._weight_scale[:, None]).round_()
        self._is_native = supports_int8(weight.device.type, weight_bits)
        if self._is_native:
            self._weight = torch.ops.onednn.qlinear_prepack(self._weight.to(torch.int8), None)
            self._weight_zero_points = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, inputs: Tensor, gelu_encoding: Uint8Encoding | None = None) -> Tensor:
        """Return float32 outputs, or with `gelu_encoding`, their GELU as uint8 in that encoding."""
        if not self._is_native:
            return self._simulate_matmul(inputs, gelu_encoding)
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            inputs,
            *self.input_encoding,
            self._weight,
            self._weight_scale,
            self._weight_zero_points,
            self._bias,
            *(gelu_encoding or (1.0, 0)),  # output scale and zero point
            None if gelu_encoding else torch.float32,  # output dtype, where None means uint8
            "gelu" if gelu_encoding else "none",  # fused activation
            [],  # activation arguments
            "none",  # GELU approximation
        )
        return output

    def _simulate_matmul(self, inputs: Tensor, gelu_encoding: Uint8Encoding | None) -> Tensor:
        scale, zero_point = self.input_encoding
        output = linear(inputs.float() - zero_point, self._weight) * (scale * self._weight_scale)
        if self._bias is not None:
            output += self._bias
        if gelu_encoding is None:
            return output
        scale, zero_point = gelu_encoding
        return (gelu(output) / scale + zero_point).round_().clamp_(0, 255).to(torch.uint8)


def compute_max_magnitude(matrix: Tensor, dim: int) -> Tensor:
    """Return `matrix.abs().amax(dim)` without allocating a copy of `matrix`."""
    return torch.maximum(matrix.amax(dim), -matrix.amin(dim))
