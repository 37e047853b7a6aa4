"""A bidirectional LSTM whose output does not depend on padding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from threatweave.models.joint.features import gather_vectors
from threatweave.models.joint.segments import Segment
from threatweave.models.nn.device import to_device


class BiLstm(nn.Module):
    """Two unidirectional LSTMs, because a packed sequence cannot use the fused CPU kernel."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        # The attribute names are keys in saved weights.
        self.onward = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.backward = nn.LSTM(input_size, hidden_size, batch_first=True)

    def forward(self, inputs: Tensor, segments: Sequence[Segment]) -> Tensor:
        """Map `inputs` [batch, words, input_size] to states [batch, words, 2 * hidden_size]."""
        batch_size, max_words = inputs.shape[:2]
        lengths = to_device([segment.word_count for segment in segments], inputs.device)
        rows = torch.arange(batch_size, device=inputs.device)[:, None]
        positions = torch.arange(max_words, device=inputs.device)
        # Reverses the words of each row and keeps its padding at the end.
        reversed_positions = (lengths[:, None] - 1 - positions) % max_words
        reversed_states, _ = self.backward(gather_vectors(inputs, rows, reversed_positions))
        backward_states = gather_vectors(reversed_states, rows, reversed_positions)
        forward_states, _ = self.onward(inputs)
        return torch.cat([forward_states, backward_states], -1)
