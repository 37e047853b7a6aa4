"""Inferred relations for a model that was trained on sentences only.

A generic subject such as "the group" or "it" is replaced by the name of a recent threat, and the
model predicts the sentence again.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from threatweave.models.base.predictor import Predictor
from threatweave.models.data.records import Record, Relation, Span
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.models.text.sentences import split_sentences
from threatweave.serve.graph.build import ALIAS_RELATION

# By the name of a group in `_GENERIC_MENTION`.
_ANTECEDENT_TYPES = {
    "actor": ("Actor",),
    "program": ("Malware", "Tool"),
    "campaign": ("Campaign",),
    "it": THREAT_TYPES,
    "they": ("Actor",),
}
_GENERIC_MENTION = re.compile(
    r"""\b(?:the|this|these)\s+(?:(?:threat|hacking|apt|espionage|cyber)\s+){0,2}(?:
        (?P<actor>group|actors?|attackers?|adversary|gang|cluster|operators)
      | (?P<program>malware|backdoor|trojan|ransomware|rat|implant|loader|tool|botnet|worm|stealer)
      | (?P<campaign>campaign|operation)
    )\b(?!-)
    | ^(?:[^,]{1,60},\s+)?(?:(?P<it>it)|(?P<they>they))\b(?!['’])""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_ANTECEDENT_DISTANCE = 5  # in sentences; for a pronoun it is 1


class _Substitution(NamedTuple):
    """A sentence in which `generic_mention` is replaced by an antecedent's name."""

    record_index: int
    sentence: Span
    generic_mention: Span
    antecedent_index: int
    entity_indices: range  # of the sentence's entities


def infer_by_substitution(records: Sequence[Record], model: Predictor) -> list[Record]:
    """Return the predicted `records` with `inferred_relations` set."""
    substitutions = [
        substitution
        for record_index, record in enumerate(records)
        for substitution in _find_substitutions(record_index, record)
    ]
    inputs = [_apply_substitution(item, records[item.record_index]) for item in substitutions]
    relations: list[list[Relation]] = [[] for _ in records]
    for substitution, prediction in zip(substitutions, model.predict(inputs), strict=True):
        index = substitution.record_index
        relations[index] += _map_relations(substitution, records[index], prediction)
    return [
        replace(record, inferred_relations=tuple(inferred))
        for record, inferred in zip(records, relations, strict=True)
    ]


def _find_substitutions(record_index: int, record: Record) -> Iterator[_Substitution]:
    entities = record.entities
    starts = [entity.start for entity in entities]
    subjects: list[int | None] = []  # the entity index of each previous sentence's subject
    for sentence in split_sentences(record.text):
        indices = range(bisect_left(starts, sentence.start), bisect_left(starts, sentence.end))
        subject = next((index for index in indices if entities[index].type in THREAT_TYPES), None)
        if match := _GENERIC_MENTION.search(record.text[sentence.start : sentence.end]):
            group = str(match.lastgroup)
            types, is_pronoun = _ANTECEDENT_TYPES[group], group in ("it", "they")
            start, end = match.span(group if is_pronoun else 0)
            mention = Span(sentence.start + start, sentence.start + end)
            recent = subjects[-1:] if is_pronoun else subjects[-_MAX_ANTECEDENT_DISTANCE:]
            antecedents = [i for i in recent if i is not None and entities[i].type in types]
            # A name before the generic mention, or directly after it, is its antecedent.
            is_named = any(
                entities[index].type in types and entities[index].start <= mention.end + 1
                for index in indices
            )
            if antecedents and not is_named:
                subject = antecedents[-1]
                if indices:
                    yield _Substitution(record_index, sentence, mention, subject, indices)
        subjects.append(subject)


def _apply_substitution(substitution: _Substitution, record: Record) -> Record:
    sentence, mention = substitution.sentence, substitution.generic_mention
    antecedent = record.entities[substitution.antecedent_index]
    return Record(
        text=record.text[sentence.start : mention.start]
        + record.text[antecedent.start : antecedent.end]
        + record.text[mention.end : sentence.end]
    )


def _map_relations(
    substitution: _Substitution, record: Record, prediction: Record
) -> Iterator[Relation]:
    """Yield the substituted name's relations in `prediction`, between the entities of `record`."""
    sentence, mention = substitution.sentence, substitution.generic_mention
    growth = len(prediction.text) - (sentence.end - sentence.start)
    entity_indices = {}  # by offsets in `prediction`
    for index in substitution.entity_indices:
        entity = record.entities[index]
        shift = (growth if entity.start >= mention.end else 0) - sentence.start
        entity_indices[entity.start + shift, entity.end + shift] = index
    name_offsets = mention.start - sentence.start, mention.end - sentence.start + growth
    entity_indices[name_offsets] = substitution.antecedent_index
    original = [entity_indices.get((entity.start, entity.end)) for entity in prediction.entities]
    for relation in prediction.relations:
        head, tail = original[relation.head], original[relation.tail]
        involves_name = substitution.antecedent_index in (head, tail)
        if (
            head is not None
            and tail is not None
            and involves_name
            and relation.type != ALIAS_RELATION
        ):
            yield Relation(head, tail, relation.type, relation.score, sentence)
