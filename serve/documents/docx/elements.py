"""Namespace-independent accessors for WordprocessingML elements."""

from collections.abc import Iterator

from lxml import etree

type Element = etree._Element

_WRAPPER_TAGS = ("sdt", "sdtContent", "customXml", "ins", "moveTo")


def get_tag(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return etree.QName(element).localname


def get_attribute(element: Element, name: str) -> str:
    """Return the attribute `name` in the element's own namespace, or "" if it is absent."""
    return element.get(f"{{{etree.QName(element).namespace}}}{name}", "")


def get_property(element: Element, path: str) -> str | None:
    """Return the `val` of a property such as "rPr/sz": "" if it has none, None if it is absent."""
    property_element = element.find("{*}" + path.replace("/", "/{*}"))
    return None if property_element is None else get_attribute(property_element, "val")


def has_property(element: Element, path: str) -> bool:
    """Return whether `element` has the property at `path`."""
    return get_property(element, path) is not None


def get_int_property(element: Element, path: str, default: int) -> int:
    """Return the property at `path` as an integer of at most five digits, or `default`."""
    value = get_property(element, path) or ""
    return int(value) if value.isdecimal() and len(value) <= 5 else default


def iter_children(element: Element, *tags: str) -> Iterator[Element]:
    """Yield the children with one of `tags`, including those in wrappers such as insertions."""
    for child in element:
        tag = get_tag(child)
        if tag in tags:
            yield child
        elif tag in _WRAPPER_TAGS:
            yield from iter_children(child, *tags)
