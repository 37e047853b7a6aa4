"""Remove the parts of an HTML page that belong to the site, or that a browser hides."""

import re

from lxml import etree

from threatweave.serve.documents.html.blocks import collect_with_ancestors, iter_blocks

_NON_CONTENT_TAGS = {"title", "nav", "button", "select", "dialog", "svg", "video", "audio"}
_DELETED_TEXT_TAGS = {"del", "s", "strike"}
# These tags and roles are boilerplate only outside the main content.
_LANDMARK_TAGS = {"header", "footer", "aside"}
_LANDMARK_ROLES = {
    "navigation",
    "banner",
    "contentinfo",
    "complementary",
    "search",
    "menu",
    "dialog",
}
_BOILERPLATE_CLASS_OR_ID = re.compile(
    r"(?i)(?:(?:site|main|top)[-_]?)?(?:nav|navbar|navigation|menu|sidebar|footer)|site-header"
    r"|breadcrumbs?|cookie[-_]?(?:banner|notice|consent|bar)|(?:social-)?share(?:-buttons)?"
    r"|newsletter|related-(?:posts|articles)|skip-link|sr-only|visually-hidden|advert(?:isement)?"
)
_COMMENTS_CLASS_OR_ID = re.compile(
    r"(?i)(?:(?:post|blog|user)[-_])?comments(?:[-_](?:area|section|list))?|comment-?list"
    r"|disqus_thread"
)
_OTHER_POSTS_HEADING = re.compile(
    r"(?i)\s*(?:(?:latest|recent|related|popular|more|other|recommended) (?:blog )?"
    r"(?:posts|articles|blogs|stories|news)|you (?:may|might) also like|read next)\W*"
)
_HIDDEN_STYLE = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden")


def remove_boilerplate(root: etree._Element) -> list[str]:
    """Clear boilerplate and hidden elements in place; return their text and all image alt text."""
    omitted_texts = [image.get("alt", "") for image in root.iter("img")]
    for element in _find_foreign_content(root):
        omitted_texts += [block.text for block in iter_blocks(element)]
        element.clear(keep_tail=True)
    main_elements = root.xpath("//main | //*[@role='main']")
    content_roots = set(main_elements or root.xpath("//article"))
    # An unclosed <header> contains the whole page, and a closed one may contain its title.
    unclosed_headers = set(main_elements[0].iterancestors("header")) if main_elements else set()
    protected = collect_with_ancestors([*content_roots, *root.iter("h1")])
    # Tables and code listings are often collapsed until they are clicked.
    collapsible = collect_with_ancestors(root.iter("table", "pre"))
    stack = [(root, False, False)]
    while stack:
        element, in_content, in_header = stack.pop()
        is_collapsible = element in collapsible or element.get("role") == "tabpanel"
        is_hidden = "hidden" in element.attrib or _HIDDEN_STYLE.search(element.get("style", ""))
        is_boilerplate = _is_boilerplate(element, in_content) or (in_header and not in_content)
        if element not in protected and (is_boilerplate or (is_hidden and not is_collapsible)):
            omitted_texts += [block.text for block in iter_blocks(element)]
            element.clear(keep_tail=True)
        elif element.tag not in ("pre", "code"):
            in_content = in_content or element in content_roots or element.tag == "article"
            in_header = in_header or element in unclosed_headers
            stack += [(child, in_content, in_header) for child in element]
    return omitted_texts


def _find_foreign_content(root: etree._Element) -> list[etree._Element]:
    """Return deleted text, readers' comments and the boxes that list other posts."""
    title_ancestors = collect_with_ancestors(root.iter("h1", "main"))
    has_article = root.find(".//main//article") is not None
    elements = []
    walker = etree.iterwalk(root, events=("start",))
    for _, element in walker:
        if element in title_ancestors:
            continue
        is_sidebar = element.tag == "aside" and has_article and not _is_in_article(element)
        if element.tag in _DELETED_TEXT_TAGS or is_sidebar or _is_foreign_container(element):
            elements.append(element)
            walker.skip_subtree()
    return elements


def _is_in_article(element: etree._Element) -> bool:
    return next(element.iterancestors("article"), None) is not None


def _is_foreign_container(element: etree._Element) -> bool:
    if element.tag not in ("aside", "section", "div", "ol", "ul"):
        return False
    if any(map(_COMMENTS_CLASS_OR_ID.fullmatch, _list_identifiers(element))):
        return True
    heading = next(iter(element), None)
    is_heading = heading is not None and heading.tag in ("h2", "h3", "h4", "h5")
    return is_heading and bool(_OTHER_POSTS_HEADING.fullmatch(element[0].text or ""))


def _list_identifiers(element: etree._Element) -> list[str]:
    return [*element.get("class", "").split(), element.get("id", "")]


def _is_boilerplate(element: etree._Element, in_content: bool) -> bool:
    role = element.get("role")
    if element.tag in _NON_CONTENT_TAGS or role == "navigation":
        return True
    if not in_content and (element.tag in _LANDMARK_TAGS or role in _LANDMARK_ROLES):
        return True
    is_container = element.tag in ("section", "div", "ul", "ol", "a", "span")
    return is_container and any(map(_BOILERPLATE_CLASS_OR_ID.fullmatch, _list_identifiers(element)))
