"""HDIM-JER with mentions as the nodes of its dependency graph."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.hdim_jer.base import ROLE_TAG_COUNT, HdimJerBase
from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.hdim_jer.decoding import select_spans
from threatweave.models.hdim_jer.mean_field import (
    SecondOrderFactors,
    TrilinearFactors,
    run_mean_field,
)
from threatweave.models.joint.features import (
    MentionNodes,
    PairFeatures,
    SpanFeatures,
    remove_padding,
)
from threatweave.models.joint.losses import IGNORE_INDEX, sum_cross_entropy
from threatweave.models.joint.model import PredictedGraph
from threatweave.models.joint.segments import Segment, WordSpan
from threatweave.models.nn.device import to_device


class _SpanIndex(NamedTuple):
    """The location of each word of a batch after `remove_padding`, and its valid spans."""

    segment_indices: NDArray[np.intp]  # [total words]
    word_indices: NDArray[np.intp]  # [total words], within the segment
    is_valid: NDArray[np.bool_]  # [total words, length - 1]: the span ends within the segment


class HdimJerSpanModel(HdimJerBase):
    """The variant that classifies every span, then scores the edges between selected spans."""

    def __init__(self, settings: HdimJerSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        input_size, hidden_size = encoder.hidden_size, settings.width
        type_count = len(schema.entities)
        self.spans = SpanFeatures(input_size, hidden_size, settings.max_span_words)
        self.entity = nn.Linear(hidden_size, 1 + type_count)  # equation 35; class 0 is "no entity"
        self.roles = nn.Linear(input_size, ROLE_TAG_COUNT)  # equation 37
        self.nodes = SpanFeatures(input_size, hidden_size, settings.max_span_words)
        self.node_type = nn.Embedding(type_count, hidden_size)
        self.node_norm = nn.LayerNorm(hidden_size)
        self.pairs = PairFeatures(input_size, hidden_size, settings.dropout)
        self.edge = nn.Linear(hidden_size, 1)  # equation 12
        self.label = nn.Linear(hidden_size, self.label_count)  # equation 13
        self.factors = nn.ModuleDict()  # equations 14 to 24
        for term in settings.second_order_terms:
            self.factors[term] = nn.Linear(hidden_size, 3 * settings.rank)
        with torch.no_grad():
            self.entity.bias[0] = 6.0  # Initialize to the prior: almost no span is an entity.
            self.node_type.weight.mul_(0.3)

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Return the label of each row of the layers that depend on the schema."""
        types, relations = self.schema.entities, tuple(self.schema.relation_ids)
        return super().get_label_rows() | {
            "entity": (None, *types),
            "node_type": types,
            "label": relations,
        }

    def compute_graph_losses(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> dict[str, Tensor]:
        """Return the loss components, with the gold mentions as nodes."""
        nodes = MentionNodes([segment.mentions for segment in segments], word_vectors.device)
        edge_logits, label_logits = self._score_pairs(word_vectors, nodes)
        label_targets = self.build_label_targets(segments, edge_logits.shape[1])
        edge_targets = (label_targets != IGNORE_INDEX).float()
        span_logits = self._score_spans(word_vectors, segments)
        return self.weight_losses(
            edge_loss=nn.functional.binary_cross_entropy_with_logits(
                edge_logits, edge_targets, nodes.pair_mask.float(), reduction="sum"
            ),
            label_loss=sum_cross_entropy(label_logits, label_targets[nodes.pair_indices]),
            entity_loss=sum_cross_entropy(span_logits, self._build_span_targets(segments)),
            role_loss=self.compute_role_loss(self.roles(word_vectors), segments),
        )

    def predict_graph(self, word_vectors: Tensor, segments: Sequence[Segment]) -> PredictedGraph:
        """Select mentions from all spans, then predict the labels of their pairs."""
        candidates = self._find_candidate_spans(word_vectors, segments)
        mentions = [
            segment.merge_mentions(select_spans(spans, self.schema.nested))
            for segment, spans in zip(segments, candidates, strict=True)
        ]
        nodes = MentionNodes(mentions, word_vectors.device)
        edge_logits, label_logits = self._score_pairs(word_vectors, nodes)
        label_probabilities = nodes.scatter_pairs(label_logits.softmax(-1))
        return PredictedGraph(mentions, edge_logits.sigmoid()[..., None] * label_probabilities)

    def _score_spans(self, word_vectors: Tensor, segments: Sequence[Segment]) -> Tensor:
        """Return entity logits [total words, length - 1, 1 + types]."""
        return self.spans.score_all_spans(remove_padding(word_vectors, segments), self.entity)

    def _find_candidate_spans(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> list[list[WordSpan]]:
        """Return each segment's spans whose entity probability exceeds `entity_threshold`."""
        probabilities = self._score_spans(word_vectors, segments).softmax(-1).cpu().numpy()
        span_index = self._build_span_index(segments)
        is_entity = 1 - probabilities[..., 0] > self.settings.entity_threshold
        first_words, length_indices = np.nonzero(span_index.is_valid & is_entity)
        type_probabilities = probabilities[first_words, length_indices, 1:]  # [candidates, types]
        candidates: list[list[WordSpan]] = [[] for _ in segments]
        for segment_index, start, length, type_id, score in zip(
            span_index.segment_indices[first_words].tolist(),
            span_index.word_indices[first_words].tolist(),
            (length_indices + 1).tolist(),
            type_probabilities.argmax(1).tolist(),
            type_probabilities.max(1).tolist(),
            strict=True,
        ):
            candidates[segment_index].append(WordSpan(start, start + length, type_id, score))
        return candidates

    def _score_pairs(self, word_vectors: Tensor, nodes: MentionNodes) -> tuple[Tensor, Tensor]:
        """Return mean-field edge logits [batch, head, tail] and label logits [pairs, labels]."""
        span_vectors = self.nodes(word_vectors, nodes.starts, nodes.ends)
        node_vectors = self.node_norm(span_vectors + self.node_type(nodes.type_ids))
        pair_vectors = self.pairs(word_vectors, node_vectors, nodes)  # [pairs, hidden]
        unary_logits = nodes.scatter_pairs(self.edge(pair_vectors)[:, 0])
        factors = {
            term: TrilinearFactors(*self.scale_factors(projection(node_vectors)).chunk(3, -1))
            for term, projection in self.factors.items()
        }
        edge_logits = run_mean_field(
            unary_logits,
            nodes.pair_mask,
            SecondOrderFactors(**factors),
            self.settings.mean_field_rounds,
        )
        return edge_logits, self.label(pair_vectors)

    def _build_span_index(self, segments: Sequence[Segment]) -> _SpanIndex:
        lengths = np.array([segment.word_count for segment in segments])
        segment_indices, word_indices = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        last_words = word_indices[:, None] + np.arange(self.settings.max_span_words)
        is_valid = last_words < lengths[segment_indices, None]
        return _SpanIndex(segment_indices, word_indices, is_valid)

    def _build_span_targets(self, segments: Sequence[Segment]) -> Tensor:
        """Return the gold class of each span, [total words, length - 1]."""
        targets = np.where(self._build_span_index(segments).is_valid, 0, IGNORE_INDEX)
        word_offset = 0
        for segment in segments:
            for mention in segment.mentions:
                length = mention.end - mention.start
                if length <= self.settings.max_span_words:
                    targets[word_offset + mention.start, length - 1] = 1 + mention.type_id
            word_offset += segment.word_count
        return to_device(targets, self.encoder.device)
