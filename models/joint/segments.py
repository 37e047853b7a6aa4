"""Splitting records into segments that fit the encoder, and packing segments into windows."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from threatweave.models.data.records import Record, Span
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.text.tokenization import TokenizedText, Tokens, tokenize_spans
from threatweave.models.text.words import encode_word

# A longer sentence is split into overlapping chunks, which keeps the cost linear in its length.
MAX_SEGMENT_TOKENS = 256
# Chunks are shorter than that limit: long sentences are rare in training, so accuracy is low.
_MAX_CHUNK_TOKENS = 96


class WordSpan(NamedTuple):
    """A mention, as the half-open range of word indices `start` to `end` in a segment."""

    start: int
    end: int
    type_id: int
    score: float = 1.0

    def overlaps(self, other: WordSpan) -> bool:
        """Return whether the two spans have a word in common."""
        return self.start < other.end and other.start < self.end


class SegmentRelation(NamedTuple):
    """A gold relation. `head` and `tail` are indices into `Segment.mentions`."""

    head: int
    tail: int
    type_id: int


class GoldRole(NamedTuple):
    """A gold inferred relation, as the role of one of `Segment.mentions`."""

    mention_index: int
    class_id: int
    antecedent_type_id: int
    candidate_features: NDArray[np.float32]  # [candidates, features]
    antecedent_index: int | None  # None if the gold antecedent is not among the candidates


@dataclass(slots=True)
class Segment:
    """A sentence, or one chunk of a long sentence."""

    record_index: int
    record_text: str
    sentence: Span
    tokenized: TokenizedText
    # Where segments overlap, a mention belongs to the segment that owns its first word.
    owned_words: range
    # Gold mentions in training; pattern matches or the caller's entities in prediction.
    mentions: list[WordSpan] = field(default_factory=list)
    relations: list[SegmentRelation] = field(default_factory=list)
    roles: list[GoldRole] | None = None  # None if the record has no such annotation
    # If true, predicted mentions are discarded.
    has_fixed_mentions: bool = False

    @property
    def word_count(self) -> int:
        """The number of words."""
        return self.tokenized.word_count

    def get_words(self) -> list[str]:
        """Return the normalized text of each word."""
        offsets = zip(self.tokenized.word_starts, self.tokenized.word_ends, strict=True)
        return [encode_word(self.record_text[start:end]).text for start, end in offsets]

    def merge_mentions(self, predicted: Iterable[WordSpan]) -> list[WordSpan]:
        """Return `self.mentions` and the `predicted` spans that overlap none, in text order."""
        if self.has_fixed_mentions:
            return sorted(self.mentions)
        disjoint = [span for span in predicted if not any(map(span.overlaps, self.mentions))]
        return sorted(self.mentions + disjoint)

    def get_character_offsets(self, span: WordSpan) -> tuple[int, int]:
        """Return the half-open offsets of `span` in the record's text."""
        return self.tokenized.word_starts[span.start], self.tokenized.word_ends[span.end - 1]


@dataclass(slots=True)
class Window:
    """Consecutive segments of one document, encoded together as each other's context."""

    tokens: Tokens
    segments: list[Segment]
    # Set for a document-level model: see `add_structure`.
    kind_ids: list[int] = field(default_factory=list)  # one per token
    context_length: int = 0  # tokens before the first segment


def split_into_segments(
    records: Sequence[Record], sentences_by_record: Sequence[Sequence[Span]], encoder: Encoder
) -> list[Segment]:
    """Split the sentences of `records` into tokenized segments, without annotations."""
    sentences = [
        (record_index, sentence)
        for record_index, record_sentences in enumerate(sentences_by_record)
        for sentence in record_sentences
    ]
    spans = [(records[record_index].text, sentence) for record_index, sentence in sentences]
    tokenized_sentences = tokenize_spans(encoder.tokenizer, spans)
    max_tokens = min(MAX_SEGMENT_TOKENS, encoder.max_tokens)
    return [
        Segment(record_index, records[record_index].text, sentence, chunk, owned_words)
        for (record_index, sentence), tokenized in zip(sentences, tokenized_sentences, strict=True)
        for chunk, owned_words in _split_into_chunks(tokenized, max_tokens)
    ]


