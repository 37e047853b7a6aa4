"""Identifiers that resemble a threat's name, but whose syntax shows that they are not one."""

import re

# Examples: AA25-163A, ICSA-21-012-01 and MITRE ATLAS's AML.T0024. UAC-0056 and DEV-0537 are actors.
_DOCUMENT_ID = r"[A-Z]{2,5}-?\d{2}-\d{3}[A-Z]?(?:-\d+)?|AML\.TA?[\d.]+"
# Two words must follow the verb or precede the suffix: OpenCarrot and FriedEx are malware.
_CAMEL_CASE_WORDS = r"(?:[A-Z][a-z]+\d*){2,}"
_API_PREFIX = (
    "Adjust|Create|Crypt|Enum|Find|Get|Internet|Is|Ldr|Nt|Open|Query|Read|Reg|Rtl|Set|Terminate"
    "|Virtual|Write|Zw"
)
_WINDOWS_API_NAME = rf"(?:{_API_PREFIX}){_CAMEL_CASE_WORDS}|{_CAMEL_CASE_WORDS}(?:Ex[AW]?|[AW])"
_IDENTIFIER = re.compile(f"{_DOCUMENT_ID}|{_WINDOWS_API_NAME}")


def is_identifier(name: str) -> bool:
    """Return whether `name` has the syntax of an advisory's id or of a Windows API function."""
    return _IDENTIFIER.fullmatch(name) is not None
