"""The classifier's inputs: one example per sentence, with hashed n-gram features."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from threatweave.models.data.records import Record, Span
from threatweave.models.techniques.labels import LabelMask
from threatweave.models.text.sentences import split_sentences
from threatweave.models.text.tokenization import Tokens

# Saved weights depend on these multipliers.
_BIGRAM_HASH_PRIMES = 1_000_003, 7_919


class Annotation(NamedTuple):
    """The gold labels of a sentence, and the labels that its record was annotated for."""

    labels: frozenset[str]
    scope_mask: LabelMask


@dataclass(frozen=True, slots=True)
class SentenceExample:
    """A sentence, or one window of a sentence that exceeds the token limit."""

    tokens: Tokens
    ngram_ids: list[int]
    annotation: Annotation | None = None


def split_into_examples(
    tokens: Tokens, max_tokens: int, bucket_count: int, annotation: Annotation | None = None
) -> Iterator[SentenceExample]:
    """Yield one example per window of `max_tokens` tokens."""
    for start in range(0, len(tokens.ids), max_tokens):
        window = slice(start, start + max_tokens)
        ngram_ids = hash_ngrams(tokens.ids[window], bucket_count)
        yield SentenceExample(
            Tokens(tokens.ids[window], tokens.shape_ids[window]), ngram_ids, annotation
        )


def hash_ngrams(token_ids: list[int], bucket_count: int) -> list[int]:
    """Return the distinct hash buckets of the unigrams and bigrams of `token_ids`."""
    unigrams = np.array(token_ids, dtype=np.int64)
    bigrams = unigrams[:-1] * _BIGRAM_HASH_PRIMES[0] + unigrams[1:] * _BIGRAM_HASH_PRIMES[1]
    buckets: list[int] = (np.concatenate([unigrams, bigrams]) % bucket_count).tolist()
    return sorted(set(buckets))


def label_sentences(record: Record) -> list[tuple[Span, frozenset[str]]]:
    """Return each sentence with its entities' types. Sentences that share an entity are merged."""
    sentences = split_sentences(record.text)
    starts = [sentence.start for sentence in sentences]
    ends = [sentence.end for sentence in sentences]
    labels: list[frozenset[str]] = [frozenset()] * len(sentences)
    continuation_indices: set[int] = set()
    for entity in record.entities:
        indices = range(bisect_right(ends, entity.start), bisect_left(starts, entity.end))
        continuation_indices.update(indices[1:])
        for index in indices:
            labels[index] |= {entity.type}
    labelled: list[tuple[Span, frozenset[str]]] = []
    for index, sentence in enumerate(sentences):
        if index in continuation_indices:
            previous, previous_labels = labelled[-1]
            labelled[-1] = Span(previous.start, sentence.end), previous_labels | labels[index]
        else:
            labelled.append((sentence, labels[index]))
    return labelled
