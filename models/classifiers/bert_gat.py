"""Bert-GAT: mention nodes and relation nodes update each other by gated graph attention."""

import torch
from pydantic import Field
from torch import Tensor, nn

from threatweave.models.classifiers.model import Classifier, ClassifierSettings
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.nn.device import autocast_bf16


class BertGatSettings(ClassifierSettings):
    """The settings of Bert-GAT."""

    gat_layers: int = Field(2, ge=0)
    heads: int = Field(8, ge=0, le=16)


class GatedAttention(nn.Module):
    """A gated graph attention layer on a complete bipartite graph (equations 3 to 12)."""

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        projection_size = hidden_size // head_count * head_count if head_count else hidden_size
        if head_count:
            self.query = nn.Linear(hidden_size, projection_size, bias=False)  # W1
            self.key = nn.Linear(hidden_size, projection_size, bias=False)  # W2
        self.value = nn.Linear(hidden_size, projection_size, bias=False)  # W3
        self.merge = nn.Linear(projection_size, hidden_size)  # W4
        self.gate = nn.Linear(2 * hidden_size, hidden_size)  # W5
        self.norm = nn.LayerNorm(hidden_size)  # Without it, equation 12 doubles the scale.

    def forward(self, nodes: Tensor, neighbors: Tensor) -> Tensor:
        """Update `nodes` [batch, nodes, hidden] from all `neighbors` [batch, neighbors, hidden]."""
        update = nodes + self.merge(self._aggregate_neighbors(nodes, neighbors))  # equation 7
        gate = self.gate(torch.cat([nodes, update], -1)).sigmoid()  # equation 8
        gated_update = gate * update + (1 - gate) * nodes  # equation 9
        output: Tensor = self.norm(gated_update + nodes)  # equation 12
        return output

    def _aggregate_neighbors(self, nodes: Tensor, neighbors: Tensor) -> Tensor:
        """Attend over `neighbors` (equations 4 to 6), or average them if `head_count` is 0."""
        values: Tensor = self.value(neighbors)
        if not self.head_count:
            return values.mean(1, keepdim=True)
        query, key, value = (
            projection.unflatten(-1, (self.head_count, -1)).transpose(1, 2)
            for projection in (self.query(nodes), self.key(neighbors), values)
        )  # [batch, heads, nodes or neighbors, head size] each
        attention_output = nn.functional.scaled_dot_product_attention(query, key, value)
        return attention_output.transpose(1, 2).flatten(2)


class BertGat(Classifier):
    """A classifier on a graph of the two mentions and one learned node per class."""

    family = "bert-gat"
    settings_type = BertGatSettings

    def __init__(self, settings: BertGatSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        hidden_size, class_count = settings.width, len(schema.classes)
        self.mention = nn.Linear(encoder.hidden_size, hidden_size)
        self.relations = nn.Parameter(torch.randn(class_count, hidden_size))
        self.to_mentions = _build_attention_layers(settings)
        self.to_relations = _build_attention_layers(settings)
        self.node = nn.Sequential(
            nn.Dropout(settings.dropout), nn.Linear(hidden_size, hidden_size), nn.GELU()
        )
        self.output = nn.Linear(3 * hidden_size, class_count)  # W6

    def classify_pair(self, sentence_vectors: Tensor, mention_vectors: Tensor) -> Tensor:
        """Map mentions [batch, 2, size] to logits [batch, classes]. The sentence is unused."""
        mentions = self.mention(mention_vectors)  # [batch, 2, hidden]
        relations = self.relations.expand(len(mentions), -1, -1)  # [batch, classes, hidden]
        layers = zip(self.to_mentions, self.to_relations, strict=True)
        with autocast_bf16(mentions.device, enabled=self.training):
            for mention_layer, relation_layer in layers:
                mentions = mention_layer(mentions, relations)
                relations = relation_layer(relations, mentions)  # equations 13 and 14
        nodes = torch.cat([mentions, relations.mean(1, keepdim=True)], 1)  # [batch, 3, hidden]
        logits: Tensor = self.output(self.node(nodes).flatten(1))  # equation 15
        return logits


def _build_attention_layers(settings: BertGatSettings) -> nn.ModuleList:
    return nn.ModuleList(
        GatedAttention(settings.width, settings.heads) for _ in range(settings.gat_layers)
    )
