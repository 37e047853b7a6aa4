"""Heuristics that distinguish a wrapped line from the start of a new block.

A block is a paragraph, heading, list item or table row. No sentence crosses a block boundary.
"""

import re
from collections import Counter
from dataclasses import dataclass

PAGE_NUMBER_PATTERN = re.compile(
    r"(?i)[-–—\[ ]{0,3}(?:page )?\d{1,4}(?: ?(?:of|/) ?\d{1,4})?[-–—\] ]{0,3}"
)

_LINE_PATTERN = re.compile(r"\S[^\r\n]*")
_LINE_BREAK_PATTERN = re.compile(r"\r\n?|\n")
_BULLET_PATTERN = re.compile(r"[-*•◦▪●■+]\s")
_NUMBERED_ITEM_PATTERN = re.compile(r"\(?\d{1,2}[.)]\s")
_UNDERLINE_OR_TABLE_ROW_PATTERN = re.compile(r"[-=_*~]{3,}|\|.*\|")
_FIELD_LABEL_PATTERN = re.compile(r"[A-Z][\w -]{0,24}:\s")
_CODE_PATTERN = re.compile(r"\w+(?::$| = )")
_TERMINAL_PUNCTUATION_PATTERN = re.compile(r"[.!?:][\"'”’)\]]*$")
# Punctuation and function words that cannot end a sentence.
_INCOMPLETE_ENDING_PATTERN = re.compile(
    r"(?:[,(&–—]|\w-|(?<!\S)(?:a|an|the|and|or|but|of|to|in|on|at|by|for|from|with|as|via|that"
    r"|which|is|are|was|were|has|have|its|their|uses?|used|using|including|against|The|An|In))$"
)
_SENTENCE_INITIAL_WORD_PATTERN = re.compile(
    r"(?:The|This|These|That|It|They|We|An?|In|On|After|Once|When|If|Since) "
)
# A lowercase word that title case would have capitalized.
_LOWERCASE_WORD_PATTERN = re.compile(r"(?<!\S)(?!(?:and|for|the|with|from)\b)[a-z]{3}")
_PROSE_WORD_PATTERN = re.compile(r"\W?[^\W\d_]+(?:[-'’][^\W\d_]+)*\W{0,3}")
# Lines on each side that determine the wrap width, or that may be a header or footer.
_CONTEXT_LINE_COUNT = 3


@dataclass(frozen=True)
class _SourceLine:
    """A non-blank line, trimmed, at the character offset `start`."""

    start: int
    text: str
    preceding_whitespace: str


def ends_sentence(line: str) -> bool:
    """Return whether `line` ends with terminal punctuation or a colon."""
    return bool(_TERMINAL_PUNCTUATION_PATTERN.search(line[-8:]))


def is_prose_word(word: str) -> bool:
    """Return whether `word` is natural language, rather than an address, a path or a hash."""
    return len(word) < 30 and bool(_PROSE_WORD_PATTERN.fullmatch(word))


def is_prose(line: str) -> bool:
    """Return whether `line` has at least two lowercase words, unlike a heading or a data row."""
    return len(_LOWERCASE_WORD_PATTERN.findall(line[-200:])) >= 2


def sentence_continues(line: str, next_line: str) -> bool:
    """Return whether the words alone show that a sentence continues on `next_line`."""
    if ends_sentence(line):
        return False
    first_word = _get_first_word(next_line)
    starts_lowercase = (
        first_word.islower() and is_prose_word(first_word) and not _CODE_PATTERN.match(next_line)
    )
    return starts_lowercase or bool(_INCOMPLETE_ENDING_PATTERN.search(line[-12:]))


def are_indicator_rows(line: str, next_line: str) -> bool:
    """Return whether both lines start with an indicator and contain no prose."""
    return _is_indicator_row(line) and _is_indicator_row(next_line)


def find_block_starts(text: str) -> list[int]:
    """Return the ascending offsets of the lines that cannot continue the preceding sentence."""
    lines = _split_lines(text)
    continuation_indices = _find_page_continuations(lines)
    block_starts = []
    first_line_index = 0  # of the current block
    for index in range(1, len(lines)):
        if index in continuation_indices:
            continue
        if _starts_block(lines, index, is_second_line=index == first_line_index + 1):
            block_starts.append(lines[index].start)
            first_line_index = index
    return block_starts


def _get_first_word(line: str) -> str:
    return line.split(maxsplit=1)[0]


def _is_indicator_row(line: str) -> bool:
    first_word = _get_first_word(line)
    starts_with_indicator = len(first_word) > 6 and not is_prose_word(first_word)
    return starts_with_indicator and not _LOWERCASE_WORD_PATTERN.search(line, len(first_word))


