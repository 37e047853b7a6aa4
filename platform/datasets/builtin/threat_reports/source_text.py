"""Rebuilds the plain text that the offsets of the whole-report labels refer to.

The offsets depend on exactly these steps, so they use regular expressions only and must not
change. The product's Markdown reader is free to change, and is therefore not used here.
"""

import re

from threatweave.models.data.records import BlockKind

_FRONT_MATTER = re.compile(r'\A---\ntitle: "?(.*?)"?\n(?:.*\n)*?date: (.*)\n(?:.*\n)*?---\n')
_LINK_TARGET = r"\((?:[^()\s]|\([^()\s]*\))*(?: \"[^\"]*\")?\)"
_IMAGE = re.compile(rf"!\[[^\[\]]*\]{_LINK_TARGET}")
_LINK = re.compile(rf"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]{_LINK_TARGET}")
_EMPHASIS = re.compile(r"\*\*+|</?font[^>]*>|`")
_ESCAPE = re.compile(r"\\([_*\[\]])")
_UNDERLINE = re.compile(r"[-=]{3,}")
_HEADING_MARKER = re.compile(r"#{1,6} ")
_LIST_MARKER = re.compile(r"(?:[-*+•] |\d{1,2}\. )+")


def split_blocks(markdown: str) -> list[tuple[BlockKind, str]]:
    """Return the kind and the text of each block. Every non-empty line is one block."""
    blocks: list[tuple[BlockKind, str]] = []
    in_code = False
    for line in _FRONT_MATTER.sub("\\1\n\\2\n", markdown).split("\n"):
        if line.strip() == "```":
            in_code = not in_code
        elif in_code:
            blocks.append(("code", " ".join(line.split())))
        elif _UNDERLINE.fullmatch(line.strip()):
            blocks[-1] = ("heading", blocks[-1][1])
        else:
            blocks.append(_parse_line(line))
    blocks = [(kind, text) for kind, text in blocks if re.search(r"[^\W_]", text)]
    return [("title", blocks[0][1]), *blocks[1:]]


def _parse_line(line: str) -> tuple[BlockKind, str]:
    text = _LINK.sub(r"\1", _IMAGE.sub("", line))
    is_bold = re.fullmatch(r"\s*\*\*[^*]{1,80}\*\*\s*", text) is not None
    text = " ".join(_ESCAPE.sub(r"\1", _EMPHASIS.sub("", text)).split())
    if text.startswith("|"):
        return "table_row", " | ".join(filter(None, map(str.strip, text.split("|"))))
    if marker := _HEADING_MARKER.match(text):
        return "heading", text[marker.end() :]
    if is_bold:
        return "heading", text
    if marker := _LIST_MARKER.match(text):
        return "list_item", text[marker.end() :]
    return "paragraph", text
