"""HDIM-JER as in the paper: tagged entities, and a dependency graph over all words.

A relation is an edge between the first words of its two mentions.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.hdim_jer.base import ROLE_TAG_COUNT, HdimJerBase
from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.hdim_jer.mean_field import (
    SecondOrderFactors,
    TrilinearFactors,
    run_mean_field,
)
from threatweave.models.hdim_jer.word_features import WordFeatures
from threatweave.models.joint.bilstm import BiLstm
from threatweave.models.joint.features import MentionNodes, gather_vectors, mean_pool_spans
from threatweave.models.joint.losses import compute_tag_loss, compute_type_loss, sum_cross_entropy
from threatweave.models.joint.model import PredictedGraph
from threatweave.models.joint.segments import Segment
from threatweave.models.joint.tagging import TAGS, assign_types, decode_mentions
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import autocast_bf16, to_device
from threatweave.models.nn.dropout import Dropout

_FEATURE_SIZE = 200
# Added to every edge logit as a prior: almost no pair of words has an edge.
_EDGE_PRIOR_LOGIT = -6
# For each second-order term, the MLPs that supply i, j and k of its score (equations 22 to 24).
_TERM_ROLES = {
    "sibling": ("head", "tail", "tail"),
    "co_parent": ("head", "tail", "head"),
    "grandparent": ("head", "head_tail", "tail"),
}


class HdimJerTokenModel(HdimJerBase):
    """The variant that tags entities and scores an edge between every two words."""

    def __init__(self, settings: HdimJerSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        hidden_size, rank, state_size = settings.width, settings.rank, 2 * settings.lstm_width

        def build_mlp(input_size: int, output_size: int) -> nn.Module:
            return nn.Sequential(
                nn.Linear(input_size, output_size), nn.LeakyReLU(0.1), Dropout(settings.dropout)
            )

        self.features = WordFeatures(settings)
        self.entity_features = build_mlp(encoder.hidden_size, _FEATURE_SIZE)  # equation 1
        self.role_features = build_mlp(encoder.hidden_size, _FEATURE_SIZE)  # equation 2
        self.tagger = nn.Linear(_FEATURE_SIZE, len(TAGS))
        self.entity = nn.Linear(_FEATURE_SIZE, len(schema.entities))  # equation 35
        self.roles = nn.Linear(_FEATURE_SIZE, ROLE_TAG_COUNT)  # equation 37
        lstm_input_size = self.features.output_size + encoder.hidden_size + 2 * _FEATURE_SIZE
        self.lstm = BiLstm(lstm_input_size, settings.lstm_width)  # equations 4 to 6
        self.state_norm = nn.LayerNorm(state_size)
        # Equations 7 to 10
        self.edge_head = build_mlp(state_size, hidden_size)
        self.edge_tail = build_mlp(state_size, hidden_size)
        self.label_head = build_mlp(state_size, hidden_size)
        self.label_tail = build_mlp(state_size, hidden_size)
        # The extra row and column hold the linear terms and the bias.
        biaffine_shape = (hidden_size + 1, hidden_size + 1)
        self.edge = nn.Parameter(torch.zeros(biaffine_shape))  # equation 12
        self.label = nn.Parameter(torch.zeros(self.label_count, *biaffine_shape))  # equation 13
        self.views = nn.ModuleDict()  # one MLP per term and role, equations 14 to 20
        for term in settings.second_order_terms:
            for role in dict.fromkeys(_TERM_ROLES[term]):
                self.views[f"{term}_{role}"] = build_mlp(state_size, rank)
        self.factors = nn.ModuleDict()  # the low-rank factors of W in equation 21
        for term in settings.second_order_terms:
            for index in range(3):
                self.factors[f"{term}_{index}"] = nn.Linear(rank, rank)
        for weight in (self.edge, self.label):
            nn.init.normal_(weight, std=0.1 / hidden_size)

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Return the label of each row of the layers that depend on the schema."""
        return super().get_label_rows() | {
            "entity": self.schema.entities,
            "label": tuple(self.schema.relation_ids),
        }

    def compute_graph_losses(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> dict[str, Tensor]:
        """Return the loss components, with types and labels scored on the gold mentions."""
        entity_features, role_features, states = self._compute_features(word_vectors, segments)
        nodes = MentionNodes([segment.mentions for segment in segments], word_vectors.device)
        edge_logits, edge_mask = self._score_edges(states, segments)
        edge_targets = self._build_edge_targets(segments, edge_logits.shape[1])
        label_targets = self.build_label_targets(segments, nodes.starts.shape[1])
        type_logits = self.entity(mean_pool_spans(entity_features, nodes.starts, nodes.ends))
        edge_loss = nn.functional.binary_cross_entropy_with_logits(  # equation 32
            edge_logits, edge_targets, edge_mask.float(), reduction="sum"
        )
        label_loss = sum_cross_entropy(  # equation 34
            self._score_labels(states, nodes), label_targets[nodes.pair_indices]
        )
        tag_loss = compute_tag_loss(self.tagger(entity_features), segments)
        return self.weight_losses(
            edge_loss=edge_loss,
            label_loss=label_loss,
            entity_loss=tag_loss + compute_type_loss(type_logits, nodes),  # equation 36
            role_loss=self.compute_role_loss(self.roles(role_features), segments),
        )

    def predict_graph(self, word_vectors: Tensor, segments: Sequence[Segment]) -> PredictedGraph:
        """Tag mentions, then predict their types and the labels of their pairs."""
        entity_features, _, states = self._compute_features(word_vectors, segments)
        mentions = decode_mentions(self.tagger(entity_features), segments)
        nodes = MentionNodes(mentions, word_vectors.device)
        rows, heads, tails = nodes.pair_indices
        edge_logits, _ = self._score_edges(states, segments)
        pair_logits = edge_logits[rows, nodes.starts[rows, heads], nodes.starts[rows, tails]]
        label_logits = self._score_labels(states, nodes)
        probabilities = pair_logits.sigmoid()[:, None] * label_logits.softmax(-1)
        type_logits = self.entity(mean_pool_spans(entity_features, nodes.starts, nodes.ends))
        typed_mentions = assign_types(mentions, type_logits)
        return PredictedGraph(typed_mentions, nodes.scatter_pairs(probabilities))

    def _compute_features(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return entity features, role features and BiLSTM states, each [batch, words, size]."""
        entity_features = self.entity_features(word_vectors)
        role_features = self.role_features(word_vectors)
        lexical_features = map(self.dropout, self.features(segments, word_vectors.device))
        # Equation 3
        inputs = torch.cat([*lexical_features, word_vectors, entity_features, role_features], -1)
        with autocast_bf16(word_vectors.device):
            states = self.lstm(inputs, segments)
        return entity_features, role_features, self.dropout(self.state_norm(states.float()))

    def _score_edges(self, states: Tensor, segments: Sequence[Segment]) -> tuple[Tensor, Tensor]:
        """Return mean-field edge logits and their mask, each [batch, head word, tail word]."""
        ones = [[1] * segment.word_count for segment in segments]
        word_mask = pad_sequences(ones, states.device).bool()
        off_diagonal = ~torch.eye(states.shape[1], dtype=torch.bool, device=states.device)
        mask = word_mask[:, :, None] & word_mask[:, None] & off_diagonal
        with autocast_bf16(states.device):
            heads = _append_bias_feature(self.edge_head(states))
            tails = _append_bias_feature(self.edge_tail(states))
            heads = heads @ self.edge
            terms = self.settings.second_order_terms
            factors = {term: self._compute_factors(term, states) for term in terms}
        biaffine_scores = heads.float() @ tails.float().mT / self.settings.width**0.25
        logits = run_mean_field(
            biaffine_scores + _EDGE_PRIOR_LOGIT,
            mask,
            SecondOrderFactors(**factors),
            self.settings.mean_field_rounds,
        )
        return logits, mask

    def _compute_factors(self, term: str, states: Tensor) -> TrilinearFactors:
        """Return the trilinear factors of the second-order `term`."""
        roles = _TERM_ROLES[term]
        vectors = {role: self.views[f"{term}_{role}"](states) for role in dict.fromkeys(roles)}
        factors = []
        for index, role in enumerate(roles):
            projected = self.factors[f"{term}_{index}"](vectors[role])
            factors.append(self.scale_factors(projected.float()))
        return TrilinearFactors(*factors)

    def _score_labels(self, states: Tensor, nodes: MentionNodes) -> Tensor:
        """Return label logits [pairs, labels]. Only pairs of mentions can have a label."""
        rows = torch.arange(len(states), device=states.device)[:, None]
        first_word_states = gather_vectors(states, rows, nodes.starts)  # [batch, nodes, size]
        with autocast_bf16(states.device):
            heads = _append_bias_feature(self.label_head(first_word_states))
            tails = _append_bias_feature(self.label_tail(first_word_states))
            heads = torch.einsum("bix,lxy->bily", heads, self.label)
        logits = torch.einsum("bily,bjy->bijl", heads.float(), tails.float())
        scaled_logits: Tensor = logits[nodes.pair_indices] / self.settings.width**0.25
        return scaled_logits

    def _build_edge_targets(self, segments: Sequence[Segment], max_words: int) -> Tensor:
        """Return [batch, head word, tail word], with 1 for each gold edge."""
        targets = np.zeros((len(segments), max_words, max_words), dtype=np.float32)
        for row, segment in enumerate(segments):
            for relation in segment.relations:
                head_word = segment.mentions[relation.head].start
                tail_word = segment.mentions[relation.tail].start
                targets[row, head_word, tail_word] = 1
                if self.schema.relations[relation.type_id].symmetric:
                    targets[row, tail_word, head_word] = 1
        return to_device(targets, self.encoder.device)


def _append_bias_feature(vectors: Tensor) -> Tensor:
    """Append a constant 1 to the last dimension, which makes a bilinear form biaffine."""
    return nn.functional.pad(vectors, (0, 1), value=1)
