"""The base class of R-BERT and Bert-GAT: marked input, mention pooling and the loss."""

import math
import random
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from threatweave.models.base.predictor import Probabilities
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.classifiers.marking import (
    UNKNOWN_TYPE_IDS,
    MarkedExample,
    insert_markers,
    mask_mentions,
)
from threatweave.models.classifiers.pairs import MentionPair, PairScorer, enumerate_pairs
from threatweave.models.common.config import ModelSettings
from threatweave.models.data.records import Record
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.nn.device import to_device

# The fraction of training pairs whose entity types are hidden, because `<e1>` input has none.
_TYPE_DROPOUT = 0.15


class ClassifierSettings(ModelSettings):
    """The settings of every relation classifier."""

    reach: int = Field(32, ge=1)  # context tokens on each side of each marker
    negatives: float = Field(0.5, gt=0, le=1)  # the sampling rate of unrelated pairs
    typed_markers: bool = True
    mask_entities: bool = False
    padding: int = Field(0, ge=0)  # a fixed sequence length, or 0 for dynamic padding


class Classifier(TrainableModel[MarkedExample, Probabilities], PairScorer):
    """A model that classifies a marked mention pair. A subclass implements `classify_pair`."""

    settings: ClassifierSettings

    def __init__(self, settings: ClassifierSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        # Added to a marker's embedding: one row per entity type and mention. Row 0 is for text.
        self.marker_types = encoder.create_input_embedding(1 + 2 * (1 + len(schema.entities)))
        # A corpus of marked pairs has already selected its negatives, so all are kept.
        self.negative_sampling_rate = 1.0 if schema.marked_pairs else settings.negatives

    @abstractmethod
    def classify_pair(self, sentence_vectors: Tensor, mention_vectors: Tensor) -> Tensor:
        """Map sentences [batch, size] and mentions [batch, 2, size] to logits [batch, classes]."""

    def build_examples(self, records: Sequence[Record], rng: random.Random) -> list[MarkedExample]:
        """Return every related pair and a random sample of the unrelated pairs."""
        pairs, class_ids = [], []
        for record in records:
            gold_class_ids = self._get_gold_class_ids(record)
            for pair in enumerate_pairs(record, self.schema):
                class_id = gold_class_ids.get((pair.first, pair.second), 0)
                if class_id or rng.random() < self.negative_sampling_rate:
                    pairs.append(pair)
                    class_ids.append(class_id)
        examples = self._mark_pairs(pairs)
        for example, class_id in zip(examples, class_ids, strict=True):
            example.class_id = class_id
            if not self.schema.marked_pairs and rng.random() < _TYPE_DROPOUT:
                example.type_ids = UNKNOWN_TYPE_IDS
        return examples

    def compute_loss_components(self, batch: Sequence[MarkedExample]) -> dict[str, Tensor]:
        """Return the mean cross-entropy, corrected for the sampling of unrelated pairs."""
        logits = self._compute_logits(batch)
        # Shifting the "no relation" logit in training keeps the predicted odds unbiased.
        is_no_relation = torch.arange(logits.shape[1], device=logits.device) == 0
        logit_adjustment = torch.where(is_no_relation, math.log(self.negative_sampling_rate), 0.0)
        targets = to_device([example.class_id for example in batch], logits.device)
        return {"relation": nn.functional.cross_entropy(logits + logit_adjustment, targets)}

    def predict_batch(self, batch: Sequence[MarkedExample]) -> list[Probabilities]:
        """Return the class probabilities of each example."""
        return list(self._compute_logits(batch).softmax(-1).cpu().numpy())

    def score_pairs(self, pairs: Sequence[MentionPair]) -> Probabilities:
        """Return class probabilities [pairs, classes]."""
        rows = self.predict_examples(self._mark_pairs(pairs))
        return np.array(rows, dtype=np.float32).reshape(len(pairs), len(self.schema.classes))

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Return the label of each row of the layers that depend on the schema."""
        markers = [
            (entity_type, mention_index)
            for entity_type in (None, *self.schema.entities)
            for mention_index in (0, 1)
        ]
        classes = self.schema.classes  # Bert-GAT also has one relation node per class.
        return {"marker_types": (None, *markers), "output": classes, "relations": classes}

    def _get_gold_class_ids(self, record: Record) -> dict[tuple[int, int], int]:
        """Return the class id of each related pair of entity indices, in both orders."""
        class_ids = {}
        for relation in record.relations:
            class_ids[relation.head, relation.tail] = self.schema.get_class_id(relation.type, True)
            class_ids[relation.tail, relation.head] = self.schema.get_class_id(relation.type, False)
        return class_ids

    def _mark_pairs(self, pairs: Sequence[MentionPair]) -> list[MarkedExample]:
        examples = insert_markers(pairs, self.encoder, self.schema, self.settings.reach)
        if self.settings.mask_entities:
            return mask_mentions(examples, self.encoder)
        if not self.settings.typed_markers:
            return [replace(example, type_ids=UNKNOWN_TYPE_IDS) for example in examples]
        return examples

    def _compute_logits(self, batch: Sequence[MarkedExample]) -> Tensor:
        """Encode `batch`, mean-pool each mention and return logits [batch, classes]."""
        marker_type_ids = [[0] * len(example.tokens.ids) for example in batch]
        for row, example in zip(marker_type_ids, batch, strict=True):
            for mention_index, (opening, closing) in enumerate(example.marker_positions):
                type_id = example.type_ids[mention_index]
                row[opening] = row[closing] = 1 + 2 * type_id + mention_index
        marker_embeddings = self.marker_types(self.encoder.pad_token_features(marker_type_ids))
        sequences = [example.tokens for example in batch]
        # [batch, tokens, size]
        states = self.encoder(sequences, marker_embeddings, self.settings.padding)
        markers = to_device([example.marker_positions for example in batch], states.device)
        openings, closings = markers[..., :1], markers[..., 1:]  # [batch, 2, 1] each
        prefix_length = len(self.encoder.prefix_ids)
        positions = torch.arange(states.shape[1], device=states.device) - prefix_length
        mention_mask = (positions >= openings) & (positions <= closings)  # [batch, 2, tokens]
        pooling_weights = mention_mask / mention_mask.sum(-1, keepdim=True)
        mention_vectors = pooling_weights @ states  # equations 1 and 2
        return self.classify_pair(states[:, 0], mention_vectors)