def _split_lines(text: str) -> list[_SourceLine]:
    lines, previous_end = [], 0
    for match in _LINE_PATTERN.finditer(text):
        line = _SourceLine(match.start(), match[0].rstrip(), text[previous_end : match.start()])
        lines.append(line)
        previous_end = line.start + len(line.text)
    return lines


def _starts_block(lines: list[_SourceLine], index: int, is_second_line: bool) -> bool:
    """Return whether `lines[index]` starts a block.

    `is_second_line` is true if the previous line is the first of its block, and may be a heading.
    """
    previous_line, line = lines[index - 1].text, lines[index].text
    follows_blank_line = len(_LINE_BREAK_PATTERN.findall(lines[index].preceding_whitespace)) > 1
    if follows_blank_line or _BULLET_PATTERN.match(line) or previous_line.startswith("# "):
        return True
    if any(map(_UNDERLINE_OR_TABLE_ROW_PATTERN.fullmatch, (previous_line, line))):
        return True
    if sentence_continues(previous_line, line):
        return False
    if are_indicator_rows(previous_line, line) or previous_line.endswith(("{", "}")):
        return True
    if _NUMBERED_ITEM_PATTERN.match(line) and (
        ends_sentence(previous_line) or _NUMBERED_ITEM_PATTERN.match(previous_line)
    ):
        return True
    follows_heading = is_second_line and not _LOWERCASE_WORD_PATTERN.search(previous_line)
    follows_field = is_second_line and _FIELD_LABEL_PATTERN.match(previous_line)
    if _FIELD_LABEL_PATTERN.match(line) and (follows_heading or follows_field):
        return True

    # A line was wrapped if the next word did not fit. The factor 0.7 allows for proportional fonts.
    context = lines[max(index - 1 - _CONTEXT_LINE_COUNT, 0) : index + _CONTEXT_LINE_COUNT]
    wrap_width = max(
        len(other.text) for other in context if " " in other.text or other is lines[index]
    )
    if follows_heading or _SENTENCE_INITIAL_WORD_PATTERN.match(line):
        wrap_width = max(wrap_width, 50)
    elif not is_second_line:
        # Prefer a line of the same paragraph: adjacent blocks may have another wrap width.
        wrap_width = len(lines[index - 2].text)
    elif is_prose(previous_line) and len(previous_line) > 45:
        return False
    return len(previous_line) + 1 + len(_get_first_word(line)) < 0.7 * wrap_width


def _find_page_continuations(lines: list[_SourceLine]) -> set[int]:
    """Return the indices of the lines that a sentence spans at a page break.

    These are the footer, the header and the first body line of the next page.
    """
    page_breaks = [
        index
        for index, line in enumerate(lines)
        if "\f" in line.preceding_whitespace or PAGE_NUMBER_PATTERN.fullmatch(line.text)
    ]
    # Headers and footers repeat near page breaks, apart from their digits.
    templates: dict[int, str] = {}
    for page_break in page_breaks:
        for index in range(page_break - _CONTEXT_LINE_COUNT, page_break + _CONTEXT_LINE_COUNT):
            if 0 <= index < len(lines):
                templates[index] = re.sub(r"\d+", "0", lines[index].text)
    template_counts = Counter(templates.values())

    def is_body_line(index: int) -> bool:
        line = lines[index].text
        is_repeated = template_counts[templates.get(index, "")] > 1
        if is_repeated or PAGE_NUMBER_PATTERN.fullmatch(line) or "©" in line:
            return False
        return is_prose(line) or ends_sentence(line) or _get_first_word(line).islower()

    continuation_indices: set[int] = set()
    for page_break in page_breaks:
        indices_before = range(page_break - 1, max(page_break - 2 - _CONTEXT_LINE_COUNT, -1), -1)
        indices_after = range(page_break, min(page_break + 2 + _CONTEXT_LINE_COUNT, len(lines)))
        last_index = next(filter(is_body_line, indices_before), None)
        next_index = next(filter(is_body_line, indices_after), None)
        if last_index is None or next_index is None:
            continue
        if _continues_on_next_page(lines[last_index].text, lines[next_index].text):
            continuation_indices.update(range(last_index + 1, next_index + 1))
    return continuation_indices


def _continues_on_next_page(last_line: str, next_line: str) -> bool:
    if not is_prose(last_line) or _BULLET_PATTERN.match(next_line):
        return False
    if sentence_continues(last_line, next_line):
        return True
    is_wrapped = len(last_line) >= max(0.8 * len(next_line), 50) and not ends_sentence(last_line)
    return is_wrapped and not _SENTENCE_INITIAL_WORD_PATTERN.match(next_line)
