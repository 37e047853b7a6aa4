"""The words around an indicator that state whether it is malicious, benign or a reference."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from threatweave.models.data.records import Record, Span
from threatweave.models.text.indicators import PatternMatch
from threatweave.models.text.structure import Outline
from threatweave.serve.graph.types import IndicatorRole

_BENIGN_CUES = (
    r"legit(?:imate)?|benign|harmless|clean (?:file|copy|version)s?|non-?malicious|not malicious"
    r"|false positives?|(?:allow|white)[- ]?list(?:ed|s)?|sinkholed?|kill[- ]?switch|do not block"
    r"|(?:tests?|checks?|verif(?:y|ies))(?: \w+){0,3} connectivity|connectivity (?:check|test)s?"
    r"|(?:targeted|victim) (?:domain|site|website|bank|url|process|file|director)\w*"
)
_MALICIOUS_CUES = (
    r"c2s?|c&cs?|cnc|command[- ](?:and|&)[- ]control|malicious|malware|payloads?|phishing|beacon\w*"
    r"|exfiltrat\w+|backdoors?|implants?|loaders?|droppers?|trojan\w*|ransom\w*|web ?shells?|lures?"
    r"|attackers?|actors?|adversar\w+|compromised|fake|rogue|typosquat\w*|look-?alike|iocs?"
    r"|indicators?|block(?:ed|list)?|exploit kits?|landing pages?|redirectors?|botnets?"
)
_REFERENCE_CUES = (
    r"(?:please|or|to|should|can) contact|^\W*contact(?! (?:with|to)\b)|inquir\w+"
    r"|questions|feedback"
    r"|report(?:ing)?(?: [\w-]+){0,4} (?:incidents?|activity|vulnerabilities)|see|visit|refer to"
    r"|(?:more|further|additional) (?:information|details)|learn more|read more|source|courtesy"
    r"|(?:published|described|documented|reported|available|found) (?:at|in|on|by|here)|advisory"
)
_CUE_PATTERN = re.compile(
    rf"(?i)(?<![\w-])(?:(?P<benign>{_BENIGN_CUES})|(?P<malicious>{_MALICIOUS_CUES})"
    rf"|(?P<reference>{_REFERENCE_CUES}))(?!\w)"
)
# These describe the indicator that directly follows them.
_IMITATED_PATTERN = re.compile(
    r"(?i)\b(?:(?:impersonat|mimic|imitat|spoof|typosquat|resembl)(?:e?s|k?ing|ting|e)?"
    r"|(?:masquerad|pos|disguis)\w+ as|instead of|looks? like)"
    r"(?: the| an?)?(?: real| official| genuine| legitimate)?(?: domain| site| website)?\W{1,3}$"
)
_IMITATION_PATTERN = re.compile(
    r"(?i)\b(?:impersonat|mimic|imitat|spoof|resembl|masquerad|disguis|look|appear|seem|compromis"
    r"|pos(?:es|ing)|hack|hijack)"
)
_BENIGN_SUFFIX_PATTERN = re.compile(
    r"(?i)[\"”'`]?(?:,? (?:which )?(?:is|are|was) (?:an? |the )?|, an? | ?\((?:an? )?| [-–|] )"
    r"(?:legitimate|benign|clean|not malicious)\b(?![- ]looking| but|.{0,30}compromised)"
)
_CLAUSE_BOUNDARY_PATTERN = re.compile(
    r"(?i);|\b(?:but|then|while|whereas|before|after|which|that|to (?:\w+ ){1,3}|from)\b"
    r"|\band \w+(?:s|ed)\b"
)
_REFERENCE_HEADING_PATTERN = re.compile(
    r"(?i)\W*(?:[\w.]+ ){0,2}?(?:references?|sources|resources|bibliography|works cited|citations"
    r"|(?:foot|end)?notes|further reading|contacts?|reporting|about|acknowledge?ments?|disclaimer)"
    r"(?: us| information| details)?\W*"
)
_INDICATOR_HEADING_PATTERN = re.compile(
    r"(?i)\b(?:domains?|ips?|ipv4|address(?:es)?|urls?|hash(?:es)?|md5|sha-?\d+|samples?|servers?"
    r"|infrastructure|mutex(?:es)?|observables|artifacts|(?:dropped|created) files|file ?names?)\b"
)
_TARGET_LIST_PATTERN = re.compile(
    r"(?i)\b(?:target list|list of target\w*|target(?:ed)? (?:bank|domain|site|url|website)s)\b"
)
_PROSE_PATTERN = re.compile(r"(?:\b[a-z]+,? ){3}")
_WINDOW_CHARACTERS = 160  # on each side; keeps the cost linear in a list that is one sentence
_MAX_BENIGN_CUE_DISTANCE = 70  # characters of other words between the cue and the indicator
_MAX_INTRODUCTION_CHARACTERS = 300


@dataclass(frozen=True)
class MentionContext:
    """What the text around one mention says of it."""

    prefix: str  # the words before it in its sentence, without other indicators
    suffix: str
    is_list_entry: bool  # as opposed to being a part of prose
    sentence_role: IndicatorRole | None
    section_role: IndicatorRole | None  # stated by its list's introduction or by its heading
    introduction: str  # the text of both


class ContextIndex:
    """An index from the indicators of one record to their contexts."""

    def __init__(self, record: Record, matches: Sequence[PatternMatch]) -> None:
        """Index `record`, whose indicators are `matches`."""
        self._outline = Outline(record.text, record.blocks)
        # Blanking keeps a word inside an indicator, such as c2.example, from acting as a cue.
        characters = list(record.text)
        for match in matches:
            characters[match.start : match.end] = "\0" * (match.end - match.start)
        self._text = "".join(characters)
        self._introductions = [
            Span(*line.span())
            for line in re.finditer(r"(?m)^[^\0\n]*[^\W\d][^\0\n]*$", self._text)
            if line.end() - line.start() < _MAX_INTRODUCTION_CHARACTERS or ":" in line[0][-3:]
        ]
        self._introduction_starts = [span.start for span in self._introductions]
        self._classify_introduction = cache(self._classify_span)

    def get_context(self, match: PatternMatch) -> MentionContext:
        """Return the context of `match`."""
        sentence = self._outline.sentences[self._outline.get_sentence_index(match.start)]
        start = max(sentence.start, match.start - _WINDOW_CHARACTERS)
        end = min(sentence.end, match.end + _WINDOW_CHARACTERS)
        prefix = self._text[start : match.start].replace("\0", "")
        suffix = self._text[match.end : end].replace("\0", "")
        current_line = prefix.rpartition("\n")[2] + suffix.partition("\n")[0]
        is_list_entry = " | " in current_line or not _PROSE_PATTERN.search(current_line)
        prefix, suffix = prefix.replace("\n", " "), suffix.replace("\n", " ")
        spans = self._list_introductions(match.start, is_list_entry)
        section_role = next(filter(None, map(self._classify_introduction, spans)), None)
        introduction = "\n".join(map(self._get_introduction_text, spans))
        sentence_role = _classify_sentence(prefix, suffix)
        return MentionContext(
            prefix, suffix, is_list_entry, sentence_role, section_role, introduction
        )

    def _list_introductions(self, offset: int, is_list_entry: bool) -> list[Span]:
        """Return the spans that may introduce the mention at `offset`, nearest first."""
        heading = self._outline.get_heading(offset)
        spans: list[Span | None] = []
        if is_list_entry:
            index = bisect_right(self._introduction_starts, offset) - 1
            spans.append(self._introductions[index] if index >= 0 else None)
            spans.append(self._outline.get_lead_in(offset))
        if heading and heading.kind == "heading":
            span = Span(heading.start, heading.end)
            # The title of a cited work says nothing of the link after it.
            spans = [span] if self._classify_introduction(span) == "reference" else [*spans, span]
        return [span for span in spans if span]

    def _get_introduction_text(self, span: Span) -> str:
        return self._text[max(span.start, span.end - _MAX_INTRODUCTION_CHARACTERS) : span.end]

    def _classify_span(self, span: Span) -> IndicatorRole | None:
        """Return the role that a heading, header row or lead-in gives to what follows it."""
        text = self._get_introduction_text(span)
        if _REFERENCE_HEADING_PATTERN.fullmatch(text) or text.endswith((" see:", " visit:")):
            return "reference"
        if _TARGET_LIST_PATTERN.search(text):
            return "benign"
        roles = {match.lastgroup for match in _CUE_PATTERN.finditer(text)}
        if "malicious" in roles:
            return "malicious"
        if "benign" in roles and " | " not in text and not _IMITATION_PATTERN.search(text):
            return "benign"
        return "malicious" if _INDICATOR_HEADING_PATTERN.search(text) else None


def _classify_sentence(prefix: str, suffix: str) -> IndicatorRole | None:
    """Return the role that the nearest cue before a mention gives it, or else any cue after it."""
    if _IMITATED_PATTERN.search(prefix[-60:]) or _BENIGN_SUFFIX_PATTERN.match(suffix):
        return "benign"
    for cue in reversed(list(_CUE_PATTERN.finditer(prefix))):
        if cue.lastgroup != "benign":
            return "malicious" if cue.lastgroup == "malicious" else "reference"
        gap = prefix[cue.end() :]
        is_near = len(gap) < _MAX_BENIGN_CUE_DISTANCE and not _CLAUSE_BOUNDARY_PATTERN.search(gap)
        if is_near and not _IMITATION_PATTERN.search(prefix):
            return "benign"
    roles = {cue.lastgroup for cue in _CUE_PATTERN.finditer(suffix)}
    if "reference" in roles:
        return "reference"
    return "malicious" if "malicious" in roles else None
