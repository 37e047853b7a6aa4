"""Undo what disguises an indicator: defanging, invisible characters and line wrapping."""

import re
import unicodedata

from threatweave.models.text.rewriting import Edit, RewrittenText
from threatweave.models.text.words import ANSI_ESCAPE, INVISIBLE_CHARACTERS

LINE_BREAK = r"[ \t]{0,40}+(?:\r\n?|\n)[ \t]{0,40}+"

_INVISIBLE_PATTERN = re.compile(rf"{ANSI_ESCAPE}|[{INVISIBLE_CHARACTERS}]+")
# Typographic hyphens, ligatures and the full-width forms of ASCII letters and digits.
_VARIANT_PATTERN = re.compile(
    r"[\u2010\u2011\u2212\ufb00-\ufb06\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]"
    r"|\uff0e(?=[a-z0-9])"
)

_DOT = r"(?:[\[({] ?(?:\.|dot) ?[\])}]|\[\[\.\]\])"
_AT_SIGN = r"[\[({] ?(?:@|at) ?[\])}]"
_SPACE = rf"(?:{LINE_BREAK}|[ \xa0])"
# "Dots are written [.] to prevent clicks" does not name the host written.to.
_NOT_PROSE = r"(?!(?:to|in|is|as|at|by|be|do|so|no|here|now)\b(?![\[.-]))"
_SEPARATOR_PATTERN = re.compile(
    rf"""(?=\s{{0,82}}+[\[({{]|\.\]|\b[hfm])(?:
      (?P<dot>
          (?<=\w){_SPACE}?{_DOT}{_SPACE}{_NOT_PROSE}(?=(?-i:[a-z0-9]))
        | (?<=\w){LINE_BREAK}{_DOT}(?=\w) | (?<=\d)[ ]{_DOT}(?=\d)
        | {_DOT}
        | (?<=\w)(?:\[\.|\.\])(?=\w) )
    | (?P<at_sign>(?<=\w){_SPACE}?{_AT_SIGN}{_SPACE}?(?=\w))
    | (?P<scheme_end>(?:\[://\]|\[:/\]/|\[:\]//){LINE_BREAK}(?=\w) | \[://\] | \[:/\]/)
    | (?P<colon>\[:\])
    | (?P<hyphen>(?<=\w)\[-\](?=\w))
    | (?P<slash>\[/\])
    | (?P<https>\b(?:h(?:[tx*]{{2}}|\[[tx]{{2}}\])p\[s\]|meows)(?=[:\[]))
    | (?P<http>\b(?:h(?:[tx*]{{2}}(?<!tt)|\[[tx]{{2}}\])p|meow)(?=s?(?:[:]|\[:)))
    | (?P<ftp>\bfxp(?=s?(?:[:]|\[:))) )""",
    re.IGNORECASE | re.VERBOSE,
)
# Applied after the other separators are restored.
_ESCAPE_PATTERN = re.compile(
    rf"""(?P<dot>\\\.(?<=\w\\\.)(?=\w)) | (?P<scheme_end>://{LINE_BREAK}(?=[\w-]+\\?\.\w))
    | (?P<hyphen>-(?<=\w-){LINE_BREAK}(?=[\w-]{{1,63}}+\\?\.\w))""",
    re.VERBOSE,
)
_REPLACEMENTS = {
    "dot": ".",
    "at_sign": "@",
    "scheme_end": "://",
    "colon": ":",
    "slash": "/",
    "hyphen": "-",
    "https": "https",
    "http": "http",
    "ftp": "ftp",
}
# Of a "[.label]" pair, the closing bracket.
_ENCLOSED_LABEL_PATTERN = re.compile(r"\[\.(?<=\w\[\.)(\w{1,63})\]")


def refang_text(text: str, *, keep_backslashes: bool = False) -> RewrittenText:
    """Return `text` with plain separators: `hxxp://a[.]example` becomes `http://a.example`.

    With `keep_backslashes`, `\\.` is a part of a Windows path instead of an escaped dot.
    """
    rewritten = RewrittenText(text)
    rewritten.apply_edits(Edit(*match.span(), "") for match in _INVISIBLE_PATTERN.finditer(text))
    rewritten.apply_edits(
        Edit(*match.span(), _normalize_variant(match[0]))
        for match in _VARIANT_PATTERN.finditer(rewritten.text)
    )
    rewritten.apply_edits(
        Edit(match.end() - 2, match.end(), match[1][-1])
        for match in _ENCLOSED_LABEL_PATTERN.finditer(rewritten.text)
    )
    rewritten.replace_matches(_SEPARATOR_PATTERN, _REPLACEMENTS)
    if keep_backslashes:
        return rewritten
    return rewritten.replace_matches(_ESCAPE_PATTERN, _REPLACEMENTS)


def is_defanged(mention: str) -> bool:
    """Return whether `mention` has a defanged scheme or separator."""
    visible_text = _INVISIBLE_PATTERN.sub("", mention)
    return "\\." in visible_text or bool(_SEPARATOR_PATTERN.search(visible_text))


def _normalize_variant(character: str) -> str:
    return "-" if character in "\u2010\u2011\u2212" else unicodedata.normalize("NFKC", character)
