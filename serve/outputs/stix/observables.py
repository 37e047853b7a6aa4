"""Convert indicator nodes to STIX observables and to the patterns that match them."""

import re
from typing import NamedTuple
from urllib.parse import quote

from threatweave.models.text.indicators import HASH_ALGORITHMS_BY_LENGTH
from threatweave.serve.graph.types import Node
from threatweave.serve.outputs.stix.objects import StixObject, make_stix_object

# The STIX type of each indicator kind, and the property that holds the value.
_PROPERTIES_BY_KIND = {
    "url": ("url", "value"),
    "email": ("email-addr", "value"),
    "domain": ("domain-name", "value"),
    "ipv4": ("ipv4-addr", "value"),
    "ipv6": ("ipv6-addr", "value"),
    "file_name": ("file", "name"),
    "file_path": ("directory", "path"),
    "registry_key": ("windows-registry-key", "key"),
    "mutex": ("mutex", "name"),
}
OBSERVABLE_TYPES = {stix_type for stix_type, _ in _PROPERTIES_BY_KIND.values()} | {"software"}

_FILE_PATH = re.compile(r"(?P<directory>.*[\\/])(?P<name>[^\\/]+\.[^\\/.]+)")
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_UNESCAPED_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class Observable(NamedTuple):
    """An observable object, the STIX pattern that matches it, and the objects it refers to."""

    stix_object: StixObject
    pattern: str
    dependencies: tuple[StixObject, ...] = ()


def convert_indicator(node: Node) -> Observable:
    """Return the observable for a node that has a `kind`."""
    if node.kind == "hash":
        algorithm = HASH_ALGORITHMS_BY_LENGTH[len(node.name)]
        file = _make_observable("file", hashes={algorithm: node.name})
        return Observable(file, f"[file:hashes.'{algorithm}' = {_quote_literal(node.name)}]")
    if node.kind == "url":
        return _convert_url(node.name)
    if node.kind == "file_path" and (match := _FILE_PATH.fullmatch(node.name)):
        return _convert_file_path(match["directory"], match["name"])
    stix_type, property_name = _PROPERTIES_BY_KIND[str(node.kind)]
    return Observable(
        _make_observable(stix_type, **{property_name: node.name}),
        f"[{stix_type}:{property_name} = {_quote_literal(node.name)}]",
    )


def _convert_url(url: str) -> Observable:
    url = _UNESCAPED_PERCENT.sub("%25", quote(url, safe="%/:?#@!$&'()*+,;=~"))
    # STIX requires a scheme. The host alone would match every other URL of a shared service.
    urls = [url] if _URL_SCHEME.match(url) else [f"http://{url}", f"https://{url}"]
    pattern = " OR ".join(f"url:value = {_quote_literal(value)}" for value in urls)
    return Observable(_make_observable("url", value=urls[0]), f"[{pattern}]")


def _convert_file_path(directory_path: str, file_name: str) -> Observable:
    is_root = directory_path == "/" or directory_path.endswith(":\\")
    directory = _make_observable(
        "directory", path=directory_path if is_root else directory_path[:-1]
    )
    file = _make_observable("file", name=file_name, parent_directory_ref=directory["id"])
    pattern = (
        f"[file:name = {_quote_literal(file_name)} "
        f"AND file:parent_directory_ref.path = {_quote_literal(directory['path'])}]"
    )
    return Observable(file, pattern, (directory,))


def _make_observable(stix_type: str, **properties: object) -> StixObject:
    return make_stix_object(stix_type, properties, **properties)


def _quote_literal(value: str) -> str:
    escaped_value = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped_value}'"
