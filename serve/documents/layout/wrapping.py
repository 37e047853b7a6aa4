"""Rejoin words, hashes and addresses that were split by line wrapping."""

import re
from collections.abc import Sequence
from itertools import pairwise

from threatweave.models.text.line_layout import is_prose_word
from threatweave.serve.documents.layout.blocks import SOFT_HYPHEN

_HASH_NAMES_BY_LENGTH = {32: "md-?5", 40: "sha-?1", 64: "sha-?256", 128: "sha-?512"}
_MAX_HASH_LINES = 12
_TRAILING_HEX = re.compile(r"(?<![^\W_])[0-9a-fA-F]{8,}$")
_LEADING_HEX = re.compile(r"[0-9a-fA-F]+(?![^\W_])")
_COMPOUND_WORD = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_WORD_BEFORE_HYPHEN = re.compile(r"\W?([^\W\d_]+)-")
_COMPOUND_PREFIXES = {
    "anti",
    "cross",
    "high",
    "long",
    "multi",
    "non",
    "open",
    "self",
    "third",
    "well",
}
# An address is a URL, domain, email address, IP address, file path or registry key.
_ADDRESS_FRAGMENT = re.compile(r"://|\[:\]//|^\W?www\.|\[\.\]|\w\\\w|\w@\w")
_ADDRESS_START = re.compile(
    r"\W?(?:[a-zA-Z]+\[?:\]?[/\\]|www\.|HK[A-Z_]+\\|%\w+%|\d+(?:\[?\.\]?\d+){3})"
)
_HOST_START = re.compile(r"[\w.-]+(?:\[\.\]|@|\.(?:com|net|org)\b)")


class LineJoiner:
    """Decides how consecutive lines join, using the vocabulary of the document's own `lines`."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._vocabulary: set[str] = set()
        for previous_line, line in pairwise(["", *lines]):
            words = _COMPOUND_WORD.findall(line.lower())
            # The halves of a word that is split across lines are not vocabulary.
            start = 1 if previous_line.endswith("-") else 0
            end = -1 if line.endswith("-") else None
            self._vocabulary.update(words[start:end])
        # Word processors rarely hyphenate, so in their output a hyphen is probably lexical.
        split_words = (_parse_split_word(*_get_boundary_tokens(*pair)) for pair in pairwise(lines))
        self._uses_hyphenation = any(
            "".join(halves) in self._vocabulary for halves in split_words if halves
        )
        text = " ".join(lines).lower()
        self._mentioned_hash_lengths = {
            length for length, pattern in _HASH_NAMES_BY_LENGTH.items() if re.search(pattern, text)
        }

    def find_hash_breaks(self, lines: Sequence[str], *, in_cell: bool) -> set[int]:
        """Return the indices of the `lines` that end in the middle of a hash."""
        break_indices: set[int] = set()
        for index, line in enumerate(lines):
            if index - 1 in break_indices or not (first_fragment := _TRAILING_HEX.search(line)):
                continue
            fragment_lengths = [len(first_fragment[0])]
            break_count = 0
            for next_line in lines[index + 1 : index + _MAX_HASH_LINES]:
                fragment = _LEADING_HEX.match(next_line)
                if not fragment or len(fragment[0]) > len(line) + 8:
                    break
                fragment_lengths.append(len(fragment[0]))
                if self._is_single_hash(fragment_lengths, in_cell):
                    break_count = len(fragment_lengths) - 1
                # Only a fragment that fills its line can have been wrapped again.
                if fragment[0] != next_line or len(next_line) < 0.8 * fragment_lengths[0]:
                    break
            break_indices.update(range(index, index + break_count))
        return break_indices

    def _is_single_hash(self, fragment_lengths: list[int], in_cell: bool) -> bool:
        total_length = sum(fragment_lengths)
        if all(length in _HASH_NAMES_BY_LENGTH for length in fragment_lengths):
            # Ambiguous: for example, two MD5 hashes or one SHA-256 hash.
            mentioned = self._mentioned_hash_lengths
            return in_cell and total_length in mentioned and fragment_lengths[0] not in mentioned
        return total_length in _HASH_NAMES_BY_LENGTH

    def get_joinable_prefix(
        self, line: str, next_line: str, *, is_full_width: bool = False
    ) -> str | None:
        """Return `line`, dehyphenated, if a token continues on `next_line`; otherwise None.

        `is_full_width` is whether `line` reaches the right edge of its cell or page.
        """
        left, right = _get_boundary_tokens(line, next_line)
        if left.endswith(SOFT_HYPHEN):
            return line[:-1]
        if left.endswith(("[.]", "[.", "[")) or right.startswith(("[.]", ".]", "]")):
            return line
        if _ADDRESS_START.match(right):
            return None
        if len(left) > 1 and left.endswith(("-", "—")):
            if right in ("and", "or"):  # "pre- and post-compromise"
                return None
            return line[:-1] if self._is_line_break_hyphen(left, right) else line
        if not _ADDRESS_FRAGMENT.search(left) or left.endswith((",", ";", ")")):
            return None
        has_path = "/" in left.rpartition("//")[2]
        if _HOST_START.match(right) and (has_path or "//" not in left) and not left.endswith("."):
            return None
        if is_prose_word(right) and (right != next_line or not right[0].islower()):
            return line if left.endswith(("_", "=", "?", "&")) else None
        breaks_at_delimiter = left[-1] in "/_=?&%\\" or right[0] in "/_?&\\"
        breaks_at_dot = left[-1] == "." and right[0].islower()
        fills_line = is_full_width and left == line
        return line if breaks_at_delimiter or breaks_at_dot or fills_line else None

    def _is_line_break_hyphen(self, left: str, right: str) -> bool:
        """Return whether the hyphen that ends `left` was inserted by hyphenation."""
        if not (halves := _parse_split_word(left, right)):
            return False
        prefix, suffix = halves
        if f"{prefix}-{suffix}" in self._vocabulary:
            return False
        if prefix + suffix in self._vocabulary:
            return True
        if right[0].isupper() or left.isupper() or "-" in suffix or prefix in _COMPOUND_PREFIXES:
            return False
        half_is_word = [len(half) > 3 and half in self._vocabulary for half in halves]
        is_compound = all(half_is_word) if self._uses_hyphenation else any(half_is_word)
        return not is_compound


def _get_boundary_tokens(line: str, next_line: str) -> tuple[str, str]:
    """Return the last token of `line` and the first token of `next_line`."""
    return line.rsplit(maxsplit=1)[-1], next_line.split(maxsplit=1)[0]


def _parse_split_word(left: str, right: str) -> tuple[str, str] | None:
    """Return the lowercase halves around a line-final hyphen, or None unless both are words."""
    prefix, suffix = _WORD_BEFORE_HYPHEN.fullmatch(left), _COMPOUND_WORD.match(right)
    if prefix and suffix and is_prose_word(right):
        return prefix[1].lower(), suffix[0].lower()
    return None
