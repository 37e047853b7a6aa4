"""Read Markdown by rendering it to HTML."""

import re

import yaml
from markdown_it import MarkdownIt

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import decode_utf8
from threatweave.serve.documents.assembly import build_document
from threatweave.serve.documents.document import Document
from threatweave.serve.documents.html import parse_html
from threatweave.serve.documents.layout.blocks import join_blocks
from threatweave.serve.documents.limits import check_character_count
from threatweave.serve.documents.metadata import Metadata, get_site_name
from threatweave.serve.documents.tlp import TLP_MARKING

_MAX_NESTING_DEPTH = 30  # the parser silently drops deeper content
_FRONT_MATTER = re.compile(r"(?s)\s*---[ \t]*\n(.{1,20000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)")
_IMAGE_DATA_URI = re.compile(r"data:image/[\w+.-]{1,20};base64,[A-Za-z0-9+/=]+")
# Anything else in angle brackets is literal text, such as <username> or a quoted <script>.
_FORMATTING_TAG = re.compile(
    r"(?i)\s*<(?:!--|/?(?:a|b|i|u|s|p|br|hr|em|strong|code|kbd|su[bp]|span|img|div|pre|center|font"
    r"|del|ins|strike"
    r"|details|summary|blockquote|table|thead|tbody|t[dhr]|[ou]l|li|h[1-6])[\s/>])"
)


def read(name: str, data: bytes) -> Document:
    """Read a UTF-8 Markdown file."""
    source = _IMAGE_DATA_URI.sub("", decode_utf8(name, data))
    check_character_count(name, len(source))
    front_matter, source = _split_front_matter(re.sub(r"\r\n?", "\n", source))
    parser = MarkdownIt("js-default", {"html": True, "maxNesting": _MAX_NESTING_DEPTH})
    block_tokens = parser.parse(source)
    for block_token in block_tokens:
        if block_token.level >= _MAX_NESTING_DEPTH - 1:
            raise UserError(f"{name} has lists or block quotes that are nested too deeply.")
        for token in block_token.children or [block_token]:
            if token.type.startswith("html_") and not _FORMATTING_TAG.match(token.content):
                token.type = "code_block" if token is block_token else "text"
    page = parse_html(name, parser.renderer.render(block_tokens, parser.options, {}))
    return build_document(
        name,
        *join_blocks(page.blocks),
        omitted_texts=[
            *page.omitted_texts,
            *(f"{key}: {value}" for key, value in front_matter.items()),
        ],
        metadata=Metadata.parse(
            front_matter.get("title"),
            front_matter.get("published") or front_matter.get("date"),
            front_matter.get("publisher")
            or get_site_name(front_matter.get("source") or front_matter.get("url")),
        ),
    )


def _split_front_matter(source: str) -> tuple[dict[str, str], str]:
    """Return the scalar fields of the YAML front matter, and the Markdown after it."""
    match = _FRONT_MATTER.match(source)
    try:
        fields = match and yaml.load(match[1], yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        fields = None
    if not match or not isinstance(fields, dict):
        return {}, source  # the dashes are thematic breaks
    scalars = {key.lower(): value for key, value in fields.items() if isinstance(value, str)}
    # A list, such as `tags`, may hold the marking.
    markings = " ".join(marking[0] for marking in TLP_MARKING.finditer(match[1]))
    return scalars | {"markings": markings}, source[match.end() :]
