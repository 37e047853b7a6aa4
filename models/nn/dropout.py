"""Fast dropout for CPUs, where `nn.Dropout` takes a tenth of a training step."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that samples one byte per element on a CPU, rounding `p` to a multiple of 1/256."""

    def forward(self, input: Tensor) -> Tensor:
        """Zero random elements of `input` during training, and rescale the others."""
        if not self.training or not self.p or input.device.type != "cpu":
            return super().forward(input)
        element_count, threshold = input.numel(), min(round(256 * self.p), 255)
        # Each random int64 provides the bytes for eight elements.
        random_ints = torch.empty(element_count // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        keep_mask = random_ints.view(torch.uint8)[:element_count].view(input.shape) >= threshold
        return input * keep_mask.view(torch.uint8).to(input.dtype).mul_(256 / (256 - threshold))
