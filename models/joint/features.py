"""Mentions as the nodes of a padded graph, and the features of spans and of mention pairs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from threatweave.models.joint.segments import Segment, WordSpan
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import to_device
from threatweave.models.nn.dropout import Dropout
from threatweave.models.nn.fused_linear import FusedLinear

# Upper bounds of the buckets for the number of words between two mentions.
_DISTANCE_BUCKETS = (-1, 0, 1, 2, 3, 4, 6, 9, 13, 19, 29)
# The signed difference between two node indices is clamped to this magnitude.
_MAX_NODE_OFFSET = 5


class MentionNodes:
    """The mentions of a batch of segments as padded tensors, with every ordered pair of them."""

    def __init__(self, mentions: Sequence[Sequence[WordSpan]], device: torch.device) -> None:
        starts = [[span.start for span in spans] for spans in mentions]
        ends = [[span.end for span in spans] for spans in mentions]
        type_ids = [[span.type_id for span in spans] for spans in mentions]
        # [batch, nodes] each. A padding node covers the first word.
        self.starts = pad_sequences(starts, device)
        self.ends = pad_sequences(ends, device, padding_value=1)
        self.type_ids = pad_sequences(type_ids, device)
        max_nodes = self.starts.shape[1]
        node_counts = np.array([len(spans) for spans in mentions])
        mask = np.arange(max_nodes) < node_counts[:, None]
        pair_mask = mask[:, :, None] & mask[:, None] & ~np.eye(max_nodes, dtype=np.bool_)
        self.mask = to_device(mask, device)
        self.pair_mask = to_device(pair_mask, device)  # [batch, head, tail]
        # (row, head, tail), [pairs] each. Padding is excluded, so it costs no computation.
        self.pair_indices = tuple(to_device(indices, device) for indices in pair_mask.nonzero())

    def scatter_pairs(self, values: Tensor) -> Tensor:
        """Scatter `values` [pairs, ...] into a zero-filled tensor [batch, head, tail, ...]."""
        dense = values.new_zeros(*self.pair_mask.shape, *values.shape[1:])
        return dense.index_put(self.pair_indices, values)


def gather_vectors(vectors: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return `vectors[rows, columns]` of [batch, n, size], with a fast, deterministic gradient."""
    flat_indices = rows * vectors.shape[1] + columns
    selected = vectors.flatten(0, 1).index_select(0, flat_indices.flatten())
    return selected.view(*flat_indices.shape, vectors.shape[2])


def remove_padding(word_vectors: Tensor, segments: Sequence[Segment]) -> Tensor:
    """Concatenate the rows of `word_vectors` [batch, words, size] into [total words, size]."""
    lengths = np.array([segment.word_count for segment in segments])
    indices = np.flatnonzero(np.arange(word_vectors.shape[1]) < lengths[:, None])
    return word_vectors.flatten(0, 1).index_select(0, to_device(indices, word_vectors.device))


