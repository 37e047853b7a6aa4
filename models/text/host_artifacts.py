"""Regular-expression matching of file names, paths, registry keys and mutexes.

The labelled corpora exclude these, so they are graph nodes but never a record's entities.
"""

import re
from collections.abc import Iterator

from threatweave.models.text.indicators import PatternMatch
from threatweave.models.text.refanging import is_defanged, refang_text

HOST_ARTIFACT_KINDS = ("file_name", "file_path", "registry_key", "mutex")

_HIVES_BY_ABBREVIATION = {
    "HKLM": "HKEY_LOCAL_MACHINE",
    "HKCU": "HKEY_CURRENT_USER",
    "HKCR": "HKEY_CLASSES_ROOT",
    "HKCC": "HKEY_CURRENT_CONFIG",
    "HKU": "HKEY_USERS",
}
_HIVE = "|".join((*_HIVES_BY_ABBREVIATION, *_HIVES_BY_ABBREVIATION.values()))
_EXTENSION = (
    r"(?:exe|dll|sys|scr|cpl|ocx|msi|lnk|hta|chm|bat|cmd|ps1|psm1|vb[se]?|jse?|wsf|jar|py|sh|elf|so"
    r"|dylib|apk|dmg|pkg|plist|iso|img|vhdx?|zip|rar|7z|cab|gz|tar|doc[xm]?|xls[xmb]?|xll|pptx?|rtf"
    r"|pdf|txt|dat|bin|tmp|log|ini|cfg|conf|json|xml|php|aspx?|ashx|jsp|html?|png|jpe?g|gif)"
)
_WORD = r"(?:[^\s\\/:*?\"'`<>|,;()\[\]“”‘’—]|<[\w -]{1,30}>|\[[\w -]{1,30}\]){1,255}+"
# A space is taken to be inside a name only if a capitalized word and a separator follow.
_DIRECTORY = rf"{_WORD}(?:\ (?!{_HIVE})(?-i:[A-Z]){_WORD}){{0,3}}(?:\ \(x86\))?\\{{1,2}}"
_LEAF = rf"(?:Program\ Files(?:\ \(x86\))?|Windows\ (?:NT|Defender)|Start\ Menu|{_WORD})"
_WINDOWS_ROOT = rf"(?:[a-z]:|%[\w()]{{2,30}}%|\$env:\w{{2,30}}|\\\\{_WORD})"
_SUBPATH = rf"\\{{1,2}}(?:{_DIRECTORY}){{0,30}}+{_LEAF}?"
_UNIX_ROOT = (
    r"(?:~|\$HOME|/(?-i:bin|boot|dev|etc|home|lib|lib64|opt|private|proc|root|run|sbin|srv|tmp"
    r"|usr|var|Applications|Library|System|Users))"
)
_MUTEX_NAME = r"[\w{}$@!#.\\-]{3,200}+"
_ARTIFACT_PATTERN = re.compile(
    rf"""(?<![^\W_])(?=[^\s.\\/]{{0,100}}+[.\\/]\S|mutex|(?<=["“]))(?:
      (?P<registry_key>(?:{_HIVE}):?{_SUBPATH})
    | (?<!\\)(?P<namespaced>(?-i:Global|Local)\\{_MUTEX_NAME})
    | mutex(?:[ ]name)?(?::|[ ](?:named|called|is))?[ ](?P<quote>["“'‘`])?
      (?P<mutex>{_MUTEX_NAME})
    | (?P<windows_path>{_WINDOWS_ROOT}{_SUBPATH})
    | (?<![/.:])(?P<unix_path>{_UNIX_ROOT}(?:/[\w.+@$~-]{{1,255}}+){{1,30}}+)
    | (?<=["“])(?P<quoted_name>(?-i:[A-Z0-9])[\w-]{{0,40}}+(?:[ ][\w&()-]{{1,40}}+){{1,8}}
        (?:\.\w{{1,5}})?\.{_EXTENSION})(?=[.,]?["”])
    | (?<![\w./-])(?P<file_name>[^\W_][\w-]{{0,99}}+(?:\.[\w-]{{1,40}}+){{0,3}}\.{_EXTENSION})
      (?![^\W_]|\.\w|[(\\])
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_KINDS_BY_GROUP = {
    "windows_path": "file_path",
    "unix_path": "file_path",
    "namespaced": "mutex",
    "quoted_name": "file_name",
}
_PRODUCT_NAMES = {"node.js", "vue.js", "next.js", "react.js", "angular.js", "console.log"}
_MUTEX_CONTEXT_PATTERN = re.compile(r"(?i)mutex|mutant")
_IDENTIFIER_PATTERN = re.compile(r"[\d_\\{]|[a-z][A-Z]")
_CONTEXT_CHARACTERS = 200


def find_host_artifacts(text: str) -> Iterator[PatternMatch]:
    """Yield the matches of `HOST_ARTIFACT_KINDS` in text order. A match may lie inside a URL."""
    refanged = refang_text(text, keep_backslashes=True)
    for match in _ARTIFACT_PATTERN.finditer(refanged.text):
        group_name = str(match.lastgroup)
        mention = match[group_name].rstrip(".!\\")
        if not mention or "\ufffd" in match[0] or not _is_valid(match, mention):
            continue
        offset = match.start(group_name)
        if refanged.text[offset - 1 : offset] == "\ufffd":
            continue
        start, end = refanged.get_original_span(offset, offset + len(mention))
        kind = _KINDS_BY_GROUP.get(group_name, group_name)
        has_defanging = kind == "file_name" and is_defanged(text[start:end])
        yield PatternMatch(start, end, kind, _canonicalize_artifact(kind, mention), has_defanging)


def _is_valid(match: re.Match[str], mention: str) -> bool:
    match match.lastgroup:
        case "mutex":
            return bool(match["quote"] or _IDENTIFIER_PATTERN.search(mention))
        case "namespaced":  # Local\Temp is also the end of a path, and Global\ names events too
            start = max(match.start() - _CONTEXT_CHARACTERS, 0)
            return bool(_MUTEX_CONTEXT_PATTERN.search(match.string, start, match.end() + 20))
        case "file_name":
            return mention.lower() not in _PRODUCT_NAMES
        case "unix_path" | "quoted_name":
            return True
        case _:  # a drive or a hive alone identifies nothing
            return "\\" in mention.lstrip("\\")


def _canonicalize_artifact(kind: str, mention: str) -> str:
    """Undo the escaping of backslashes, and spell out a registry key's hive."""
    value = re.sub(r"(?<!^)\\\\", r"\\", mention)
    if kind != "registry_key":
        return value
    hive, _, subkey = value.partition("\\")
    hive = hive.upper().removesuffix(":")
    return f"{_HIVES_BY_ABBREVIATION.get(hive, hive)}\\{subkey}"