def _split_into_chunks(
    sentence: TokenizedText, max_tokens: int
) -> Iterator[tuple[TokenizedText, range]]:
    """Yield `(chunk, owned word indices)`. A sentence within `max_tokens` is a single chunk.

    Up to a quarter of a chunk on each side is context, which the adjacent chunk owns.
    """
    if sentence.word_count and len(sentence.tokens.ids) <= max_tokens:
        yield sentence, range(sentence.word_count)
        return
    first_tokens, last_tokens = sentence.first_token_indices, sentence.last_token_indices
    chunk_tokens = min(max_tokens, _MAX_CHUNK_TOKENS)
    context_tokens = chunk_tokens // 4
    owned_start = 0
    while owned_start < sentence.word_count:
        start = bisect_left(first_tokens, first_tokens[owned_start] - context_tokens)
        end = max(bisect_left(last_tokens, first_tokens[start] + chunk_tokens), owned_start + 1)
        owned_end = end
        if end < sentence.word_count:
            owned_end = bisect_right(last_tokens, last_tokens[end - 1] - context_tokens)
            owned_end = max(owned_end, owned_start + 1)
        chunk = _slice_words(sentence, start, end, chunk_tokens)
        yield chunk, range(owned_start - start, owned_end - start)
        owned_start = owned_end


def _slice_words(sentence: TokenizedText, start: int, end: int, max_tokens: int) -> TokenizedText:
    """Return the words `start` to `end` of `sentence`, truncated to `max_tokens` tokens."""
    first_tokens = sentence.first_token_indices[start:end]
    last_tokens = sentence.last_token_indices[start:end]
    token_offset = first_tokens[0]
    token_slice = slice(token_offset, min(last_tokens[-1] + 1, token_offset + max_tokens))
    return TokenizedText(
        tokens=Tokens(sentence.tokens.ids[token_slice], sentence.tokens.shape_ids[token_slice]),
        word_starts=sentence.word_starts[start:end],
        word_ends=sentence.word_ends[start:end],
        first_token_indices=[index - token_offset for index in first_tokens],
        last_token_indices=[min(index - token_offset, max_tokens - 1) for index in last_tokens],
    )


def annotate_segments(
    segments: Sequence[Segment], records: Sequence[Record], schema: Schema
) -> None:
    """Add to each segment the entities and relations of its record that lie entirely within it."""
    for record_index, record_segments in groupby(segments, lambda segment: segment.record_index):
        entities = records[record_index].entities
        relations_by_head = defaultdict(list)
        for relation in records[record_index].relations:
            relations_by_head[relation.head].append(relation)
        # Mentions are in text order, as they are in prediction.
        ordered = sorted((entity.start, entity.end, index) for index, entity in enumerate(entities))
        for segment in record_segments:
            # One character of tolerance, for an annotation that includes an adjacent space.
            min_offset = segment.tokenized.word_starts[0] - 1
            max_offset = segment.tokenized.word_ends[-1] + 1
            first, stop = bisect_left(ordered, (min_offset,)), bisect_left(ordered, (max_offset,))
            mention_indices: dict[int, int] = {}  # by entity index
            for _, _, entity_index in ordered[first:stop]:
                entity = entities[entity_index]
                words = segment.tokenized.find_word_range(entity)
                if words and entity.end <= max_offset:
                    mention_indices[entity_index] = len(mention_indices)
                    type_id = schema.entity_ids[entity.type]
                    segment.mentions.append(WordSpan(words.start, words.stop, type_id))
            segment.relations = [
                SegmentRelation(
                    head=mention_indices[relation.head],
                    tail=mention_indices[relation.tail],
                    type_id=schema.relation_ids[relation.type],
                )
                for entity_index in mention_indices
                for relation in relations_by_head[entity_index]
                if relation.tail in mention_indices
            ]


def pack_windows(
    segments: Sequence[Segment], records: Sequence[Record], max_tokens: int
) -> list[Window]:
    """Pack segments into windows of up to `max_tokens`. A longer segment gets its own window."""
    windows: list[Window] = []
    previous_document: str | int | None = None
    for segment in segments:
        document = records[segment.record_index].document or segment.record_index
        tokens = segment.tokenized.tokens
        is_new_document = document != previous_document
        if is_new_document or len(windows[-1].tokens.ids) + len(tokens.ids) > max_tokens:
            windows.append(Window(Tokens([], []), []))
        windows[-1].tokens.ids.extend(tokens.ids)
        windows[-1].tokens.shape_ids.extend(tokens.shape_ids)
        windows[-1].segments.append(segment)
        previous_document = document
    return windows
