"""ATGCN: tag untyped spans, then infer entity and relation types jointly on a graph."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from threatweave.models.atgcn.gcn import AttentionAdjacency, BiGcnLayer, DenseGraph, SparseGraph
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.joint.bilstm import BiLstm
from threatweave.models.joint.features import (
    MentionNodes,
    PairFeatures,
    SpanFeatures,
    mean_pool_spans,
)
from threatweave.models.joint.losses import (
    IGNORE_INDEX,
    compute_tag_loss,
    compute_type_loss,
    sum_cross_entropy,
)
from threatweave.models.joint.model import JointModel, JointSettings, PredictedGraph
from threatweave.models.joint.segments import Segment
from threatweave.models.joint.tagging import TAGS, assign_types, decode_mentions
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import autocast_bf16
from threatweave.models.text.syntax import TAG_BUCKET_COUNT, SentenceParse, SyntaxParser

_LENGTH_EMBEDDING_COUNT = 8  # Longer spans share the last length embedding.
_TAG_EMBEDDING_SIZE = 50
# Each is both a field of `AtgcnSettings` and a field of `SentenceParse`.
_SYNTAX_FEATURES = ("parts_of_speech", "dependencies")


class AtgcnSettings(JointSettings):
    """The settings of ATGCN."""

    gcn_layers: int = Field(2, ge=1)
    heads: int = Field(8, ge=1, le=16)
    graph: Literal["attention", "dependency", "bipartite"] = "attention"
    word_vectors: bool = True
    parts_of_speech: bool = False
    dependencies: bool = False


class AtgcnLogits(NamedTuple):
    """The outputs of ATGCN's classification layers."""

    entities: Tensor  # [batch, nodes, types]
    relations: Tensor  # [pairs, 1 + labels]; class 0 is "no relation"
    edges: Tensor | None = None  # [pairs]; the edge weights of the bipartite graph


