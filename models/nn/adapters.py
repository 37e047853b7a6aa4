"""Low-rank adapters (LoRA, Hu et al. 2021): a frozen weight W acts as W + `up` @ `down`."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class LowRankAdapter(nn.Module):
    """A trainable low-rank update of a linear layer, which is initially zero."""

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        # This initialization preserves the input's variance, so no scaling factor is needed.
        self.down = nn.Parameter(torch.randn(rank, in_features) * in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(out_features, rank))

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the adapted layer to `inputs` [..., in_features] with no full weight gradient."""
        rows = inputs.flatten(0, -2)
        output = linear(rows, weight, bias)  # [tokens, out_features]
        projected = linear(rows, self.down.to(output.dtype))  # [tokens, rank]
        output.addmm_(projected, self.up.to(output.dtype).T)
        return torch.unflatten(output, 0, inputs.shape[:-1])

    def merge_into(self, weight: Tensor) -> Tensor:
        """Return the sum of the float32 `weight` [out_features, in_features] and the update."""
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight, self.up, self.down)


class AdaptedLinear(nn.Linear):
    """A linear layer of a `transformers` model with an adapter, which is merged for inference."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        """Share the parameters of `layer`, and add an adapter of `rank`."""
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.adapter = LowRankAdapter(layer.in_features, layer.out_features, rank)
        self._merged_weight: Tensor | None = None

    def clear_cache(self) -> None:
        """Discard the merged weight, so that the next inference call recomputes it."""
        self._merged_weight = None

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and discard the merged weight."""
        self.clear_cache()
        return super().train(mode)

    def _load_from_state_dict(self, *args: Any) -> None:
        self.clear_cache()
        super()._load_from_state_dict(*args)

    def forward(self, input: Tensor) -> Tensor:
        """Map `input` [..., in_features] to [..., out_features]."""
        if self.training or torch.is_grad_enabled():
            output: Tensor = self.adapter(input, self.weight, self.bias)
            return output
        if self._merged_weight is None or self._merged_weight.device != input.device:
            self._merged_weight = self.adapter.merge_into(self.weight)
        return linear(input, self._merged_weight, self.bias)

    def to_merged_linear(self) -> nn.Linear:
        """Return an equivalent layer without an adapter."""
        layer = nn.Linear(self.in_features, self.out_features, device="meta")
        layer.weight, layer.bias = nn.Parameter(self.adapter.merge_into(self.weight)), self.bias
        return layer
