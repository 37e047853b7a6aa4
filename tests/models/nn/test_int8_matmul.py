"""The int8 kernel, and its simulation on devices without one."""

import pytest
import torch

from threatweave.models.nn import int8_matmul
from threatweave.models.nn.device import supports_int8
from threatweave.models.nn.int8_matmul import QuantizedMatmul, Uint8Encoding

pytestmark = pytest.mark.skipif(not supports_int8("cpu"), reason="no AVX2")


def test_largest_values_do_not_saturate():
    matmul = QuantizedMatmul(torch.ones(16, 64), None, Uint8Encoding(1.0, 0), weight_bits=7)
    output = matmul(torch.full((8, 64), 255, dtype=torch.uint8))
    torch.testing.assert_close(output, torch.full((8, 16), 255.0 * 64))


def test_simulation_matches_the_kernel(monkeypatch):
    torch.manual_seed(0)
    weight, bias, encoding = torch.randn(48, 64), torch.randn(48), Uint8Encoding.from_range(-1, 1)
    native = QuantizedMatmul(weight.clone(), bias, encoding, weight_bits=7)
    monkeypatch.setattr(int8_matmul, "supports_int8", lambda *_: False)
    simulated = QuantizedMatmul(weight.clone(), bias, encoding, weight_bits=7)
    inputs = torch.randint(256, (37, 64), dtype=torch.uint8)
    torch.testing.assert_close(simulated(inputs), native(inputs), atol=1e-4, rtol=0)
    gelu_encoding = Uint8Encoding.from_range(-0.17, 9)
    difference = simulated(inputs, gelu_encoding).int() - native(inputs, gelu_encoding).int()
    assert difference.abs().max() <= 1 and difference.count_nonzero() <= 2