class Atgcn(JointModel):
    """A BiLSTM tagger followed by a bidirectional GCN on the graph that `settings.graph` names."""

    family = "atgcn"
    settings_type = AtgcnSettings
    settings: AtgcnSettings

    def __init__(self, settings: AtgcnSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        hidden_size = settings.width
        head_count = settings.heads if settings.graph == "attention" else 1
        syntax_features = [name for name in _SYNTAX_FEATURES if getattr(settings, name)]
        self.parser = SyntaxParser() if syntax_features or settings.graph == "dependency" else None
        self.tags = nn.ModuleDict(
            {name: nn.Embedding(TAG_BUCKET_COUNT, _TAG_EMBEDDING_SIZE) for name in syntax_features}
        )
        input_size = encoder.hidden_size + _TAG_EMBEDDING_SIZE * len(syntax_features)
        lstm_hidden_size = hidden_size // 2
        self.lstm = BiLstm(input_size, lstm_hidden_size)
        feature_size = input_size + 2 * lstm_hidden_size
        self.tagger = nn.Linear(feature_size, len(TAGS))
        self.spans = SpanFeatures(feature_size, hidden_size, _LENGTH_EMBEDDING_COUNT)
        if settings.graph == "attention":
            self.adjacency = AttentionAdjacency(hidden_size, head_count)
        elif settings.graph == "dependency":
            self.word_node = nn.Linear(feature_size, hidden_size)
        else:
            self.related = nn.Linear(hidden_size, 1)
        self.gcn = nn.ModuleList(
            BiGcnLayer(hidden_size, head_count, settings.dropout)
            for _ in range(settings.gcn_layers)
        )
        self.entity = nn.Linear(hidden_size, len(schema.entities))
        self.pairs = PairFeatures(feature_size, hidden_size, settings.dropout)
        self.relation = nn.Linear(hidden_size, 1 + self.label_count)

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Return the label of each row of the layers that depend on the schema."""
        return super().get_label_rows() | {
            "entity": self.schema.entities,
            "relation": (None, *self.schema.relation_ids),
        }

    def compute_graph_losses(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> dict[str, Tensor]:
        """Return the loss of equation 9 plus the tagger's, with the gold mentions as nodes."""
        word_features, parses = self._compute_word_features(word_vectors, segments)
        nodes = MentionNodes([segment.mentions for segment in segments], word_vectors.device)
        logits = self._compute_logits(word_features, nodes, parses)
        label_ids = self.build_label_targets(segments, nodes.starts.shape[1])[nodes.pair_indices]
        is_related = label_ids != IGNORE_INDEX
        relation_targets = torch.where(is_related, label_ids + 1, 0)
        losses = {
            "tag": compute_tag_loss(self.tagger(word_features), segments),
            "type": compute_type_loss(logits.entities, nodes),
            "relation": sum_cross_entropy(logits.relations, relation_targets),
        }
        if logits.edges is not None:
            losses["edge"] = nn.functional.binary_cross_entropy_with_logits(
                logits.edges, is_related.float(), reduction="sum"
            )
        return losses

    def predict_graph(self, word_vectors: Tensor, segments: Sequence[Segment]) -> PredictedGraph:
        """Tag mentions, then predict their types and the labels of their pairs."""
        word_features, parses = self._compute_word_features(word_vectors, segments)
        mentions = decode_mentions(self.tagger(word_features), segments)
        nodes = MentionNodes(mentions, word_vectors.device)
        logits = self._compute_logits(word_features, nodes, parses)
        label_probabilities = nodes.scatter_pairs(logits.relations.softmax(-1)[:, 1:])
        return PredictedGraph(assign_types(mentions, logits.entities), label_probabilities)

    def _compute_word_features(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> tuple[Tensor, list[SentenceParse]]:
        """Return the BiLSTM's inputs and states concatenated, [batch, words, size], and parses."""
        device = word_vectors.device
        parses = []
        if self.parser:
            parses = self.parser.parse_sentences([segment.get_words() for segment in segments])
        # Disabled word vectors are zeroed, which keeps the input size and the encoder's gradient.
        features = [word_vectors if self.settings.word_vectors else word_vectors * 0]
        for name, embedding in self.tags.items():
            tag_ids = pad_sequences([getattr(parse, name) for parse in parses], device)
            features.append(self.dropout(embedding(tag_ids)))
        inputs = torch.cat(features, -1)
        with autocast_bf16(device, enabled=self.training):
            states = self.lstm(inputs, segments)
        return torch.cat([inputs, states.float()], -1), parses

    def _compute_logits(
        self, word_features: Tensor, nodes: MentionNodes, parses: Sequence[SentenceParse]
    ) -> AtgcnLogits:
        node_vectors = self.spans(word_features, nodes.starts, nodes.ends)  # [batch, nodes, hidden]
        if self.settings.graph == "bipartite":
            pair_vectors = self.pairs(word_features, node_vectors, nodes)
            return self._compute_bipartite_logits(node_vectors, pair_vectors, nodes)
        if self.settings.graph == "attention":
            node_vectors = self._apply_gcn(node_vectors, self.adjacency(node_vectors, nodes.mask))
        else:
            word_states = self._apply_dependency_gcn(word_features, parses)
            node_vectors = node_vectors + mean_pool_spans(word_states, nodes.starts, nodes.ends)
        return AtgcnLogits(
            entities=self.entity(node_vectors),
            relations=self.relation(self.pairs(word_features, node_vectors, nodes)),
        )

    def _apply_gcn(self, node_vectors: Tensor, graph: DenseGraph | SparseGraph) -> Tensor:
        for layer in self.gcn:
            node_vectors = layer(node_vectors, graph)
        return node_vectors

    def _apply_dependency_gcn(
        self, word_features: Tensor, parses: Sequence[SentenceParse]
    ) -> Tensor:
        """Run the GCN on the dependency trees. Return word states [batch, words, hidden]."""
        batch_size, max_words = word_features.shape[:2]
        device = word_features.device
        heads = pad_sequences([parse.head_indices for parse in parses], device, padding_value=-1)
        row_offsets = torch.arange(batch_size, device=device)[:, None] * max_words
        graph = SparseGraph(
            sources=(row_offsets + heads.clamp(min=0)).flatten(),
            targets=torch.arange(batch_size * max_words, device=device),
            weights=(heads >= 0).flatten().float(),
        )
        states = self._apply_gcn(self.word_node(word_features).flatten(0, 1), graph)
        return states.view(batch_size, max_words, -1)

    def _compute_bipartite_logits(
        self, node_vectors: Tensor, pair_vectors: Tensor, nodes: MentionNodes
    ) -> AtgcnLogits:
        """Run the GCN with each pair as a node between its two mentions.

        The weight of both edges is the predicted probability that the pair is related.
        """
        batch_size, max_nodes = node_vectors.shape[:2]
        mention_count = batch_size * max_nodes
        rows, heads, tails = nodes.pair_indices
        edge_logits = self.related(pair_vectors)[:, 0]
        pair_nodes = mention_count + torch.arange(len(pair_vectors), device=pair_vectors.device)
        graph = SparseGraph(
            sources=torch.cat([rows * max_nodes + heads, pair_nodes]),
            targets=torch.cat([pair_nodes, rows * max_nodes + tails]),
            weights=edge_logits.sigmoid().repeat(2),
        )
        states = self._apply_gcn(torch.cat([node_vectors.flatten(0, 1), pair_vectors]), graph)
        mention_states = states[:mention_count].view_as(node_vectors)
        pair_states = states[mention_count:]
        return AtgcnLogits(self.entity(mention_states), self.relation(pair_states), edge_logits)
