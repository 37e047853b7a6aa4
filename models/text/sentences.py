"""Sentence splitting. Relations are extracted within one sentence."""

import re
from itertools import pairwise

import nupunkt

from threatweave.models.data.records import Span
from threatweave.models.text.line_layout import find_block_starts

# Filters nupunkt's boundaries: it also splits inside "203.0.113[.]7" and before the comma of
# "S.C. , who".
_SENTENCE_START_PATTERN = re.compile(r"(?<=\s)[^\s,;:.)\]]")
# Adds boundaries that nupunkt misses: it treats thousands of ordinary words, such as "Poland"
# and "code", as abbreviations.
_SENTENCE_END_PATTERN = re.compile(
    r"(?<![\w.])(?!(?i:approx|assn|blvd|bros|calif|capt|comp|corp|dept|esp|etc|figs?|govt|incl|mass"
    r"|messrs|miss|prof|ref|resp|sept|tenn|univ|ver|viz|wash)\.)(?:[A-Z]?[a-z]{3,})\.\s+(?=[A-Z])"
)
# Within a block, a line break is only wrapping.
_LINE_BREAKS_TO_SPACES = str.maketrans("\r\n", "  ")


def split_sentences(text: str) -> list[Span]:
    """Return ordered, whitespace-trimmed spans that cover every non-whitespace character."""
    block_boundaries = [0, *find_block_starts(text), len(text)]
    boundaries = set(block_boundaries)
    for block_start, block_end in pairwise(block_boundaries):
        block = text[block_start:block_end].translate(_LINE_BREAKS_TO_SPACES)
        for offset, _ in nupunkt.sent_spans(block):
            if _SENTENCE_START_PATTERN.match(text, block_start + offset):
                boundaries.add(block_start + offset)
    boundaries.update(match.end() for match in _SENTENCE_END_PATTERN.finditer(text))

    sentences = []
    for start, end in pairwise(sorted(boundaries)):
        if sentence := text[start:end].lstrip():
            sentence_start = end - len(sentence)
            sentences.append(Span(sentence_start, sentence_start + len(sentence.rstrip())))
    return sentences
