"""Tokenization that aligns tokens with words and with character offsets in the original text."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from tokenizers import Encoding, Tokenizer

from threatweave.models.common.preemption import run_pending_requests
from threatweave.models.data.records import Entity, Span
from threatweave.models.text.words import WORD_PATTERN, WORD_SHAPE_COUNT, encode_word

# Id 0 is for padding and markers. Each word shape has two ids: without and with a leading space.
TOKEN_SHAPE_COUNT = 1 + 2 * WORD_SHAPE_COUNT
_TOKENIZER_BATCH_SIZE = 256


@dataclass(frozen=True, slots=True)
class Tokens:
    """One input sequence of the encoder, without its special tokens."""

    ids: list[int]
    shape_ids: list[int]


@dataclass(frozen=True, slots=True)
class TokenizedText:
    """The tokens of a span of text, and its words. Each list has one item per word."""

    tokens: Tokens
    word_starts: list[int]  # character offsets in the original text
    word_ends: list[int]
    first_token_indices: list[int]
    last_token_indices: list[int]  # inclusive

    @property
    def word_count(self) -> int:
        """The number of words."""
        return len(self.word_starts)

    def find_word_range(self, entity: Entity) -> range:
        """Return the indices of the words that `entity` overlaps."""
        first_word = bisect_right(self.word_ends, entity.start)
        return range(first_word, bisect_left(self.word_starts, entity.end))


def tokenize_spans(tokenizer: Tokenizer, spans: Sequence[tuple[str, Span]]) -> list[TokenizedText]:
    """Tokenize each `(text, span)`.

    The tokenizer receives a normalized copy, so line breaks and invisible characters have no
    effect on the tokens.
    """
    results: list[TokenizedText] = []
    for batch in batched(spans, _TOKENIZER_BATCH_SIZE):  # noqa: B911
        run_pending_requests()
        normalized_spans = [_NormalizedSpan(text, span) for text, span in batch]
        texts = [normalized.text for normalized in normalized_spans]
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
        for normalized, encoding in zip(normalized_spans, encodings, strict=True):
            results.append(normalized.align_tokens(encoding))
    return results


class _NormalizedSpan:
    """A normalized copy of a span, with the offsets of each word in the original and the copy."""

    def __init__(self, text: str, span: Span) -> None:
        # Per word: start, end, normalized start, normalized end, token shape id.
        self._word_rows: list[tuple[int, int, int, int, int]] = []
        parts = []
        length, previous_end = 0, -1
        for match in WORD_PATTERN.finditer(text, span.start, span.end):
            if match[0].startswith("\x1b"):
                continue  # a terminal color code
            start, end = match.span()
            word, word_shape_id = encode_word(match[0])
            leading_space = "" if start == previous_end else " "
            parts.append(leading_space + word)
            length += len(parts[-1])
            token_shape_id = 1 + 2 * word_shape_id + len(leading_space)
            self._word_rows.append((start, end, length - len(word), length, token_shape_id))
            previous_end = end
        self.text = "".join(parts)

    def align_tokens(self, encoding: Encoding) -> TokenizedText:
        """Map each word to its first and last token in `encoding`, the encoding of `self.text`."""
        token_ids = encoding.ids
        if not token_ids:
            return TokenizedText(Tokens([], []), [], [], [], [])
        # [words] each
        starts, ends, normalized_starts, normalized_ends, shape_ids = np.array(self._word_rows).T
        token_starts, token_ends = np.array(encoding.offsets).T  # [tokens] each
        # A word that the tokenizer drops is mapped to an adjacent token.
        first_tokens = token_ends.searchsorted(normalized_starts, "right")
        first_tokens = first_tokens.clip(max=len(token_ids) - 1)
        last_tokens = np.maximum(token_starts.searchsorted(normalized_ends) - 1, first_tokens)
        word_indices = normalized_ends.searchsorted(token_ends).clip(max=len(starts) - 1)
        return TokenizedText(
            tokens=Tokens(token_ids, shape_ids[word_indices].tolist()),
            word_starts=starts.tolist(),
            word_ends=ends.tolist(),
            first_token_indices=first_tokens.tolist(),
            last_token_indices=last_tokens.tolist(),
        )
