"""The base class of the joint models, which maps records to word vectors and graphs to records."""

import random
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from threatweave.models.base.predictor import Probabilities, ScoredRecord
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.common.config import ModelSettings
from threatweave.models.data.records import Entity, Record
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.joint.coordination import propagate_along_lists
from threatweave.models.joint.document_decoding import decode_inferred_relations
from threatweave.models.joint.document_head import DocumentHead
from threatweave.models.joint.document_inputs import (
    TOKEN_KIND_COUNT,
    add_structure,
    annotate_roles,
    select_sentences,
)
from threatweave.models.joint.features import gather_vectors
from threatweave.models.joint.losses import IGNORE_INDEX
from threatweave.models.joint.merging import SegmentPrediction, merge_predictions
from threatweave.models.joint.segments import (
    Segment,
    Window,
    WordSpan,
    annotate_segments,
    pack_windows,
    split_into_segments,
)
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import to_device
from threatweave.models.nn.dropout import Dropout
from threatweave.models.text.indicators import (
    ENTITY_TYPES_BY_KIND,
    INDICATOR_TYPE,
    find_pattern_matches,
)
from threatweave.models.text.structure import Outline

_PATTERN_ENTITY_TYPES = {INDICATOR_TYPE, *ENTITY_TYPES_BY_KIND.values()}
# The fraction of training reports whose blocks are inferred, as those of plain text are.
_PLAIN_TEXT_FRACTION = 0.25

# A pair is a candidate only if its probability of being related exceeds this.
MIN_CANDIDATE_PROBABILITY = 0.01


class JointSettings(ModelSettings):
    """The settings of every joint model."""

    context: int = Field(0, ge=0)  # maximum tokens in a window of several sentences
    threshold: float = Field(0.4, ge=MIN_CANDIDATE_PROBABILITY, lt=1)  # on a relation's score
    patterns: bool = True  # whether to add pattern matches as entities
    # Whether to read structure and infer cross-sentence relations, if the corpus labels them.
    document_level: bool = False
    inferred_threshold: float = Field(0.3, gt=0, lt=1)  # on an inferred relation's score


class PredictedGraph(NamedTuple):
    """The output of a joint model for a batch of segments."""

    mentions: list[list[WordSpan]]  # per segment, in text order
    label_probabilities: Tensor  # [segments, head, tail, labels]


