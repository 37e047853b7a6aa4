"""The inputs and training targets that a document-level model adds to its segments."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import get_args

from threatweave.models.data.records import BlockKind, Record, Span
from threatweave.models.data.schema import Schema
from threatweave.models.joint.antecedents import ANTECEDENT_TYPES, AntecedentIndex
from threatweave.models.joint.segments import GoldRole, Segment, Window
from threatweave.models.text.indicators import INDICATOR_TYPE
from threatweave.models.text.structure import Outline
from threatweave.models.text.tokenization import Tokens

# Token kind 0 is a paragraph. Copies of a heading and of a lead-in follow the block kinds.
_KIND_IDS = {kind: index for index, kind in enumerate(get_args(BlockKind))}
_HEADING_COPY_ID, _LEAD_IN_COPY_ID = len(_KIND_IDS), len(_KIND_IDS) + 1
TOKEN_KIND_COUNT = len(_KIND_IDS) + 2

_MAX_HEADING_TOKENS = 16
_MAX_LEAD_IN_TOKENS = 32

# In a run of lines that hold only indicators, the later ones take the role of the last encoded.
_MAX_ENCODED_INDICATOR_LINES = 3
_LETTER = re.compile(r"[^\W\d_]")


def select_sentences(record: Record, outline: Outline) -> list[Span]:
    """Return the sentences to encode: all but the rest of each long list of bare indicators."""
    indicators = sorted(
        (entity.start, entity.end) for entity in record.entities if entity.type == INDICATOR_TYPE
    )
    selected = []
    run_length = 0
    for sentence in outline.sentences:
        first, stop = (bisect_left(indicators, (edge,)) for edge in (sentence.start, sentence.end))
        edges = [sentence.start, *(edge for span in indicators[first:stop] for edge in span)]
        gaps = zip(edges[::2], [*edges[1::2], sentence.end], strict=True)
        is_bare = stop > first and not any(_LETTER.search(record.text, *gap) for gap in gaps)
        run_length = run_length + 1 if is_bare else 0
        if run_length <= _MAX_ENCODED_INDICATOR_LINES:
            selected.append(sentence)
    return selected


def add_structure(windows: Sequence[Window], outlines: Sequence[Outline], max_tokens: int) -> None:
    """Set each window's token kinds, and prepend the heading and lead-in that lie before it."""
    tokens_by_sentence = {
        (segment.record_index, segment.sentence.start): segment.tokenized.tokens
        for window in windows
        for segment in window.segments
    }
    for window in windows:
        for segment in window.segments:
            kind = outlines[segment.record_index].get_kind(segment.sentence.start)
            window.kind_ids += [_KIND_IDS[kind]] * len(segment.tokenized.tokens.ids)
        first = window.segments[0]
        outline, offset = outlines[first.record_index], first.sentence.start
        for span, kind_id, token_slice in (
            (outline.get_lead_in(offset), _LEAD_IN_COPY_ID, slice(-_MAX_LEAD_IN_TOKENS, None)),
            (outline.get_heading(offset), _HEADING_COPY_ID, slice(_MAX_HEADING_TOKENS)),
        ):
            if span is None or span.start >= offset:
                continue
            if source := tokens_by_sentence.get((first.record_index, span.start)):
                copy = Tokens(source.ids[token_slice], source.shape_ids[token_slice])
                if len(window.tokens.ids) + len(copy.ids) <= max_tokens:
                    _prepend_context(window, copy, kind_id)


def _prepend_context(window: Window, tokens: Tokens, kind_id: int) -> None:
    window.tokens.ids[:0] = tokens.ids
    window.tokens.shape_ids[:0] = tokens.shape_ids
    window.kind_ids[:0] = [kind_id] * len(tokens.ids)
    window.context_length += len(tokens.ids)


def annotate_roles(
    segments: Sequence[Segment],
    records: Sequence[Record],
    outlines: Sequence[Outline],
    schema: Schema,
) -> None:
    """Set the gold `roles` of the segments whose records are annotated with inferred relations."""
    for record_index, record_segments in groupby(segments, lambda segment: segment.record_index):
        record = records[record_index]
        if record.inferred_relations is None:
            continue
        index = AntecedentIndex(record, outlines[record_index])
        # By the end offset of the mention in the evidence: (class id, antecedent's entity index).
        targets: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for relation in record.inferred_relations:
            evidence, tail = relation.evidence, record.entities[relation.tail]
            is_forward = evidence is None or evidence.start <= tail.start < evidence.end
            mention = tail if is_forward else record.entities[relation.head]
            antecedent = relation.head if is_forward else relation.tail
            is_known = relation.type in schema.relation_ids
            if is_known and record.entities[antecedent].type in ANTECEDENT_TYPES:
                class_id = schema.get_class_id(relation.type, is_forward)
                targets[mention.end].append((class_id, antecedent))
        for segment in record_segments:
            segment.roles = _build_roles(segment, targets, index)


def _build_roles(
    segment: Segment, targets: dict[int, list[tuple[int, int]]], index: AntecedentIndex
) -> list[GoldRole]:
    matches = [
        (mention_index, *target)
        for mention_index, mention in enumerate(segment.mentions)
        for target in targets.get(segment.get_character_offsets(mention)[1], ())
    ]
    if not matches:
        return []
    candidates = index.list_candidates(segment.sentence)
    features = index.compute_features(segment.sentence, candidates)
    roles = []
    for mention_index, class_id, entity_index in matches:
        antecedent = index.record.entities[entity_index]
        cluster = index.get_cluster(antecedent)
        role = GoldRole(
            mention_index=mention_index,
            class_id=class_id,
            antecedent_type_id=ANTECEDENT_TYPES.index(antecedent.type),
            candidate_features=features,
            antecedent_index=candidates.index(cluster) if cluster in candidates else None,
        )
        roles.append(role)
    return roles
