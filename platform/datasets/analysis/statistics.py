"""The corpus statistics that `threatweave data inspect` reports."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, combinations
from typing import Any

from threatweave.models.data.records import Record
from threatweave.models.data.schema import Schema
from threatweave.platform.datasets.analysis.recall_ceiling import (
    Coverage,
    ModelSpec,
    SegmentedRecord,
    create_recall_ceilings,
    group_overlapping_spans,
)
from threatweave.platform.datasets.corpus import Corpus, group_by_document
from threatweave.platform.datasets.splitting import hash_normalized_text

type Statistics = dict[str, Any]

_QUANTILES = {"median": 0.5, "p99": 0.99, "most": 1}


def compute_corpus_statistics(corpus: Corpus, specs: Sequence[ModelSpec]) -> Statistics:
    """Return the JSON object of `data inspect --json`, with recall ceilings for `specs`.

    The schema is inferred from the train split, or from all splits if there is none.
    """
    splits = {split: records for split, records in corpus.splits.items() if records}
    schema = corpus.infer_schema(splits.get("train") or corpus.list_records())
    split_statistics, sentence_counts = {}, {}
    for split, records in splits.items():
        split_statistics[split], sentence_counts[split] = _analyze_split(records, specs, schema)
    duplicates = [
        {
            "splits": [earlier, later],
            "records": _count_duplicate_records(splits[earlier], splits[later]),
            "sentences": sum(
                count
                for text_hash, count in sentence_counts[later].items()
                if text_hash in sentence_counts[earlier]
            ),
        }
        for earlier, later in combinations(splits, 2)
    ]
    return {
        "corpus": corpus.name,
        "formats": dict(corpus.diagnostics.record_counts_by_format),
        "symmetric": sorted(schema.symmetric),
        "splits": split_statistics,
        "duplicates": duplicates,
        "notes": [
            {"kind": kind, "count": count, "places": corpus.diagnostics.locations[kind]}
            for kind, count in corpus.diagnostics.counts.items()
        ],
    }


def _count_duplicate_records(reference: Sequence[Record], records: Sequence[Record]) -> int:
    """Count the `records` whose normalized text is also in `reference`."""
    reference_hashes = {hash_normalized_text(record.text) for record in reference}
    return sum(hash_normalized_text(record.text) in reference_hashes for record in records)


def _analyze_split(
    records: Sequence[Record], specs: Sequence[ModelSpec], schema: Schema
) -> tuple[Statistics, Counter[int]]:
    """Return the statistics of one split, and the count of each sentence by its hash."""
    ceilings = create_recall_ceilings(specs, schema)
    sentence_counts = Counter[int]()
    sentence_lengths, entity_lengths = Counter[int](), Counter[int]()  # histograms, in words
    entity_labels, relation_labels = Counter[str](), Counter[str]()
    overlapping_count = cross_sentence_count = 0
    for record in records:
        segmented, entities = SegmentedRecord(record), record.entities
        for ceiling in ceilings.values():
            ceiling.add_record(segmented)
        for sentence in segmented.sentences:
            sentence_counts[hash_normalized_text(record.text[sentence.start : sentence.end])] += 1
            sentence_lengths[segmented.count_words(sentence)] += 1
        for entity in entities:
            entity_lengths[segmented.count_words(entity)] += 1
            entity_labels[entity.type] += 1
        groups = group_overlapping_spans([(entity.start, entity.end) for entity in entities])
        overlapping_count += sum(len(group) for group in groups if len(group) > 1)
        for relation in record.relations:
            relation_labels[relation.type] += 1
            head, tail = entities[relation.head], entities[relation.tail]
            if not segmented.is_same_sentence(head.start, tail.start):
                cross_sentence_count += 1
    statistics = {
        "documents": len(group_by_document(records)),
        "records": len(records),
        "sentences": sentence_counts.total(),
        "repeated_sentences": sentence_counts.total() - len(sentence_counts),
        "entities": entity_labels.total(),
        "nested_or_overlapping_entities": overlapping_count,
        "relations": relation_labels.total(),
        "relations_across_sentences": cross_sentence_count,
        "words_in_a_sentence": _compute_quantiles(sentence_lengths),
        "words_in_an_entity": _compute_quantiles(entity_lengths),
        "entity_labels": dict(entity_labels),
        "relation_labels": dict(relation_labels),
        "reach": {
            families: {
                "entities": _summarize_coverage(ceiling.entities),
                "relations": _summarize_coverage(ceiling.relations),
            }
            for families, ceiling in ceilings.items()
        },
    }
    return statistics, sentence_counts


def _compute_quantiles(histogram: Counter[int]) -> dict[str, int]:
    values, total = sorted(histogram), histogram.total()
    cumulative = list(zip(values, accumulate(histogram[value] for value in values), strict=True))
    return {
        name: next((value for value, count in cumulative if count >= quantile * total), 0)
        for name, quantile in _QUANTILES.items()
    }


def _summarize_coverage(coverage: Coverage) -> Statistics | None:
    if not coverage.total_count:
        return None
    return {"recall": coverage.recall, "lost": dict(coverage.lost_by_reason)}
