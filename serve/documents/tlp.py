"""Detection of a report's Traffic Light Protocol (TLP) marking."""

import re
from collections.abc import Iterable, Sequence
from typing import cast, get_args

from threatweave.models.data.records import TlpLevel

TLP_LEVELS: tuple[TlpLevel, ...] = get_args(TlpLevel)  # in increasing strictness
TLP_MARKING = re.compile(
    r"(?i)(?<![a-z])(?:TLP|Traffic Light Protocol)(?: (?:level|marking))?[\s:：|/_*)\-‑–—]{0,6}"
    r"(CLEAR|WHITE|GREEN|AMBER(\s{0,2}[-+: ]\s{0,2}STRICT)?|RED)(?![a-z])"
)

# Patterns for the text before a marking.
_DECLARATION_PREFIX = re.compile(
    r"(?i)\bthis (?:document|report|advisory|alert|bulletin|product) is"
    r"(?: (?:marked|classified|labell?ed))?(?: as)? $"
)
_USAGE_PREFIX = re.compile(r"(?i)\bsources may use $")
_ENUMERATION_PREFIX = re.compile(r"(?i)\b(?:the|TLP) (?:\w+ )?(?:levels|labels) are:? $")
_BANNER_PREFIX = re.compile(r"(?:\A|\n)[ \t\f*#\[]*\Z")

# Patterns for the text after a marking.
_BANNER_SUFFIX = re.compile(r"[ \t\r*#\]]*(?:\n|\Z)")
_ENUMERATION_SEPARATOR = re.compile(r",?\s+(?:(?:and|or)\s+)?")
_DEFINITION_SUFFIX = re.compile(r"(?i) (?:means|denotes|signifies)\b")
_LEGEND_ENTRY_SUFFIX = re.compile(
    r"(?i)\W{1,8}(?:not for disclosure|limited disclosure|disclosure is not limited|for the eyes"
    r"|recipients (?:may|can)|(?:information )?may be (?:shared|distributed))"
)

_PREFIX_CHARACTERS = 80
_MAX_LEGEND_ENTRY_CHARACTERS = 800
_MIN_LEGEND_LEVELS = 3


def find_tlp(*parts: str) -> TlpLevel | None:
    """Return the strictest marking in `parts`, or None if there is none.

    Legends and definitions are ignored only if a banner or a declaration states the report's
    level. Any other marking, such as one in a citation, can raise the level but never lower it.
    """
    text = "\n\n".join(parts)
    matches = list(TLP_MARKING.finditer(text))
    ignored = {*_find_legend_entries(matches), *_find_enumerated_markings(matches)}
    ignored.update(filter(_is_definition, matches))
    effective = [match for match in matches if match not in ignored]
    if not any(map(_states_report_level, effective)):
        effective = matches
    return get_strictest_level(map(_parse_level, effective))


def resolve_tlp(text: str, declared_level: TlpLevel | None) -> TlpLevel | None:
    """Return the marking of `text`, treating `declared_level` as its banner."""
    return find_tlp(text, f"TLP:{declared_level}") if declared_level else find_tlp(text)


def get_strictest_level(levels: Iterable[TlpLevel | None]) -> TlpLevel | None:
    """Return the strictest of `levels`, or None if none is set."""
    return max((level for level in levels if level), key=TLP_LEVELS.index, default=None)


def _parse_level(match: re.Match[str]) -> TlpLevel:
    if match[2]:
        return "AMBER+STRICT"
    # Case-insensitive matching accepts U+0130 for "I".
    return cast(TlpLevel, match[1].upper().replace("İ", "I"))


def _get_prefix(match: re.Match[str]) -> str:
    return match.string[max(match.start() - _PREFIX_CHARACTERS, 0) : match.start()]


def _has_prefix(match: re.Match[str], pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(" ".join(_get_prefix(match).split()) + " "))


def _has_suffix(match: re.Match[str], pattern: re.Pattern[str]) -> bool:
    return bool(pattern.match(match.string, match.end()))


def _states_report_level(match: re.Match[str]) -> bool:
    """Return whether `match` is alone on its line or follows "This report is marked"."""
    is_banner = _BANNER_PREFIX.search(_get_prefix(match)) and _has_suffix(match, _BANNER_SUFFIX)
    return bool(is_banner) or _has_prefix(match, _DECLARATION_PREFIX)


def _is_definition(match: re.Match[str]) -> bool:
    return _has_prefix(match, _USAGE_PREFIX) or _has_suffix(match, _DEFINITION_SUFFIX)


def _find_enumerated_markings(matches: Sequence[re.Match[str]]) -> list[re.Match[str]]:
    """Return the markings in sentences such as "The levels are TLP:RED, TLP:AMBER and ..."."""
    groups: list[list[re.Match[str]]] = []
    for match in matches:
        if _has_prefix(match, _ENUMERATION_PREFIX):
            groups.append([match])
        elif groups:
            previous_end = groups[-1][-1].end()
            if _ENUMERATION_SEPARATOR.fullmatch(match.string, previous_end, match.start()):
                groups[-1].append(match)
    return [match for group in groups if len(group) >= _MIN_LEGEND_LEVELS for match in group]


def _find_legend_entries(matches: Sequence[re.Match[str]]) -> list[re.Match[str]]:
    """Return the markings in runs of distinct levels, each followed by its sharing rule."""
    groups: list[list[re.Match[str]]] = []
    for match in matches:
        if not _has_suffix(match, _LEGEND_ENTRY_SUFFIX) or _has_prefix(match, _DECLARATION_PREFIX):
            continue
        group = groups[-1] if groups else []
        is_adjacent = group and match.start() - group[-1].end() <= _MAX_LEGEND_ENTRY_CHARACTERS
        # A legend lists each level once, so a repeated level is not part of it.
        if is_adjacent and _parse_level(match) not in map(_parse_level, group):
            group.append(match)
        else:
            groups.append([match])
    return [match for group in groups if len(group) >= _MIN_LEGEND_LEVELS for match in group]
