"""Readers of the CoType and CasRel formats of NYT, whose entities are strings without offsets."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import product

from threatweave.models.data.records import UNTYPED, Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
    is_negative_label,
)
from threatweave.platform.datasets.formats.json_items import JsonItem

type TextTriple = tuple[str, str, str]  # head text, label, tail text


def read_cotype(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one CoType item, which lists each entity mention in text order."""
    text = item["sentText"].strip()
    typed_names = [(entity["text"], entity["label"]) for entity in item.get("entityMentions", ())]
    triples = [
        (relation["em1Text"], relation["label"], relation["em2Text"])
        for relation in item["relationMentions"]
    ]
    article_id = item.get("articleId")
    record_id = f"{article_id}#{item['sentId']}" if "sentId" in item else None
    spans, relations = _align_annotations(text, typed_names, triples, location)
    return [build_record(text, spans, relations, record_id, article_id)]


def read_casrel(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one CasRel item, whose entities are untyped."""
    spans, relations = _align_annotations(item["text"], [], item["triple_list"], location)
    return [build_record(item["text"], spans, relations)]


def _align_annotations(
    text: str,
    typed_names: list[tuple[str, str]],
    triples: Iterable[TextTriple],
    location: SourceLocation,
) -> tuple[list[SpanAnnotation], list[RelationAnnotation]]:
    """Locate each entity name in `text`, and attach each triple to its closest pair of spans."""
    positive_triples = [
        (_strip_accents(head), label, _strip_accents(tail))
        for head, label, tail in triples
        if not is_negative_label(label)
    ]
    entities = [(_strip_accents(name), entity_type) for name, entity_type in typed_names]
    argument_names = {name for head, _, tail in positive_triples for name in (head, tail)}
    unlisted_names = argument_names - {name for name, _ in entities}
    entities += [(name, UNTYPED) for name in sorted(unlisted_names)]

    unused_starts = _find_occurrences(_strip_accents(text), {name for name, _ in entities})
    spans_by_name: dict[str, list[SpanAnnotation]] = {}
    for index, (name, entity_type) in enumerate(entities):
        if unused_starts[name]:
            start = unused_starts[name].pop(0)
            span = SpanAnnotation(index, start, start + len(name), entity_type, location)
            spans_by_name.setdefault(name, []).append(span)
        else:
            location.add_warning("Skipped, names that are not in their text", repr(name))
    for name in spans_by_name:
        if unused_starts[name]:
            location.add_warning("First match used, names with several matches", repr(name))

    relations = []
    for head, label, tail in positive_triples:
        all_pairs = product(spans_by_name.get(head, ()), spans_by_name.get(tail, ()))
        pairs = [(first, second) for first, second in all_pairs if first != second]
        if pairs:
            head_span, tail_span = min(pairs, key=lambda pair: abs(pair[0].start - pair[1].start))
            relations.append(RelationAnnotation(head_span.key, tail_span.key, label, location))
        else:
            detail = f"{head!r}->{tail!r}"
            location.add_warning("Skipped, relations with a missing head or tail", detail)
    spans = [span for name_spans in spans_by_name.values() for span in name_spans]
    return sorted(spans, key=lambda span: span.start), relations


def _find_occurrences(text: str, names: set[str]) -> dict[str, list[int]]:
    """Return each name's start offsets, preferring whole words outside any longer name."""
    starts_by_name: dict[str, list[int]] = {}
    covered_offsets: set[int] = set()
    for name in sorted(names, key=lambda name: (-len(name), name)):
        all_starts = [match.start() for match in re.finditer(re.escape(name), text)]
        word_starts = [
            start
            for start in all_starts
            if not text[start - 1 : start].isalnum()
            and not text[start + len(name) : start + len(name) + 1].isalnum()
        ]
        candidate_starts = word_starts or all_starts
        uncovered_starts = [start for start in candidate_starts if start not in covered_offsets]
        starts_by_name[name] = uncovered_starts or candidate_starts
        for start in starts_by_name[name]:
            covered_offsets.update(range(start, start + len(name)))
    return starts_by_name


def _strip_accents(text: str) -> str:
    """Remove accents, which NYT's names and texts use inconsistently. Offsets are unchanged."""
    return text if text.isascii() else "".join(map(_get_base_character, text))


@cache
def _get_base_character(character: str) -> str:
    base = unicodedata.normalize("NFKD", character)[0]  # also a plain space for a no-break one
    return base if base.isascii() else character
