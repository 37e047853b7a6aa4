"""Decoding of inferred relations from each mention's role and its ranked antecedents."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from threatweave.models.data.records import Entity, Record, Relation, Span
from threatweave.models.data.schema import Schema
from threatweave.models.joint.antecedents import (
    ANTECEDENT_TYPES,
    THREAT_TYPES,
    AntecedentIndex,
    NameCluster,
    make_cluster_key,
)
from threatweave.models.joint.document_head import DocumentHead, RolePrediction
from threatweave.models.text.indicators import INDICATOR_TYPE
from threatweave.models.text.structure import Outline

# Flattens the predicted antecedent type, which the ranker's features partly repeat.
_TYPE_EXPONENT = 0.5
_DEFAULT_SUBJECT_TYPE = "Actor"


class _Query(NamedTuple):
    """A mention that has a role, and so needs an antecedent."""

    entity_index: int
    sentence: Span
    class_id: int
    prediction: RolePrediction


def decode_inferred_relations(
    record: Record,
    outline: Outline,
    predictions: Mapping[tuple[int, int], RolePrediction],
    head: DocumentHead,
    schema: Schema,
    threshold: float,
) -> Record:
    """Return `record` with the inferred relations whose probability exceeds `threshold`.

    `predictions` is keyed by each mention's character offsets.
    """
    queries = list(_iter_queries(record, outline, predictions, threshold))
    detected_subject = AntecedentIndex(record, outline).subject if record.subject else None
    record = _add_subject_entity(record)
    index = AntecedentIndex(record, outline)
    subject = index.clusters.get(make_cluster_key(record.subject)) if record.subject else None

    @cache
    def get_candidates(sentence: Span) -> tuple[list[NameCluster], NDArray[np.float32]]:
        candidates = index.list_candidates(sentence)
        if subject in candidates and subject.offsets[0] >= outline.sentences[-1].start:
            candidates.remove(subject)  # named only by the line that the caller appended
        return candidates, index.compute_features(sentence, candidates)

    with torch.inference_mode():
        features = [get_candidates(query.sentence)[1] for query in queries]
        rank_log_probabilities = head.rank_antecedents(
            features, [query.class_id for query in queries]
        )
    probabilities_by_query = rank_log_probabilities.exp().cpu().numpy()
    relations = []
    for query, rank_probabilities in zip(queries, probabilities_by_query, strict=True):
        candidates = get_candidates(query.sentence)[0]
        antecedent, probability = _select_antecedent(
            query, candidates, rank_probabilities, index, schema
        )
        defaults_to_subject = antecedent is None or (
            detected_subject is not None
            and antecedent.key == detected_subject.key
            and antecedent not in index.list_local_threats(query.sentence)
        )
        if subject and defaults_to_subject and _can_be_antecedent(subject, query, index, schema):
            antecedent, probability = subject, 1.0
        score = float(query.prediction.role_probabilities[query.class_id]) * probability
        if antecedent and score > threshold:
            label, is_forward = schema.classes[query.class_id]
            argument_indices = (
                antecedent.find_nearest_entity(query.sentence.start),
                query.entity_index,
            )
            head_index, tail_index = argument_indices if is_forward else argument_indices[::-1]
            score = min(round(score, 4), 0.9999)
            relations.append(Relation(head_index, tail_index, label, score, query.sentence))
    return replace(record, inferred_relations=tuple(relations))


def _iter_queries(
    record: Record,
    outline: Outline,
    predictions: Mapping[tuple[int, int], RolePrediction],
    threshold: float,
) -> Iterator[_Query]:
    last_indicator_prediction = None
    for entity_index, entity in enumerate(record.entities):
        prediction = predictions.get((entity.start, entity.end))
        if entity.type == INDICATOR_TYPE:
            # The rest of a list of bare indicators is not encoded: see `select_sentences`.
            prediction = last_indicator_prediction = prediction or last_indicator_prediction
        if prediction is not None and len(prediction.role_probabilities) > 1:
            class_id = 1 + int(prediction.role_probabilities[1:].argmax())
            if prediction.role_probabilities[class_id] > threshold:
                sentence = outline.sentences[outline.get_sentence_index(entity.start)]
                yield _Query(entity_index, sentence, class_id, prediction)


def _select_antecedent(
    query: _Query,
    candidates: list[NameCluster],
    rank_probabilities: NDArray[np.float32],
    index: AntecedentIndex,
    schema: Schema,
) -> tuple[NameCluster | None, float]:
    """Return the best antecedent and its probability, from the product of the two estimates."""
    type_weights = query.prediction.type_probabilities**_TYPE_EXPONENT
    weights = {
        cluster: float(rank_probabilities[row] * type_weights[ANTECEDENT_TYPES.index(cluster.type)])
        for row, cluster in enumerate(candidates)
        if _can_be_antecedent(cluster, query, index, schema)
    }
    if not any(weights.values()):
        return None, 0.0
    best = max(weights, key=weights.__getitem__)
    if not index.is_in_scope(best, query.sentence):
        return None, 0.0
    return best, weights[best] / sum(weights.values())


def _can_be_antecedent(
    cluster: NameCluster, query: _Query, index: AntecedentIndex, schema: Schema
) -> bool:
    entity = index.record.entities[query.entity_index]
    is_allowed = schema.get_allowed_classes(cluster.type, entity.type)[query.class_id]
    return bool(is_allowed) and cluster is not index.get_cluster(entity)


def _add_subject_entity(record: Record) -> Record:
    """Return `record` with a threat entity for `record.subject`, if its text has that name."""
    if not record.subject:
        return record
    entities = list(record.entities)
    key = make_cluster_key(record.subject)
    matching = [
        index
        for index, entity in enumerate(entities)
        if make_cluster_key(record.text[entity.start : entity.end]) == key
    ]
    if any(entities[index].type in THREAT_TYPES for index in matching):
        return record
    for index in matching:
        entities[index] = replace(entities[index], type=_DEFAULT_SUBJECT_TYPE)
    if not matching and (match := find_name(record.subject, record.text)):
        entities.append(Entity(*match.span(), _DEFAULT_SUBJECT_TYPE, match[0], 1.0))
    return replace(record, entities=tuple(entities))


def find_name(name: str, text: str) -> re.Match[str] | None:
    """Return the first occurrence of `name` in `text` as whole words, ignoring case."""
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)