class JointModel(TrainableModel[Window, list[SegmentPrediction]]):
    """A model that predicts both entities and relations.

    A subclass implements `compute_graph_losses` and `predict_graph` on word vectors.
    """

    settings: JointSettings
    predicts_entities = True

    def __init__(self, settings: JointSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        self.threshold = settings.threshold
        self.dropout = Dropout(settings.dropout)
        # A corpus without relations still needs one row in the label layer.
        self.label_count = max(len(schema.relations), 1)
        # Maps label probabilities to class probabilities. [forward or backward, labels, classes]
        self._labels_to_classes = np.zeros((2, self.label_count, len(schema.classes)), np.float32)
        for label_id, relation in enumerate(schema.relations):
            weight = 0.5 if relation.symmetric else 1.0
            for direction, is_forward in enumerate((True, False)):
                class_id = schema.get_class_id(relation.name, is_forward)
                self._labels_to_classes[direction, label_id, class_id] = weight
        self.is_document_level = settings.document_level and schema.has_inferred_relations
        self.token_kinds, self.document_head = None, None
        if self.is_document_level:
            self.token_kinds = encoder.create_input_embedding(TOKEN_KIND_COUNT)
            self.document_head = DocumentHead(
                encoder.hidden_size, settings.width, settings.dropout, schema
            )

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Return the labels of the document head's layers. A subclass adds its own layers."""
        if self.document_head is None:
            return {}
        return {
            "document_head.entity_type": self.schema.entities,
            "document_head.role": self.schema.classes,
            "document_head.ranker_role": self.schema.classes,
        }

    @abstractmethod
    def compute_graph_losses(
        self, word_vectors: Tensor, segments: Sequence[Segment]
    ) -> dict[str, Tensor]:
        """Return each loss summed over `segments`. `word_vectors` is [segments, words, size]."""

    @abstractmethod
    def predict_graph(self, word_vectors: Tensor, segments: Sequence[Segment]) -> PredictedGraph:
        """Predict mentions, including each segment's known ones, and the labels of their pairs."""

    def build_examples(self, records: Sequence[Record], rng: random.Random) -> list[Window]:
        """Return the annotated windows of `records`."""
        outlines = []
        for record in records:
            has_blocks = self.is_document_level and record.blocks is not None
            uses_blocks = has_blocks and rng.random() >= _PLAIN_TEXT_FRACTION
            outlines.append(Outline(record.text, record.blocks if uses_blocks else None))
        windows = self._build_windows(records, outlines)
        if self.is_document_level:
            segments = [segment for window in windows for segment in window.segments]
            annotate_roles(segments, records, outlines, self.schema)
        return windows

    def count_loss_terms(self, batch: Sequence[Window]) -> int:
        """Return the number of segments in `batch`."""
        return sum(len(window.segments) for window in batch)

    def compute_loss_components(self, batch: Sequence[Window]) -> dict[str, Tensor]:
        """Return each component's mean loss per segment."""
        segments = [segment for window in batch for segment in window.segments]
        word_vectors = self._encode_words(batch)
        losses = self.compute_graph_losses(word_vectors, segments)
        if self.document_head is not None:
            losses["document"] = self.document_head.compute_loss(word_vectors, segments)
        return {name: loss / len(segments) for name, loss in losses.items()}

    def predict_batch(self, batch: Sequence[Window]) -> list[list[SegmentPrediction]]:
        """Return, for each window, one prediction per segment."""
        segments = [segment for window in batch for segment in window.segments]
        word_vectors = self._encode_words(batch)
        graph = self.predict_graph(word_vectors, segments)
        probabilities = graph.label_probabilities.cpu().numpy()
        predictions = (
            self._build_prediction(segment, graph.mentions[row], probabilities[row])
            for row, segment in enumerate(segments)
        )
        if self.document_head is not None:
            roles = self.document_head.predict_roles(word_vectors, segments, graph.mentions)
            predictions = (
                replace(prediction, roles=segment_roles)
                for prediction, segment_roles in zip(predictions, roles, strict=True)
            )
        return [list(islice(predictions, len(window.segments))) for window in batch]

    def score_candidates(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Predict entities and score their pairs, ignoring any annotations in `records`."""
        records = [
            _replace_annotations(record, self._find_pattern_entities(record.text))
            for record in records
        ]
        return self._score_records(records, has_fixed_mentions=False)

    def score_given_entities(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Score the pairs of the records' own entities, except those of unknown types."""
        filtered_records = []
        for record in records:
            known = [entity for entity in record.entities if entity.type in self.schema.entity_ids]
            filtered_records.append(_replace_annotations(record, tuple(known)))
        return self._score_records(filtered_records, has_fixed_mentions=True)

    def build_label_targets(self, segments: Sequence[Segment], max_nodes: int) -> Tensor:
        """Return the gold label id of each pair, or `IGNORE_INDEX`, as [segments, head, tail]."""
        targets = np.full((len(segments), max_nodes, max_nodes), IGNORE_INDEX)
        for row, segment in enumerate(segments):
            for head, tail, label_id in segment.relations:
                targets[row, head, tail] = label_id
                if self.schema.relations[label_id].symmetric:
                    targets[row, tail, head] = label_id
        return to_device(targets, self.encoder.device)

    def _score_records(
        self, records: Sequence[Record], has_fixed_mentions: bool
    ) -> list[ScoredRecord]:
        outlines = [Outline(record.text, record.blocks) for record in records]
        windows = self._build_windows(records, outlines)
        for window in windows:
            for segment in window.segments:
                segment.has_fixed_mentions = has_fixed_mentions
        predictions_by_record: list[list[SegmentPrediction]] = [[] for _ in records]
        for prediction in chain.from_iterable(self.predict_examples(windows)):
            predictions_by_record[prediction.segment.record_index].append(prediction)
        return [
            self._merge_record(*arguments)
            for arguments in zip(records, outlines, predictions_by_record, strict=True)
        ]

    def _merge_record(
        self, record: Record, outline: Outline, predictions: Sequence[SegmentPrediction]
    ) -> ScoredRecord:
        scored = merge_predictions(record, predictions, self.schema)
        if self.document_head is None:
            return scored
        scored = propagate_along_lists(scored)
        roles = {
            prediction.segment.get_character_offsets(mention): role
            for prediction in predictions
            for mention, role in zip(prediction.mentions, prediction.roles, strict=True)
        }
        threshold = self.settings.inferred_threshold
        record = decode_inferred_relations(
            scored.record, outline, roles, self.document_head, self.schema, threshold
        )
        return replace(scored, record=record)

    def _build_windows(
        self, records: Sequence[Record], outlines: Sequence[Outline]
    ) -> list[Window]:
        sentences = [
            select_sentences(record, outline) if self.is_document_level else outline.sentences
            for record, outline in zip(records, outlines, strict=True)
        ]
        segments = split_into_segments(records, sentences, self.encoder)
        annotate_segments(segments, records, self.schema)
        max_tokens = self.encoder.max_tokens
        windows = pack_windows(segments, records, min(self.settings.context, max_tokens))
        if self.is_document_level:
            add_structure(windows, outlines, max_tokens)
        return windows

    def _find_pattern_entities(self, text: str) -> tuple[Entity, ...]:
        """Return pattern matches as entities, if the schema has all of their entity types."""
        has_pattern_types = self.schema.entity_ids.keys() >= _PATTERN_ENTITY_TYPES
        if not self.settings.patterns or not has_pattern_types:
            return ()
        return tuple(
            Entity(match.start, match.end, match.entity_type, text[match.start : match.end], 1.0)
            for match in find_pattern_matches(text)
        )

    def _encode_words(self, batch: Sequence[Window]) -> Tensor:
        """Return the mean of each word's first and last token states, [segments, words, size]."""
        window_indices, first_tokens, last_tokens = [], [], []
        for window_index, window in enumerate(batch):
            offset = len(self.encoder.prefix_ids) + window.context_length
            for segment in window.segments:
                tokenized = segment.tokenized
                window_indices.append([window_index])
                first_tokens.append([offset + index for index in tokenized.first_token_indices])
                last_tokens.append([offset + index for index in tokenized.last_token_indices])
                offset += len(tokenized.tokens.ids)
        kind_embeddings = None
        if self.token_kinds is not None:
            kind_ids = self.encoder.pad_token_features([window.kind_ids for window in batch])
            kind_embeddings = self.token_kinds(kind_ids)
        # [windows, tokens, size]
        states = self.encoder([window.tokens for window in batch], kind_embeddings)
        rows = pad_sequences(window_indices, states.device)
        first_states = gather_vectors(states, rows, pad_sequences(first_tokens, states.device))
        last_states = gather_vectors(states, rows, pad_sequences(last_tokens, states.device))
        word_vectors: Tensor = self.dropout((first_states + last_states) / 2)
        return word_vectors

    def _build_prediction(
        self, segment: Segment, mentions: list[WordSpan], label_probabilities: Probabilities
    ) -> SegmentPrediction:
        """Convert `label_probabilities` [head, tail, labels] to classes of pairs in text order."""
        if len(mentions) < 2:
            return SegmentPrediction(segment, mentions, [])
        first, second = _get_pair_indices(len(mentions))
        forward_mapping, backward_mapping = self._labels_to_classes
        class_probabilities = (  # [pairs, classes]
            label_probabilities[first, second] @ forward_mapping
            + label_probabilities[second, first] @ backward_mapping
        )
        # [pairs]; exceeds 1 when both directions are probable
        related_probability = class_probabilities.sum(1)
        class_probabilities /= np.maximum(related_probability, 1)[:, None]
        class_probabilities[:, 0] = np.maximum(1 - related_probability, 0)
        pairs = [
            (int(first[index]), int(second[index]), class_probabilities[index])
            for index in np.flatnonzero(related_probability > MIN_CANDIDATE_PROBABILITY)
        ]
        return SegmentPrediction(segment, mentions, pairs)


def _replace_annotations(record: Record, entities: tuple[Entity, ...]) -> Record:
    """Return `record` with `entities` and no relations."""
    return replace(record, entities=entities, relations=(), inferred_relations=None)


@lru_cache(maxsize=64)
def _get_pair_indices(node_count: int) -> tuple[NDArray[np.intp], ...]:
    """Return the two index arrays of all pairs with first < second."""
    return np.triu_indices(node_count, 1)
