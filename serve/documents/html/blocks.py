"""Convert an HTML tree to text blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from lxml import etree

from threatweave.models.data.records import BlockKind
from threatweave.models.text.indicators import find_pattern_matches
from threatweave.serve.documents.layout.blocks import (
    TextBlock,
    clean_text,
    format_superscript,
    format_table_row,
)

_BLOCK_TAG = re.compile(
    r"address|article|aside|blockquote|caption|center|d[dlt]|details|div|fieldset|figcaption"
    r"|figure|footer|form|h[1-6r]|header|legend|li|main|[ou]l|p|pre|section|summary|table|t[dhr]"
    r"|text"
)
_BLOCK_STYLE = re.compile(r"(?i)display\s*:\s*(?:block|flex|grid|list-item|table-row)")
# Where these elements are nested, the first that is open determines the kind.
_KINDS_BY_TAG: dict[str, BlockKind] = {
    "h1": "title",
    **dict.fromkeys(("h2", "h3", "h4", "h5", "h6"), "heading"),
    "pre": "code",
    "li": "list_item",
}
_MIN_INDICATOR_CHARACTERS = 7


def collect_with_ancestors(elements: Iterable[etree._Element | None]) -> set[etree._Element]:
    """Return `elements` and all of their ancestors."""
    collected: set[etree._Element] = set()
    for element in elements:
        while element is not None and element not in collected:
            collected.add(element)
            element = element.getparent()
    return collected


def iter_blocks(root: etree._Element) -> Iterator[TextBlock]:
    """Yield each paragraph, heading, list item and table row; some may be empty."""
    # A row that contains headings or tables is page layout, not data.
    layout_elements = collect_with_ancestors(
        element.getparent() for element in root.iterdescendants("table", "h1", "h2", "h3")
    )
    cells: list[list[str]] = [[]]  # outside a table row, the only cell is the current block
    current_row = None
    open_tags: Counter[str] = Counter()
    for event, element in etree.iterwalk(root, events=("start", "end")):
        tag, is_start = str(element.tag), event == "start"
        is_row_end = element is current_row
        if is_row_end:
            current_row = None
        if current_row is None and _BLOCK_TAG.fullmatch(tag):
            kind = "table_row" if is_row_end else _get_kind(open_tags)
            yield TextBlock(format_table_row(map("".join, cells)), kind)
            cells = [[]]
            if is_start and tag == "tr" and element not in layout_elements:
                current_row = element
        elif is_start and tag in ("td", "th"):
            cells.append([])
        elif _is_displayed_as_block(element) or (is_start and tag == "br"):
            cells[-1].append("\n")
        elif is_start and _is_glued_to_previous(element):
            cells[-1].append(" ")
        open_tags[tag] += 1 if is_start else -1

        if not is_start and element is root:
            break  # the tail of `root` is outside it
        text = element.text if is_start else element.tail
        if text and is_start and tag == "sup" and cells[-1]:
            text = format_superscript(cells[-1][-1], text)
        if text:
            cells[-1].append(text if open_tags["pre"] else text.replace("\n", " "))
    yield TextBlock(clean_text("".join(cells[-1])), "paragraph")


def _is_displayed_as_block(element: etree._Element) -> bool:
    style = element.get("style", "")
    return bool(_BLOCK_TAG.fullmatch(str(element.tag)) or _BLOCK_STYLE.search(style))


def _get_kind(open_tags: Counter[str]) -> BlockKind:
    return next((kind for tag, kind in _KINDS_BY_TAG.items() if open_tags[tag]), "paragraph")


def _is_glued_to_previous(element: etree._Element) -> bool:
    """Return whether only a style sheet separates the inline `element` from the text before it."""
    previous, parent = element.getprevious(), element.getparent()
    if element.tag == "code":
        assert parent is not None
        preceding_text = parent.text if previous is None else previous.tail
        return (preceding_text or "")[-1:].isalpha() and (element.text or "")[:1].isalnum()
    if previous is None or previous.tail:
        return False
    return _is_indicator(previous.text or "") and _is_indicator(element.text or "")


def _is_indicator(text: str) -> bool:
    if len(text) < _MIN_INDICATOR_CHARACTERS or "." not in text:
        return False
    return any(match.end - match.start == len(text) for match in find_pattern_matches(text))
