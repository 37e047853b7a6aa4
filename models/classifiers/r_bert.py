"""R-BERT: classify the concatenation of the sentence vector and the two mention vectors."""

import torch
from torch import Tensor, nn

from threatweave.models.classifiers.model import Classifier, ClassifierSettings
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder


class RBert(Classifier):
    """A linear classifier on projections of the sentence and of both mentions."""

    family = "r-bert"
    settings_type = ClassifierSettings

    def __init__(self, settings: ClassifierSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        self.sentence = _build_projection(encoder.hidden_size, settings.width, settings.dropout)
        self.mention = _build_projection(encoder.hidden_size, settings.width, settings.dropout)
        self.output = nn.Linear(3 * settings.width, len(schema.classes))

    def classify_pair(self, sentence_vectors: Tensor, mention_vectors: Tensor) -> Tensor:
        """Map sentences [batch, size] and mentions [batch, 2, size] to logits [batch, classes]."""
        sentence_features = self.sentence(sentence_vectors)
        mention_features = self.mention(mention_vectors).flatten(1)
        logits: Tensor = self.output(torch.cat([sentence_features, mention_features], -1))
        return logits


def _build_projection(input_size: int, output_size: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(input_size, output_size))
