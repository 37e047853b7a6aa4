"""Parse date expressions and format STIX timestamps."""

import re
from datetime import UTC, datetime

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PROSE_DATE = re.compile(
    r"(?:(?:(?P<leading_day>\d{1,2})(?:st|nd|rd|th)? )?"
    rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?,? (?:of )?"
    r"(?:(?P<day>\d{1,2})(?:st|nd|rd|th)?,? )?)?(?P<year>(?:19|20)\d\d)"
)
_ISO_DATE = re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)")


def parse_start_date(text: str) -> datetime | None:
    """Return the start of the day, month or year in `text`; None if it is ambiguous (01/02/24)."""
    match = _ISO_DATE.fullmatch(text) or _PROSE_DATE.fullmatch(text.lower())
    if match is None:
        return None
    month = match["month"]
    day = match["day"] or match.groupdict().get("leading_day")
    try:
        return datetime(int(match["year"]), _parse_month(month or "1"), int(day or 1), tzinfo=UTC)
    except ValueError:
        return None


def _parse_month(month: str) -> int:
    return int(month) if month.isdigit() else _MONTHS.index(month) + 1


def format_timestamp(value: datetime) -> str:
    """Return a UTC datetime as a STIX timestamp with millisecond precision."""
    return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
