"""The user-facing exception, and helpers that format its messages."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

_MAX_VALIDATION_ERRORS = 5


class UserError(Exception):
    """An error that the user can fix, shown without a traceback, so its message names the cause."""


def make_unknown_name_error(
    kind: str, name: str, known_names: Iterable[str], suggestions: Sequence[str] = ()
) -> UserError:
    """Return an error for an unrecognized `name`, with a suggestion and the valid names.

    Args:
        kind: What `name` identifies, such as "preset".
        name: The unrecognized name.
        known_names: The valid names.
        suggestions: The names to suggest. Defaults to the known name with the closest spelling.
    """
    choices = sorted(known_names)
    suggestions = suggestions or get_close_matches(name, choices, n=1, cutoff=0.5)
    alternatives = " or ".join(f"'{suggestion}'" for suggestion in suggestions)
    hint = f" Did you mean {alternatives}?" if suggestions else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Known: {', '.join(choices)}.")


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format pydantic errors as one line, omitting the input, which may be a private report."""
    messages = []
    for error in errors:
        location = ".".join(map(str, error["loc"]))
        message = error["msg"].removeprefix("Value error, ")
        messages.append(f"{location}: {message}" if location else message)
    return "; ".join(messages[:_MAX_VALIDATION_ERRORS])
