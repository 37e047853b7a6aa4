"""Candidate antecedents of an inferred relation, and the features that rank them."""

import math
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.records import Block, Entity, Record, Span
from threatweave.models.text.structure import Outline

THREAT_TYPES = ("Actor", "Campaign", "Malware", "Tool")
ANTECEDENT_TYPES = (*THREAT_TYPES, "Vulnerability")
FEATURE_COUNT = 19 + len(ANTECEDENT_TYPES)

# These bound the candidates of a sentence, which keeps the cost linear in a report's length.
_MAX_NEARBY_MENTIONS = 16
_MAX_FREQUENT_NAMES = 8
_RECENT_SENTENCES = 10
_SENTENCE_INITIAL_CHARACTERS = 12
_MIN_FORWARD_REFERENCE_SALIENCE = 3


@dataclass(eq=False)
class NameCluster:
    """All mentions of one name in a record, in text order."""

    key: str
    entity_indices: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    type: str = ""  # the most frequent type of its mentions
    is_in_title: bool = False
    heading_count: int = 0

    def count_mentions(self, start: int, end: int) -> int:
        """Return the number of mentions that start from offset `start` to `end`."""
        return bisect_left(self.offsets, end) - bisect_left(self.offsets, start)

    def is_in(self, span: Span | Block | None) -> bool:
        """Return whether `span` contains a mention."""
        return span is not None and self.count_mentions(span.start, span.end) > 0

    def find_nearest_entity(self, offset: int) -> int:
        """Return the entity index of the last mention before `offset`, or else of the first."""
        return self.entity_indices[max(bisect_left(self.offsets, offset) - 1, 0)]


