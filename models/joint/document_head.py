"""The layers that predict relations between a mention and an entity named in another sentence.

A mention's role is a class of `Schema.classes` in which the antecedent is the first argument.
The probability of a relation factorizes into that of the role and that of the antecedent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from threatweave.models.base.predictor import Probabilities
from threatweave.models.data.schema import Schema
from threatweave.models.joint.antecedents import ANTECEDENT_TYPES, FEATURE_COUNT
from threatweave.models.joint.features import MentionNodes, SpanFeatures
from threatweave.models.joint.losses import IGNORE_INDEX, sum_cross_entropy
from threatweave.models.joint.segments import Segment, WordSpan
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import to_device
from threatweave.models.nn.dropout import Dropout

_SPAN_LENGTH_BUCKETS = 8
_RANKER_HIDDEN_SIZE = 64
_MASKED_SCORE = -1e4


class RolePrediction(NamedTuple):
    """The document head's output for one mention."""

    role_probabilities: Probabilities  # [classes]
    type_probabilities: Probabilities  # [antecedent types]


class DocumentHead(nn.Module):
    """Classifies each mention's role, and ranks the candidate antecedents for that role."""

    def __init__(self, input_size: int, hidden_size: int, dropout: float, schema: Schema) -> None:
        super().__init__()
        class_count = len(schema.classes)
        self.spans = SpanFeatures(input_size, hidden_size, _SPAN_LENGTH_BUCKETS)
        self.entity_type = nn.Embedding(len(schema.entities), hidden_size)
        self.sentence = nn.Linear(input_size, hidden_size)
        self.mix = nn.Sequential(
            nn.LayerNorm(hidden_size),
            Dropout(dropout),
            nn.Linear(hidden_size, hidden_size),
            nn.GELU(),
        )
        self.role = nn.Linear(hidden_size, class_count)
        self.antecedent_type = nn.Linear(hidden_size, len(ANTECEDENT_TYPES))
        self.ranker_input = nn.Linear(FEATURE_COUNT, _RANKER_HIDDEN_SIZE)
        self.ranker_role = nn.Embedding(class_count, _RANKER_HIDDEN_SIZE)
        self.ranker_output = nn.Linear(_RANKER_HIDDEN_SIZE, 1, bias=False)
        with torch.no_grad():
            self.role.bias[0] = 6.0  # Without annotated reports, no relation is ever inferred.
            self.entity_type.weight.mul_(0.3)
            self.ranker_role.weight.mul_(0.3)

    def compute_loss(self, word_vectors: Tensor, segments: Sequence[Segment]) -> Tensor:
        """Return the loss summed over the segments whose records have inferred relations."""
        mentions = [segment.mentions for segment in segments]
        role_logits, type_logits = self._score_mentions(word_vectors, segments, mentions)
        role_targets = np.full(role_logits.shape[:2], IGNORE_INDEX)
        type_targets = role_targets.copy()
        for row, segment in enumerate(segments):
            if segment.roles is not None:
                role_targets[row, : len(segment.mentions)] = 0
                for role in segment.roles:
                    role_targets[row, role.mention_index] = role.class_id
                    type_targets[row, role.mention_index] = role.antecedent_type_id
        device = word_vectors.device
        return (
            sum_cross_entropy(role_logits, to_device(role_targets, device))
            + sum_cross_entropy(type_logits, to_device(type_targets, device))
            + self._compute_ranking_loss(segments)
        )

    def predict_roles(
        self,
        word_vectors: Tensor,
        segments: Sequence[Segment],
        mentions: Sequence[Sequence[WordSpan]],
    ) -> list[list[RolePrediction]]:
        """Return one prediction for each of the `mentions` of each segment."""
        logits = self._score_mentions(word_vectors, segments, mentions)
        roles, types = (tensor.softmax(-1).cpu().numpy() for tensor in logits)
        return [
            [RolePrediction(roles[row, index], types[row, index]) for index in range(len(spans))]
            for row, spans in enumerate(mentions)
        ]

    def rank_antecedents(
        self, features: Sequence[NDArray[np.float32]], class_ids: Sequence[int]
    ) -> Tensor:
        """Return log probabilities [roles, candidates] from each role's candidate `features`."""
        device = self.role.weight.device
        counts = np.array([len(rows) for rows in features], np.int64)
        mask = np.arange(counts.max(initial=1)) < counts[:, None]
        padded = np.zeros((*mask.shape, FEATURE_COUNT), np.float32)
        for index, rows in enumerate(features):
            padded[index, : len(rows)] = rows
        role_vectors = self.ranker_role(to_device(np.array(class_ids, np.int64), device))
        hidden = self.ranker_input(to_device(padded, device)) + role_vectors[:, None]
        scores: Tensor = self.ranker_output(nn.functional.gelu(hidden))[..., 0]
        return scores.masked_fill(~to_device(mask, device), _MASKED_SCORE).log_softmax(-1)

    def _compute_ranking_loss(self, segments: Sequence[Segment]) -> Tensor:
        """Return the negative log likelihood of the gold antecedents, averaged per segment."""
        roles, weights = [], []
        for segment in segments:
            ranked = [role for role in segment.roles or () if role.antecedent_index is not None]
            roles += ranked
            weights += [1 / len(ranked) for _ in ranked]
        log_probabilities = self.rank_antecedents(
            [role.candidate_features for role in roles], [role.class_id for role in roles]
        )
        device = log_probabilities.device
        targets = np.array([role.antecedent_index for role in roles], np.int64)
        gold = log_probabilities.gather(1, to_device(targets, device)[:, None])[:, 0]
        return -(gold * to_device(np.array(weights, np.float32), device)).sum()

    def _score_mentions(
        self,
        word_vectors: Tensor,
        segments: Sequence[Segment],
        mentions: Sequence[Sequence[WordSpan]],
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of roles and of antecedent types, [segments, mentions, classes]."""
        device = word_vectors.device
        nodes = MentionNodes(mentions, device)
        is_word = pad_sequences([[1] * segment.word_count for segment in segments], device)
        sentence_vectors = (is_word / is_word.sum(1, keepdim=True))[:, None] @ word_vectors
        vectors = self.mix(
            self.spans(word_vectors, nodes.starts, nodes.ends)
            + self.entity_type(nodes.type_ids)
            + self.sentence(sentence_vectors)  # [segments, 1, hidden]
        )
        return self.role(vectors), self.antecedent_type(vectors)
