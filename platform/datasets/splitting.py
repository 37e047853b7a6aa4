"""Deterministic held-out splits by document, and splitting of records into passages."""

import random
from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from threatweave.models.data.records import Entity, Record, Relation, Span
from threatweave.models.text.sentences import split_sentences
from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.diagnostics import Diagnostics


def hash_normalized_text(text: str) -> int:
    """Hash `text`, ignoring case and whitespace. The hash is valid within one process only."""
    return hash("".join(text.casefold().split()))


def hold_out_documents(
    records: Sequence[Record],
    fractions: Mapping[str, float],
    diagnostics: Diagnostics | None = None,
) -> Splits:
    """Move `fractions[split]` of the documents to each split, and the remainder to train.

    The assignment is deterministic, and no text occurs in two splits.
    """
    records_by_document: dict[Hashable, list[Record]] = {}
    for record in records:
        document_key = record.document or hash_normalized_text(record.text)
        records_by_document.setdefault(document_key, []).append(record)
    documents = list(records_by_document.values())
    target_counts = {
        split: max(round(fraction * len(documents)), 1) for split, fraction in fractions.items()
    }
    assignments = _assign_groups(_group_by_shared_text(documents), target_counts)
    # A repeated heading or disclaimer can connect nearly all documents into one group.
    # In that case, assign single documents and drop the held-out duplicates instead.
    groups_too_large = 2 * len(assignments) < sum(target_counts.values())
    if groups_too_large:
        assignments = _assign_groups([[index] for index in range(len(documents))], target_counts)
    splits: Splits = {split: [] for split in ("train", *fractions)}
    for index, document in enumerate(documents):
        splits[assignments.get(index, "train")].extend(document)
    if groups_too_large:
        _drop_cross_split_duplicates(splits, diagnostics or Diagnostics())
    return splits


def _group_by_shared_text(documents: Sequence[Sequence[Record]]) -> list[list[int]]:
    """Return the connected components of documents that share a text, as document indices."""
    parents = list(range(len(documents)))  # union-find forest

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_index_by_hash: dict[int, int] = {}
    for index, document in enumerate(documents):
        for record in document:
            first_index = first_index_by_hash.setdefault(hash_normalized_text(record.text), index)
            parents[find_root(index)] = find_root(first_index)
    groups: dict[int, list[int]] = {}
    for index in range(len(documents)):
        groups.setdefault(find_root(index), []).append(index)
    return list(groups.values())


def _assign_groups(groups: list[list[int]], target_counts: Mapping[str, int]) -> dict[int, str]:
    """Return the split of each held-out document index, consuming `groups`.

    A group that exceeds a split's remaining count stays in train, as does at least one group.
    """
    random.Random(0).shuffle(groups)
    assignments = {}
    reserved_group_count = 1
    for split, remaining_count in target_counts.items():
        while remaining_count and len(groups) > reserved_group_count:
            group = groups.pop()
            if len(group) <= remaining_count:
                assignments.update(dict.fromkeys(group, split))
                remaining_count -= len(group)
            else:
                reserved_group_count = 0  # train now has this group
    return assignments


def _drop_cross_split_duplicates(splits: Splits, diagnostics: Diagnostics) -> None:
    """Remove, in place, each record whose text occurs in an earlier split."""
    seen_hashes: set[int] = set()
    for split, records in splits.items():
        splits[split] = []
        for record in records:
            if hash_normalized_text(record.text) in seen_hashes:
                location = record.id or f"document {record.document}"
                diagnostics.add(
                    "Skipped, held-out records whose text is in another split", location
                )
            else:
                splits[split].append(record)
        seen_hashes.update(hash_normalized_text(record.text) for record in records)


def split_records_into_passages(records: Sequence[Record], document_prefix: str) -> list[Record]:
    """Split each record into passages that share a `document`, and so stay in one split."""
    passages = []
    for position, record in enumerate(records, 1):
        document = record.document or record.id or f"{document_prefix}/{position}"
        passages += split_into_passages(record, document)
    return passages


def split_into_passages(record: Record, document: str | None) -> list[Record]:
    """Split `record` into sentences, keeping together those that an annotation spans."""
    sentences = split_sentences(record.text)
    if len(sentences) < 2:
        return [replace(record, document=document)]
    last_sentences = _find_passage_ends(record, sentences)
    passage_starts = [0, *(sentences[index + 1].start for index in last_sentences[:-1])]

    passage_entities: list[list[Entity]] = [[] for _ in passage_starts]
    passage_relations: list[list[Relation]] = [[] for _ in passage_starts]
    new_positions = []  # (passage index, entity index within the passage) of each entity
    for entity in record.entities:
        passage_index = bisect_right(passage_starts, entity.start) - 1
        offset = passage_starts[passage_index]
        new_positions.append((passage_index, len(passage_entities[passage_index])))
        shifted_entity = replace(entity, start=entity.start - offset, end=entity.end - offset)
        passage_entities[passage_index].append(shifted_entity)
    for relation in record.relations:
        passage_index, head = new_positions[relation.head]
        _, tail = new_positions[relation.tail]
        passage_relations[passage_index].append(Relation(head, tail, relation.type, relation.score))

    passages = []
    for start, last_sentence, entities, relations in zip(
        passage_starts, last_sentences, passage_entities, passage_relations, strict=True
    ):
        end = max([sentences[last_sentence].end, *(start + entity.end for entity in entities)])
        passage = Record(
            id=record.id and f"{record.id}#{start}",
            document=document,
            text=record.text[start:end],
            entities=tuple(entities),
            relations=tuple(relations),
            tlp=record.tlp,
            label_scope=record.label_scope,
        )
        passages.append(passage)
    return passages


def _find_passage_ends(record: Record, sentences: Sequence[Span]) -> list[int]:
    """Return the indices of the sentences past whose end no entity or relation extends."""
    sentence_starts = [sentence.start for sentence in sentences]

    def find_sentence_index(offset: int) -> int:
        return max(bisect_right(sentence_starts, offset) - 1, 0)

    entities = record.entities
    entity_pairs = [(entity, entity) for entity in entities]
    entity_pairs += [
        (entities[relation.head], entities[relation.tail]) for relation in record.relations
    ]
    # For each sentence, the last sentence covered by an annotation that starts in it.
    last_covered = list(range(len(sentences)))
    for head, tail in entity_pairs:
        first_index = find_sentence_index(min(head.start, tail.start))
        last_index = find_sentence_index(max(head.end, tail.end) - 1)
        last_covered[first_index] = max(last_covered[first_index], last_index)
    return [index for index, last in enumerate(accumulate(last_covered, max)) if last == index]