def mean_pool_spans(word_vectors: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Average `word_vectors` [batch, words, size] over spans. Return [batch, spans, size]."""
    span_mask = _build_prefix_mask(word_vectors, ends) - _build_prefix_mask(word_vectors, starts)
    return span_mask @ word_vectors / (ends - starts)[..., None]


def _build_prefix_mask(word_vectors: Tensor, boundaries: Tensor) -> Tensor:
    """Return [batch, boundaries, words], with 1 for each word before each boundary."""
    positions = torch.arange(word_vectors.shape[1], device=word_vectors.device)
    return (positions < boundaries[..., None]).to(word_vectors.dtype)


class SpanFeatures(nn.Module):
    """The representation of a span, from its first word, last word, mean and length."""

    def __init__(self, input_size: int, hidden_size: int, max_span_words: int) -> None:
        super().__init__()
        # Projections of the first word, the last word and the mean. The names are saved keys.
        self.roles = nn.Linear(input_size, 3 * hidden_size)
        self.all_roles = FusedLinear(self.roles)
        self.length = nn.Embedding(max_span_words, hidden_size)
        nn.init.normal_(self.length.weight, std=0.02)

    def forward(self, word_vectors: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """Return [batch, spans, hidden_size] for the spans `starts` to `ends`, [batch, spans]."""
        rows = torch.arange(len(word_vectors), device=word_vectors.device)[:, None]
        # There are fewer spans than words, so gather first and project afterwards.
        inputs = (
            gather_vectors(word_vectors, rows, starts),
            gather_vectors(word_vectors, rows, ends - 1),
            mean_pool_spans(word_vectors, starts, ends),
        )
        features = self.length((ends - starts - 1).clamp(max=self.length.num_embeddings - 1))
        weights, biases = self.roles.weight.chunk(3), self.roles.bias.chunk(3)
        for vectors, weight, bias in zip(inputs, weights, biases, strict=True):
            features = features + linear(vectors, weight, bias)
        return gelu(features)

    def score_all_spans(self, word_vectors: Tensor, scorer: nn.Linear) -> Tensor:
        """Compute `scorer(self(...))` for every span of `word_vectors` [words, input_size].

        Each word is projected once, and the projections are shifted for each span length.
        Returns logits [first word, length - 1, scorer outputs].
        """
        max_span_words, word_count = self.length.num_embeddings, len(word_vectors)
        projections = self.all_roles(word_vectors)
        if not self.training:
            projections = projections.float()
        as_first, as_last, as_inner = projections.chunk(3, -1)
        end_padding = (0, 0, 0, max_span_words - 1)
        as_last = nn.functional.pad(as_last, end_padding)
        as_inner = nn.functional.pad(as_inner, end_padding)
        scorer_weight = scorer.weight.to(as_first.dtype)
        logits, inner_sum = [], torch.zeros_like(as_first)
        for shift, length_embedding in enumerate(self.length.weight.to(as_first.dtype)):
            inner_sum = inner_sum + as_inner[shift : shift + word_count]
            features = (as_first + as_last[shift : shift + word_count]).add_(length_embedding)
            features.add_(inner_sum, alpha=1 / (shift + 1))
            logits.append(linear(gelu(features), scorer_weight))
        return torch.stack(logits, 1).float() + scorer.bias


class PairFeatures(nn.Module):
    """The representation of an ordered pair: a low-rank biaffine term plus the words between."""

    def __init__(self, input_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.head = nn.Linear(hidden_size, 2 * hidden_size)
        self.tail = nn.Linear(hidden_size, 2 * hidden_size)
        self.between = nn.Linear(input_size, hidden_size)
        # Embeddings of the distance in words with its direction, and of the offset in nodes.
        self.gap = nn.Embedding(2 * (len(_DISTANCE_BUCKETS) + 1), hidden_size)
        self.skipped = nn.Embedding(2 * _MAX_NODE_OFFSET + 1, hidden_size)
        for embedding in (self.gap, self.skipped):
            nn.init.normal_(embedding.weight, std=0.1)
        self.mix = nn.Sequential(
            nn.GELU(), Dropout(dropout), nn.Linear(hidden_size, hidden_size), nn.GELU()
        )

    def forward(self, word_vectors: Tensor, node_vectors: Tensor, nodes: MentionNodes) -> Tensor:
        """Return the features [pairs, hidden_size] of `nodes.pair_indices`.

        `word_vectors` is [batch, words, input_size]; `node_vectors` is [batch, nodes, hidden_size].
        """
        rows, heads, tails = nodes.pair_indices
        head_term, head_factor = gather_vectors(self.head(node_vectors), rows, heads).chunk(2, -1)
        tail_term, tail_factor = gather_vectors(self.tail(node_vectors), rows, tails).chunk(2, -1)

        # `left` is the node that ends first, and `right` is the node that starts last.
        left = torch.where(nodes.ends[rows, heads] < nodes.ends[rows, tails], heads, tails)
        right = torch.where(nodes.starts[rows, heads] > nodes.starts[rows, tails], heads, tails)
        distance = nodes.starts[rows, right] - nodes.ends[rows, left]
        bucket = torch.bucketize(distance, to_device(_DISTANCE_BUCKETS, word_vectors.device))
        node_offset = (tails - heads).clamp(-_MAX_NODE_OFFSET, _MAX_NODE_OFFSET) + _MAX_NODE_OFFSET
        position_term = self.gap(2 * bucket + (heads < tails)) + self.skipped(node_offset)

        # The mean of the words between the two nodes, from a difference of prefix sums.
        start_sums = self._project_prefix_sums(word_vectors, nodes.starts)
        end_sums = self._project_prefix_sums(word_vectors, nodes.ends)
        between_sum = gather_vectors(start_sums, rows, right) - gather_vectors(end_sums, rows, left)
        between_mean = between_sum / distance.clamp(min=1)[:, None] + self.between.bias
        has_words_between = (distance > 0)[:, None]
        between_term = between_mean * has_words_between

        biaffine_term = head_term + tail_term + head_factor * tail_factor
        features: Tensor = self.mix(biaffine_term + between_term + position_term)
        return features

    def _project_prefix_sums(self, word_vectors: Tensor, boundaries: Tensor) -> Tensor:
        """Project the sum of the words before each boundary. Return [batch, nodes, hidden_size]."""
        prefix_sums = _build_prefix_mask(word_vectors, boundaries) @ word_vectors
        return linear(prefix_sums, self.between.weight)
