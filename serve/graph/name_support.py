"""Detection of threat names that a model predicts too weakly, across a whole report, for a node."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from threatweave.models.data.records import Entity, Record
from threatweave.models.joint.antecedents import THREAT_TYPES

MIN_SUPPORT = 0.4
MIN_RELATION_SCORE = 0.5
_TOKEN = re.compile(r"\w+|\S")


def find_unsupported_mentions(record: Record) -> set[Entity]:
    """Return the threat mentions whose name has a support below `MIN_SUPPORT`.

    A name's support is its mean score as a threat over all of its occurrences in the text, where
    one that is not a threat mention scores 0. A name is always supported if it was given instead
    of predicted, or is an argument of a stated relation that scores `MIN_RELATION_SCORE`.
    """
    mentions_by_name: dict[str, list[Entity]] = defaultdict(list)
    for entity in record.entities:
        if entity.type in THREAT_TYPES:
            mentions_by_name[record.text[entity.start : entity.end]].append(entity)
    if not mentions_by_name:
        return set()
    missed_counts = _count_missed_occurrences(record, mentions_by_name)
    related_mentions = {
        record.entities[index]
        for relation in record.relations
        if (relation.score or 1.0) >= MIN_RELATION_SCORE
        for index in (relation.head, relation.tail)
    }
    unsupported = set()
    for name, mentions in mentions_by_name.items():
        scores = [mention.score or 1.0 for mention in mentions]
        support = sum(scores) / (len(scores) + missed_counts[name])
        if support < MIN_SUPPORT and max(scores) < 1 and related_mentions.isdisjoint(mentions):
            unsupported.update(mentions)
    return unsupported


def _count_missed_occurrences(record: Record, names: Collection[str]) -> Counter[str]:
    """Count the occurrences of `names` that are neither a threat nor part of a longer mention."""
    text = record.text
    name_lengths: dict[str, set[int]] = defaultdict(set)  # by first token
    for name in names:
        if token := _TOKEN.match(name):
            name_lengths[token[0]].add(len(name))
    entities_by_offset = {
        offset: entity for entity in record.entities for offset in range(entity.start, entity.end)
    }
    counts = Counter[str]()
    for token in _TOKEN.finditer(text):
        start, entity = token.start(), entities_by_offset.get(token.start())
        for length in name_lengths.get(token[0], ()):
            name, end = text[start : start + length], start + length
            is_explained = entity is not None and (
                entity.type in THREAT_TYPES or entity.end - entity.start > length
            )
            if name in names and not text[end : end + 1].isalnum() and not is_explained:
                counts[name] += 1
    return counts
