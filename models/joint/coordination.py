"""Propagation of a relation along a list of names that is longer than training data has."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from threatweave.models.base.predictor import Candidate, ScoredRecord
from threatweave.models.data.records import Record

_SEPARATOR = re.compile(r"\s*(?:[,;]\s*(?:(?:and|or)\s+)?|(?:and|or)\s+)(?:the\s+)?")
_MIN_LIST_LENGTH = 10
_SAMPLE_SIZE = 4  # the list members nearest to the other argument, which decide for the rest


def propagate_along_lists(scored: ScoredRecord) -> ScoredRecord:
    """Give all names in a long list the relations on which its nearest members agree."""
    long_lists = list(_find_long_lists(scored.record))
    if not long_lists:
        return scored
    candidates = {(pair.first, pair.second): pair for pair in scored.candidates}
    partners = defaultdict(list)
    for first, second in candidates:
        partners[first].append(second)
        partners[second].append(first)
    for members in long_lists:
        preceding = [partner for partner in partners[members[0]] if partner < members[0]]
        following = [partner for partner in partners[members[-1]] if partner > members[-1]]
        for partner in preceding + following:
            pair_keys = [(min(partner, member), max(partner, member)) for member in members]
            if partner > members[-1]:
                pair_keys.reverse()
            sample = [candidates[key] for key in pair_keys[:_SAMPLE_SIZE] if key in candidates]
            class_ids = {int(pair.probabilities.argmax()) for pair in sample}
            if len(sample) == _SAMPLE_SIZE and len(class_ids) == 1 and class_ids != {0}:
                mean = np.mean([pair.probabilities for pair in sample], 0)
                for key in pair_keys[_SAMPLE_SIZE:]:
                    candidates[key] = Candidate(*key, sample[0].sentence, mean)
    return ScoredRecord(scored.record, list(candidates.values()))


def _find_long_lists(record: Record) -> Iterator[range]:
    """Yield the entity indices of each long run of names joined by commas or conjunctions."""
    entities = record.entities
    start = 0
    for stop in range(1, len(entities) + 1):
        is_continued = stop < len(entities) and _SEPARATOR.fullmatch(
            record.text, entities[stop - 1].end, entities[stop].start
        )
        if not is_continued:
            if stop - start >= _MIN_LIST_LENGTH:
                yield range(start, stop)
            start = stop
