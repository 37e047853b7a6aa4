"""The graph representations of ATGCN, and its bidirectional GCN layer (equations 4 and 8)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class DenseGraph(NamedTuple):
    """One weighted complete graph per attention head."""

    adjacency: Tensor  # [batch, heads, source, target]

    def aggregate_neighbors(self, node_vectors: Tensor, reverse: bool) -> Tensor:
        """Map [batch, nodes, heads * size] to weighted sums [batch, nodes, heads, size]."""
        adjacency = self.adjacency.mT if reverse else self.adjacency
        return (adjacency @ _split_heads(node_vectors, adjacency.shape[1])).transpose(1, 2)


class SparseGraph(NamedTuple):
    """One edge list over all the nodes of a batch. Each tensor is [edges]."""

    sources: Tensor
    targets: Tensor
    weights: Tensor

    def aggregate_neighbors(self, node_vectors: Tensor, reverse: bool) -> Tensor:
        """Map [nodes, size] to the weighted mean of each node's neighbors, [nodes, 1, size]."""
        nodes, neighbors = (self.targets, self.sources) if reverse else (self.sources, self.targets)
        messages = node_vectors.index_select(0, neighbors) * self.weights[:, None]
        degrees = node_vectors.new_zeros(len(node_vectors)).index_add(0, nodes, self.weights)
        degrees = degrees.clamp(min=1)
        message_sums = torch.zeros_like(node_vectors).index_add(0, nodes, messages)
        return (message_sums / degrees[:, None])[:, None]


class AttentionAdjacency(nn.Module):
    """Multi-head attention weights as adjacency matrices (equations 1 to 3)."""

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        projection_size = hidden_size // head_count * head_count
        self.query = nn.Linear(hidden_size, projection_size)
        self.key = nn.Linear(hidden_size, projection_size, bias=False)

    def forward(self, node_vectors: Tensor, mask: Tensor) -> DenseGraph:
        """Build the graph of `node_vectors` [batch, nodes, hidden]. `mask` is [batch, nodes]."""
        query = _split_heads(self.query(node_vectors), self.head_count)
        key = _split_heads(self.key(node_vectors), self.head_count)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        weights = scores.masked_fill(~mask[:, None, None], -1e9).softmax(-1)
        # Zero the rows of padding nodes, which would otherwise send messages in reverse.
        return DenseGraph(weights * mask[:, None, :, None])


class BiGcnLayer(nn.Module):
    """A graph convolution over both edge directions, with a residual connection and a norm."""

    def __init__(self, hidden_size: int, head_count: int, dropout: float) -> None:
        super().__init__()
        projection_size = hidden_size // head_count * head_count
        self.outgoing = nn.Linear(hidden_size, projection_size)
        self.incoming = nn.Linear(hidden_size, projection_size)
        self.merge = nn.Sequential(
            nn.ReLU(), nn.Dropout(dropout), nn.Linear(2 * projection_size, hidden_size)
        )
        self.norm = nn.LayerNorm(hidden_size)

    def forward(self, node_vectors: Tensor, graph: DenseGraph | SparseGraph) -> Tensor:
        """Update `node_vectors` [..., nodes, hidden_size] from their neighbors in `graph`."""
        outgoing = graph.aggregate_neighbors(self.outgoing(node_vectors), reverse=False)
        incoming = graph.aggregate_neighbors(self.incoming(node_vectors), reverse=True)
        messages = torch.cat([outgoing, incoming], -1).flatten(-2)  # equation 8
        # The residual connection prevents over-smoothing on a complete graph.
        output: Tensor = self.norm(node_vectors + self.merge(messages))
        return output


def _split_heads(vectors: Tensor, head_count: int) -> Tensor:
    """Reshape [batch, nodes, heads * size] to [batch, heads, nodes, size]."""
    return torch.unflatten(vectors, -1, (head_count, -1)).transpose(1, 2)
