"""A multi-label sentence classifier: an encoder and a bag of n-grams, with averaged logits."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from threatweave.models.base.predictor import ScoredRecord
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.common.config import ModelSettings
from threatweave.models.data.records import Record, Span
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.evaluation.calibration import fit_logistic_regression
from threatweave.models.evaluation.label_sets import score_label_sets
from threatweave.models.evaluation.metrics import Scores, compute_label_scores, score_records
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.device import to_device
from threatweave.models.nn.dropout import Dropout
from threatweave.models.techniques.aggregation import (
    FEATURE_COUNT,
    FloatArray,
    ReportEvidence,
    build_gold_masks,
)
from threatweave.models.techniques.examples import (
    Annotation,
    SentenceExample,
    label_sentences,
    split_into_examples,
)
from threatweave.models.techniques.labels import LabelSpace
from threatweave.models.techniques.loss import compute_multilabel_loss
from threatweave.models.techniques.sections import select_sentences
from threatweave.models.text.tokenization import tokenize_spans

_MAX_WINDOW_TOKENS = 192
_INITIAL_BIAS = -6.0  # almost every label is absent from almost every sentence


class TechniqueSettings(ModelSettings):
    """The settings of the `techniques` family, as described in docs/techniques.md."""

    word_shapes: bool = False
    width: int = Field(64, ge=16)
    ngram_buckets: int = Field(2**15, ge=1)
    ngram_dropout: float = Field(0.3, ge=0, lt=1)
    ngram_weight: float = Field(0.4, ge=0, le=1)
    min_score: float = Field(0.2, gt=0, lt=1)
    unannotated_weight: float = Field(0.2, ge=0, le=1)
    procedure_weight: float = Field(0.4, gt=0)


class TechniqueClassifier(TrainableModel[SentenceExample, FloatArray]):
    """Predicts a record's techniques, as entities that span their evidence sentences."""

    family = "techniques"
    predicts_entities = True
    labels_sentences = True
    threshold = None
    settings_type = TechniqueSettings
    settings: TechniqueSettings
    calibration_weights: Tensor

    def __init__(self, settings: TechniqueSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__(settings, schema, encoder)
        self.label_space = LabelSpace(schema)
        label_count = len(self.label_space.labels)
        self.dropout = Dropout(settings.dropout)
        self.sentence_head = nn.Linear(encoder.hidden_size, label_count)
        self.token_head = nn.Linear(encoder.hidden_size, label_count, bias=False)
        self.ngram_dropout = nn.Dropout(settings.ngram_dropout)
        self.ngram_embeddings = nn.EmbeddingBag(settings.ngram_buckets, settings.width, mode="sum")
        self.ngram_head = nn.Linear(settings.width, label_count)
        nn.init.zeros_(self.token_head.weight)
        nn.init.normal_(self.ngram_embeddings.weight, std=0.01)
        for head in (self.sentence_head, self.ngram_head):
            nn.init.constant_(head.bias, _INITIAL_BIAS)
        # `calibrate` fits these. Until then, a score is the best sentence's probability.
        self.register_buffer("calibration_weights", torch.eye(FEATURE_COUNT)[0].clone())

    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Map each head to the technique ids of its rows."""
        return dict.fromkeys(("sentence_head", "token_head", "ngram_head"), self.label_space.labels)

    def forward(self, batch: Sequence[SentenceExample]) -> tuple[Tensor, Tensor]:
        """Return the logits of the encoder and of the n-gram model, each [batch, labels]."""
        hidden = self.dropout(self.encoder([example.tokens for example in batch]))
        ones = [[1] * len(example.tokens.ids) for example in batch]
        mask = self.encoder.pad_token_features(ones).unsqueeze(-1)  # [batch, length, 1]
        mean_hidden = (hidden * mask).sum(dim=1) / mask.sum(dim=1)
        # Max pooling per label lets one phrase of a long sentence decide that label.
        token_logits = self.token_head(hidden).masked_fill(mask == 0, -torch.inf)
        encoder_logits = self.sentence_head(mean_hidden) + token_logits.amax(dim=1)

        ngram_ids = [example.ngram_ids for example in batch]
        padded_ids = pad_sequences(ngram_ids, self.encoder.device, padding_value=-1)
        ngram_weights = nn.functional.normalize((padded_ids >= 0).float())  # [batch, ngrams]
        ngram_features = self.ngram_embeddings(  # [batch, width]
            padded_ids.clamp(min=0), per_sample_weights=self.ngram_dropout(ngram_weights)
        )
        return encoder_logits, self.ngram_head(ngram_features)

    def build_examples(
        self, records: Sequence[Record], rng: random.Random
    ) -> list[SentenceExample]:
        """Build an example of every sentence, including those without a label."""
        scopes = {record.label_scope for record in records}
        scope_masks = {scope: self.label_space.build_scope_mask(scope) for scope in scopes}
        spans, annotations = [], []
        for record in records:
            for span, labels in label_sentences(record):
                spans.append((record.text, span))
                annotations.append(Annotation(labels, scope_masks[record.label_scope]))
        windows = self._build_windows(spans, annotations)
        return [example for sentence_windows in windows for example in sentence_windows]

    def compute_loss_components(self, batch: Sequence[SentenceExample]) -> dict[str, Tensor]:
        """Return the mean loss. Each branch has its own, so that their errors stay independent."""
        target_rows, weight_rows = [], []
        for example in batch:
            assert example.annotation
            labels, scope_mask = example.annotation
            row_targets, row_weights = self.label_space.build_targets(
                labels, scope_mask, self.settings.unannotated_weight
            )
            target_rows.append(row_targets)
            sentence_weight = 1 if scope_mask.any() else self.settings.procedure_weight
            weight_rows.append(sentence_weight * row_weights)
        targets = to_device(np.array(target_rows, dtype=np.float32), self.encoder.device)
        weights = to_device(np.array(weight_rows, dtype=np.float32), self.encoder.device)
        logits = torch.stack(self(batch))  # [2, batch, labels]
        return {"techniques": compute_multilabel_loss(logits, targets, weights).mean()}

    def predict_batch(self, batch: Sequence[SentenceExample]) -> list[FloatArray]:
        """Return each example's logits, as [labels]."""
        encoder_logits, ngram_logits = self(batch)
        return list(encoder_logits.lerp(ngram_logits, self.settings.ngram_weight).cpu().numpy())

    def score_candidates(self, records: Sequence[Record]) -> list[ScoredRecord]:
        """Return each record with its techniques as entities, and no candidate relations."""
        predicted = self._decode_reports(records, self._collect_evidence(records))
        return [ScoredRecord(record, []) for record in predicted]

    def score_predictions(self, gold: Sequence[Record], predicted: Sequence[Record]) -> Scores:
        """Compare each record's set of techniques, within its `label_scope`."""
        gold_sets, predicted_sets = [], []
        for record, prediction in zip(gold, predicted, strict=True):
            scope = record.label_scope
            gold_sets.append(self.label_space.collect_techniques(record, scope))
            predicted_sets.append(self.label_space.collect_techniques(prediction, scope))
        gold_items, predicted_items = (
            {(label, index) for index, labels in enumerate(label_sets) for label in labels}
            for label_sets in (gold_sets, predicted_sets)
        )
        return replace(
            score_records([], [], symmetric=()),
            entity=compute_label_scores(gold_items, predicted_items),
            techniques=score_label_sets(gold_sets, predicted_sets),
        )

    def get_selection_metric(self, scores: Scores) -> float:
        """Return the mean F1 of each report's set of techniques."""
        assert scores.techniques
        return scores.techniques.f1

    def validate(self, dev_records: Sequence[Record]) -> Scores:
        """Fit the calibration to `dev_records`, and return the scores with it."""
        return self.score_predictions(dev_records, self.calibrate(dev_records))

    def calibrate(self, dev_records: Sequence[Record]) -> list[Record]:
        """Fit the report-level calibration, and return the dev predictions."""
        reports = self._collect_evidence(dev_records)
        features, targets = [], []
        for record, report in zip(dev_records, reports, strict=True):
            scope_mask, gold_mask = build_gold_masks(record, self.label_space)
            features.append(report.compute_features()[scope_mask])
            targets.append(gold_mask[scope_mask])
        weights = fit_logistic_regression(np.concatenate(features), np.concatenate(targets))
        self.calibration_weights.copy_(torch.from_numpy(weights))
        return self._decode_reports(dev_records, reports)

    def _build_windows(
        self, spans: Sequence[tuple[str, Span]], annotations: Sequence[Annotation | None]
    ) -> list[list[SentenceExample]]:
        """Return the examples of each `(text, span)`: usually one, and none if it has no token."""
        max_tokens = min(_MAX_WINDOW_TOKENS, self.encoder.max_tokens)
        bucket_count = self.settings.ngram_buckets
        sentences = tokenize_spans(self.encoder.tokenizer, spans)
        return [
            list(split_into_examples(sentence.tokens, max_tokens, bucket_count, annotation))
            for sentence, annotation in zip(sentences, annotations, strict=True)
        ]

    def _collect_evidence(self, records: Sequence[Record]) -> list[ReportEvidence]:
        """Classify the sentences of all `records` in shared batches."""
        sentences_by_record = list(map(select_sentences, records))
        spans = [
            (record.text, sentence)
            for record, sentences in zip(records, sentences_by_record, strict=True)
            for sentence in sentences
        ]
        windows = self._build_windows(spans, [None] * len(spans))
        examples = [example for sentence_windows in windows for example in sentence_windows]
        window_logits, window_counts = iter(self.predict_examples(examples)), map(len, windows)
        reports = []
        for record, sentences in zip(records, sentences_by_record, strict=True):
            logits = np.full((len(sentences), len(self.label_space.labels)), -np.inf, np.float32)
            for sentence_logits in logits:
                for row in islice(window_logits, next(window_counts)):
                    np.maximum(sentence_logits, row, out=sentence_logits)
            reports.append(
                ReportEvidence.from_logits(record.text, sentences, logits, self.label_space)
            )
        return reports

    def _decode_reports(
        self, records: Sequence[Record], reports: Sequence[ReportEvidence]
    ) -> list[Record]:
        weights = self.calibration_weights.cpu().numpy()
        return [
            replace(
                record,
                entities=report.decode(weights, self.settings.min_score),
                relations=(),
                inferred_relations=None,
            )
            for record, report in zip(records, reports, strict=True)
        ]
