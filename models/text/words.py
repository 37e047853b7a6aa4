"""Word segmentation and normalization. A mention starts and ends at word boundaries."""

import re
from functools import lru_cache
from typing import NamedTuple

INVISIBLE_CHARACTERS = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff"
ANSI_ESCAPE = r"\x1b\[[\d;]{0,40}[mK]"  # a terminal color code
_COMBINING_MARKS = "\u0300-\u036f"
_CJK_CHARACTERS = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han: each character is a word
_ALPHANUMERIC_RUN = rf"[^\W_{_CJK_CHARACTERS}]+"

# Invisible characters inside a word do not split it; elsewhere they are skipped.
# A color code is matched separately, so that its last characters do not join the next word.
WORD_PATTERN = re.compile(
    rf"{ANSI_ESCAPE}|"
    rf"{_ALPHANUMERIC_RUN}(?:[{INVISIBLE_CHARACTERS}{_COMBINING_MARKS}]++{_ALPHANUMERIC_RUN})*"
    rf"[{_COMBINING_MARKS}]*|[^\s\x00-\x1f{INVISIBLE_CHARACTERS}]"
)

_INVISIBLE_PATTERN = re.compile(f"[{INVISIBLE_CHARACTERS}]")
_ASCII_PUNCTUATION_TABLE = str.maketrans("\u2010\u2011\u2018\u2019\u201c\u201d", "--''\"\"")
# One group per word shape, that is, per combination of letter case and digits.
_SHAPE_PATTERN = re.compile(
    r"([a-z]+)|([A-Z][a-z]+)|([A-Z])|([A-Z]{2,4})|([A-Z]+)|([A-Za-z]+)|(\d{4})|(\d+)"
    r"|([0-9A-Fa-f]{16,})|([A-Z]+\d+)|([a-z\d]+)|([A-Za-z\d]+)|(\w+)|(.+)",
    re.DOTALL,
)
WORD_SHAPE_COUNT = _SHAPE_PATTERN.groups

# Longer words are truncated: the rest of a hash or of base64 data carries no information.
MAX_WORD_CHARACTERS = 24


class EncodedWord(NamedTuple):
    """A word as the tokenizer receives it, with a `shape_id` below `WORD_SHAPE_COUNT`."""

    text: str
    shape_id: int


def normalize_text(text: str) -> str:
    """Collapse whitespace, remove invisible characters and convert hyphens and quotes to ASCII."""
    visible_text = _INVISIBLE_PATTERN.sub("", text)
    return " ".join(visible_text.translate(_ASCII_PUNCTUATION_TABLE).split())


@lru_cache(maxsize=1 << 16)
def encode_word(word: str) -> EncodedWord:
    """Normalize `word`, truncate it to `MAX_WORD_CHARACTERS` and classify its shape."""
    normalized = normalize_text(word)[:MAX_WORD_CHARACTERS]
    match = _SHAPE_PATTERN.fullmatch(normalized)
    assert match and match.lastindex  # the last group matches any string
    return EncodedWord(normalized, shape_id=match.lastindex - 1)
