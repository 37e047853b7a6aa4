"""A report's title, publication date and publisher, where it states them."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Self

from threatweave.models.text.hostnames import get_registered_domain
from threatweave.serve.documents.tlp import TLP_MARKING

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
# A date such as 01/02/2024 is ambiguous, and is not read.
_DATE = rf"\d{{4}}[-/]\d\d?[-/]\d\d?|{_MONTH} {_DAY},? \d{{4}}|{_DAY} {_MONTH},? \d{{4}}"
_DATE_PATTERN = re.compile(rf"(?i)(?<!\w)(?:{_DATE})(?!\d)")
_DATELINE_PATTERNS = (
    re.compile(
        r"(?im)(?:^|\| )[ \t]*(?:(?:first |originally )?(?:published|posted|issued|released)"
        rf"(?: on)?|(?:(?:original )?(?:release|publication|issue|report) )?date)[:| \t]+({_DATE})"
    ),
    re.compile(rf"(?im)^[ \t]*({_DATE})[ \t]*\r?$"),
)
_PUBLISHER_PATTERNS = (
    re.compile(r"(?im)^[ \t]*(?:publisher:|(?:published|issued) by:?)[ \t]+(\w[^\r\n|]{1,79})\r?$"),
    re.compile(
        r"(?m)^[ \t]*(?:Copyright )?© ?(?:\d{4}[-–])?\d{4},? ([A-Z][\w&-]*(?: [A-Z&][\w&-]*){0,5})"
    ),
)
_HOST_PATTERN = re.compile(r"(?:https?://|@)([\w.-]+)")
_HEAD_CHARACTERS = 1_000  # a date further down is more likely a part of a timeline
_MAX_TITLE_WORDS = 20
_MAX_VALUE_CHARACTERS = 300


@dataclass(frozen=True)
class Metadata:
    """The fields of a `Document` that describe it. None is unknown."""

    title: str | None = None
    published: str | None = None
    publisher: str | None = None

    @classmethod
    def parse(cls, title: str | None, published: str | None, publisher: str | None) -> Self:
        """Normalize the values that a file declares, omitting those that are empty or invalid."""
        return cls(_clean_value(title), parse_date(published or ""), _clean_value(publisher))

    def fill_from(self, other: Metadata) -> Metadata:
        """Return a copy whose unknown fields have the values of `other`."""
        return Metadata(
            self.title or other.title,
            self.published or other.published,
            self.publisher or other.publisher,
        )


def _clean_value(value: str | None) -> str | None:
    printable = "".join(filter(str.isprintable, " ".join((value or "").split())))
    return printable[:_MAX_VALUE_CHARACTERS] or None


def parse_date(value: str) -> str | None:
    """Return the first date in `value` as YYYY-MM-DD, or None if it has no valid one."""
    if not (match := _DATE_PATTERN.search(value)):
        return None
    numbers = [int(digits) for digits in re.findall(r"\d+", match[0])]
    month_name = re.search(_MONTH, match[0].lower())
    if month_name:
        numbers = [numbers[1], _MONTHS.index(month_name[0][:3]) + 1, numbers[0]]
    try:
        return date(*numbers).isoformat()
    except ValueError:
        return None


def get_site_name(address: str | None) -> str | None:
    """Return the registered domain of a URL or an email address."""
    host = _HOST_PATTERN.search(address or "")
    return get_registered_domain(host[1].lower()) if host else None


def find_stated_metadata(text: str, title: str | None, omitted_text: str = "") -> Metadata:
    """Return what the start and end of `text`, or its headers and footers, state."""
    head = f"{_get_head(text)}\n{_get_head(omitted_text)}"
    edges = f"{head}\n{text[-_HEAD_CHARACTERS:]}\n{omitted_text[-_HEAD_CHARACTERS:]}"
    dates = (match[1] for pattern in _DATELINE_PATTERNS if (match := pattern.search(head)))
    publishers = (match[1] for pattern in _PUBLISHER_PATTERNS if (match := pattern.search(edges)))
    return Metadata.parse(title, next(dates, None), next(publishers, None))


def _get_head(text: str) -> str:
    return "\n".join(text[:_HEAD_CHARACTERS].splitlines())


def find_title_line(text: str) -> str | None:
    """Return the first line of plain `text` after any marking, if it has the form of a title."""
    paragraphs = re.split(r"\n\s*\n", TLP_MARKING.sub("", _get_head(text)).strip())
    line = paragraphs[0].strip()
    is_short = len(line.split()) <= _MAX_TITLE_WORDS and not re.search(r"\n|\S{30}", line)
    is_phrase = line[:1].isupper() and line[-1] not in ".,:;!" and not _DATE_PATTERN.fullmatch(line)
    return line if len(paragraphs) > 1 and is_short and is_phrase else None
