"""Rejoin hashes that line wrapping has split."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from threatweave.models.text.refanging import LINE_BREAK
from threatweave.models.text.rewriting import Edit

HASH_ALGORITHMS_BY_LENGTH = {32: "MD5", 40: "SHA-1", 64: "SHA-256", 128: "SHA-512"}
# Stands for a character that could not be read. No indicator is taken from a word that has one.
REPLACEMENT_CHARACTER = "\ufffd"

_HEX_PATTERN = re.compile(r"[0-9a-fA-F]+")
_FRAGMENT = r"[0-9a-fA-F]++(?![^\W_]|[.:/]\w)"
_FRAGMENT_RUN_PATTERN = re.compile(
    rf"(?<![^\W_])(?<!\w[-.:/](?=\d{{1,5}}\b)){_FRAGMENT}(?:(?:-?{LINE_BREAK}| ){_FRAGMENT})+"
)
_ALGORITHM_PATTERN = re.compile(r"(?i)\b(?:md-?(5)|sha2?[-_ ]?(1|256|512))(?!\d)")
_LENGTHS_BY_ALGORITHM_NUMBER = {"5": 32, "1": 40, "256": 64, "512": 128}
_MIN_WRAP_WIDTH = 16  # narrower columns of hexadecimal digits are dumps or addresses
_MAX_FRAGMENT_COUNT = 9

type _Fragments = Sequence[re.Match[str]]


class _AlgorithmLabels:
    """An index of the hash algorithms that each line of a text names."""

    def __init__(self, text: str) -> None:
        self._offsets: list[int] = []
        self._lengths: list[frozenset[int]] = []
        for match in _ALGORITHM_PATTERN.finditer(text):
            lengths = frozenset({_LENGTHS_BY_ALGORITHM_NUMBER[match[1] or match[2]]})
            if self._offsets:
                gap = text[self._offsets[-1] : match.start()]
                if "\n" not in gap and len(gap) < min(HASH_ALGORITHMS_BY_LENGTH):
                    lengths |= self._lengths[-1]  # as in a table's header row
            self._offsets.append(match.start())
            self._lengths.append(lengths)

    def get_lengths(self, offset: int) -> frozenset[int]:
        """Return the digest lengths of the algorithms that were last named before `offset`."""
        index = bisect_right(self._offsets, offset) - 1
        return self._lengths[index] if index >= 0 else frozenset()


def find_hash_joins(text: str) -> Iterator[Edit]:
    """Yield the edits that delete the breaks inside wrapped hashes.

    Where two lines may be two MD5s or one SHA-256, the break becomes `REPLACEMENT_CHARACTER`.
    """
    labels = None
    for run in _FRAGMENT_RUN_PATTERN.finditer(text):
        if len(run[0]) <= min(HASH_ALGORITHMS_BY_LENGTH):
            continue
        labels = labels or _AlgorithmLabels(text)
        fragments = list(_HEX_PATTERN.finditer(text, *run.span()))
        named_lengths = labels.get_lengths(run.start())
        if _is_ambiguous_pair(fragments, named_lengths):
            yield Edit(fragments[0].end(), fragments[1].start(), REPLACEMENT_CHARACTER)
            continue
        index = 0
        while index < len(fragments):
            count = _count_fragments(fragments[index : index + _MAX_FRAGMENT_COUNT], named_lengths)
            for left, right in pairwise(fragments[index : index + count]):
                yield Edit(left.end(), right.start(), "")
            index += count


def _is_ambiguous_pair(fragments: _Fragments, named_lengths: frozenset[int]) -> bool:
    """Return whether `fragments` are two lines of 32 digits whose algorithm is not stated."""
    if [len(fragment[0]) for fragment in fragments] != [32, 32]:
        return False
    first, second = fragments
    is_one_line = first.string[first.end() : second.start()] == " "
    lead_in = first.string[max(first.start() - 20, 0) : first.start()]
    is_list = is_one_line or (not named_lengths and "hashes" in lead_in.lower())
    return not is_list and (32 in named_lengths) == (64 in named_lengths)


def _count_fragments(fragments: _Fragments, named_lengths: frozenset[int]) -> int:
    """Return how many of the leading `fragments` form one hash, or 1 if none are to be joined."""
    candidates = []
    length = len(fragments[0][0])
    for count, fragment in enumerate(fragments[1:], start=2):
        length += len(fragment[0])
        if length in HASH_ALGORITHMS_BY_LENGTH and _is_wrapped(fragments[:count], named_lengths):
            candidates.append((length in named_lengths, count))
    return max(candidates)[1] if candidates else 1


def _is_wrapped(fragments: _Fragments, named_lengths: frozenset[int]) -> bool:
    """Return whether `fragments`, which have the total length of a hash, are one hash."""
    lengths = [len(fragment[0]) for fragment in fragments]
    width = max(lengths)
    if width < _MIN_WRAP_WIDTH or any(length != width for length in lengths[1:-1]):
        return False
    is_named = sum(lengths) in named_lengths and width not in named_lengths
    if all(length in HASH_ALGORITHMS_BY_LENGTH for length in lengths):
        return is_named
    if width in HASH_ALGORITHMS_BY_LENGTH:
        # A complete hash may be next to a date or a file size.
        is_beside_number = any(fragment[0].isdigit() for fragment in fragments)
        return is_named or not (is_beside_number or width in named_lengths)
    return is_named or width > _MIN_WRAP_WIDTH
