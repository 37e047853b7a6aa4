"""Read the title, publication date and publisher that an HTML page declares."""

import json
from collections.abc import Iterator
from typing import Any

from lxml import etree

from threatweave.serve.documents.metadata import Metadata, get_site_name

# Names of <meta> elements, in order of preference.
_TITLE_NAMES = ("citation_title", "dc.title", "dcterms.title", "og:title")
_DATE_NAMES = (
    *("article:published_time", "citation_publication_date", "datepublished", "dcterms.issued"),
    *("dc.date.issued", "dc.date", "date"),
)
_PUBLISHER_NAMES = ("citation_publisher", "dc.publisher", "dcterms.publisher", "og:site_name")


def read_metadata(root: etree._Element) -> Metadata:
    """Return the metadata in the page's JSON-LD, <meta>, <title> and canonical link."""
    contents = {
        (meta.get("property") or meta.get("name") or meta.get("itemprop") or "").lower(): content
        for meta in root.iter("meta")
        if (content := meta.get("content"))
    }

    def get_content(names: tuple[str, ...]) -> str | None:
        return next(filter(None, map(contents.get, names)), None)

    link = root.find(".//link[@rel='canonical']")
    url = contents.get("og:url") if link is None else link.get("href")
    title = get_content(_TITLE_NAMES) or root.findtext("head/title") or ""
    declared = Metadata.parse(
        title.rsplit(" | ", maxsplit=1)[0],  # the site's name follows
        get_content(_DATE_NAMES),
        get_content(_PUBLISHER_NAMES) or get_site_name(url),
    )
    return next(_iter_linked_data(root), declared).fill_from(declared)


def _iter_linked_data(root: etree._Element) -> Iterator[Metadata]:
    """Yield the metadata of each schema.org item that has a publication date."""
    for script in root.iterfind(".//script[@type='application/ld+json']"):
        try:
            content = json.loads(script.text or "")
        except ValueError, RecursionError:
            continue  # browsers ignore it too
        items = content.get("@graph", content) if isinstance(content, dict) else content
        for item in items if isinstance(items, list) else [items]:
            if published := _get_string(item, "datePublished"):
                publisher = _get_string(item.get("publisher"), "name")
                yield Metadata.parse(_get_string(item, "headline"), published, publisher)


def _get_string(item: Any, key: str) -> str | None:
    value = item.get(key) if isinstance(item, dict) else None
    return value if isinstance(value, str) else None