def make_cluster_key(name: str) -> str:
    """Return `name` without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


class AntecedentIndex:
    """The threats and vulnerabilities that a record names, searchable by position."""

    def __init__(self, record: Record, outline: Outline) -> None:
        self.record = record
        self.outline = outline
        self.clusters: dict[str, NameCluster] = {}
        self._mentions: list[NameCluster] = []  # one item per mention, in text order
        self._offsets: list[int] = []
        for index, entity in sorted(enumerate(record.entities), key=lambda item: item[1].start):
            if entity.type in ANTECEDENT_TYPES:
                self._add_mention(index, entity)
        for cluster in self.clusters.values():
            types = [record.entities[index].type for index in cluster.entity_indices]
            cluster.type = max(ANTECEDENT_TYPES, key=types.count)
        self._frequent = nlargest(_MAX_FREQUENT_NAMES, self.clusters.values(), key=_get_salience)
        threats = (cluster for cluster in self.clusters.values() if cluster.type in THREAT_TYPES)
        # The threat that the report is chiefly about.
        self.subject = max(threats, key=_get_salience, default=None)

    def get_cluster(self, entity: Entity) -> NameCluster | None:
        """Return the cluster of the name of `entity`, if it can be an antecedent."""
        return self.clusters.get(make_cluster_key(self.record.text[entity.start : entity.end]))

    def list_candidates(self, sentence: Span) -> list[NameCluster]:
        """Return the names before the end of `sentence`, nearest first, then the salient ones."""
        stop = bisect_left(self._offsets, sentence.end)
        nearby = self._mentions[max(stop - _MAX_NEARBY_MENTIONS, 0) : stop][::-1]
        for span in self._list_governing_spans(sentence):
            nearby += self._list_names_in(span)
        return list(dict.fromkeys([*nearby, *self._mentions[stop : stop + 2], *self._frequent]))

    def list_local_threats(self, sentence: Span) -> list[NameCluster]:
        """Return the threats in `sentence`, the one before it or its lead-in, and its heading."""
        index = self.outline.get_sentence_index(sentence.start)
        previous = self.outline.sentences[max(index - 1, 0)]
        context = [self.outline.get_lead_in(sentence.start) or previous]
        context += self._list_governing_spans(sentence)
        spans = [sentence, *(s for s in context if self.outline.get_kind(s.start) != "title")]
        names = (cluster for span in spans for cluster in self._list_names_in(span))
        return [cluster for cluster in names if cluster.type in THREAT_TYPES]

    def is_in_scope(self, cluster: NameCluster, sentence: Span) -> bool:
        """Return whether `sentence` can refer to `cluster`.

        It cannot if the name is rare and first occurs much later, as in a list of references.
        """
        get_index = self.outline.get_sentence_index
        return (
            _get_salience(cluster) >= _MIN_FORWARD_REFERENCE_SALIENCE
            or get_index(cluster.offsets[0]) - get_index(sentence.start) <= _RECENT_SENTENCES
        )

    def compute_features(
        self, sentence: Span, candidates: list[NameCluster]
    ) -> NDArray[np.float32]:
        """Return [candidates, FEATURE_COUNT]. `candidates` is in the order of `list_candidates`."""
        outline = self.outline
        sentence_index = outline.get_sentence_index(sentence.start)
        heading = outline.get_heading(sentence.start)
        lead_in = outline.get_lead_in(sentence.start)
        recent_start = outline.sentences[max(sentence_index - _RECENT_SENTENCES, 0)].start
        max_counts = dict.fromkeys(ANTECEDENT_TYPES, 1)
        for cluster in candidates:
            max_counts[cluster.type] = max(max_counts[cluster.type], len(cluster.offsets))
        rows = []
        seen_types: list[str] = []
        for rank, cluster in enumerate(candidates):
            count = len(cluster.offsets)
            rows.append(
                [
                    math.log1p(count),
                    count / max(max_counts.values()),
                    count / max_counts[cluster.type],
                    cluster is self.subject,
                    cluster is self._mentions[0],
                    cluster.is_in_title,
                    cluster.heading_count > 0,
                    cluster.is_in(sentence),
                    cluster.is_in(heading),
                    cluster.is_in(lead_in),
                    math.log1p(
                        cluster.count_mentions(heading.start if heading else 0, sentence.end)
                    ),
                    math.log1p(cluster.count_mentions(recent_start, sentence.start)),
                    1 / (1 + rank),
                    1 / (1 + seen_types.count(cluster.type)),
                    *self._compute_distance_features(cluster, sentence, sentence_index),
                    *(cluster.type == entity_type for entity_type in ANTECEDENT_TYPES),
                ]
            )
            seen_types.append(cluster.type)
        return np.array(rows, np.float32).reshape(len(candidates), FEATURE_COUNT)

    def _compute_distance_features(
        self, cluster: NameCluster, sentence: Span, sentence_index: int
    ) -> list[float]:
        """Return five features of the nearest mentions before and after `sentence`."""
        features = [0.0] * 5
        if preceding_count := bisect_left(cluster.offsets, sentence.start):
            offset = cluster.offsets[preceding_count - 1]
            index = self.outline.get_sentence_index(offset)
            distance = max(sentence_index - index, 1)
            is_initial = offset - self.outline.sentences[index].start < _SENTENCE_INITIAL_CHARACTERS
            features[:4] = 1, 1 / distance, math.log(distance) / 3, is_initial
        next_index = bisect_right(cluster.offsets, sentence.end)
        if next_index < len(cluster.offsets):
            index = self.outline.get_sentence_index(cluster.offsets[next_index])
            features[4] = 1 / max(index - sentence_index, 1)
        return features

    def _add_mention(self, entity_index: int, entity: Entity) -> None:
        key = make_cluster_key(self.record.text[entity.start : entity.end])
        cluster = self.clusters.setdefault(key, NameCluster(key))
        cluster.entity_indices.append(entity_index)
        cluster.offsets.append(entity.start)
        kind = self.outline.get_kind(entity.start)
        cluster.is_in_title |= kind == "title"
        cluster.heading_count += kind == "heading"
        self._mentions.append(cluster)
        self._offsets.append(entity.start)

    def _list_governing_spans(self, sentence: Span) -> list[Span]:
        lead_in = self.outline.get_lead_in(sentence.start)
        heading = self.outline.get_heading(sentence.start)
        return [Span(span.start, span.end) for span in (lead_in, heading) if span]

    def _list_names_in(self, span: Span) -> list[NameCluster]:
        first = bisect_left(self._offsets, span.start)
        stop = min(bisect_left(self._offsets, span.end), first + _MAX_NEARBY_MENTIONS)
        return self._mentions[first:stop]


def _get_salience(cluster: NameCluster) -> int:
    """Return the number of mentions, tripled for a name in the title."""
    return len(cluster.offsets) * (3 if cluster.is_in_title else 1)
