"""Look up values that are known to be benign in MISP's warning lists, without network access."""

import ipaddress
import json
from enum import Enum, auto
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from threatweave.models.text.hostnames import (
    get_registered_domain,
    has_private_suffix,
    list_parent_domains,
)

# Lists of cloud and CDN address ranges are not used: attackers rent servers there too.
_POPULAR_HOST_LISTS = (
    *("tranco10k", "cisco_top10k", "bank-website"),
    *("google", "microsoft", "microsoft-office365"),
)
_SHARED_SERVICE_LISTS = ("lots-project", "url-shortener", "public-ipfs-gateways")
_LOOKUP_SERVICE_LISTS = ("whats-my-ip", "findip-host")
_PUBLISHER_LISTS = ("security-provider-blogpost", "automated-malware-analysis")
_HOSTING_LISTS = ("dynamic-dns", "lots-project")
_HASH_LISTS = ("empty-hashes", "common-ioc-false-positive", "ti-falsepositives")
_RESOLVER_LISTS = ("public-dns-v4", "public-dns-v6")

# MISP's list of resolvers has 60,000 addresses, any of which may also be a compromised host.
_MAJOR_RESOLVERS = {
    *("1.0.0.1", "1.1.1.1", "4.2.2.1", "4.2.2.2", "8.8.4.4", "8.8.8.8", "9.9.9.9", "77.88.8.8"),
    *("114.114.114.114", "149.112.112.112", "208.67.220.220", "208.67.222.222", "223.5.5.5"),
    *("2001:4860:4860::8844", "2001:4860:4860::8888", "2606:4700:4700::1111"),
}
# Documentation ranges and domains are not excluded: exercises use them for malicious hosts.
_LOCAL_NETWORKS = tuple(
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3", "fc00::/7", "fe80::/10", "ff00::/8"),
    )
)
_DOCUMENTATION_DOMAINS = {"example.com", "example.net", "example.org"}
_MIN_PREFIX_LENGTHS_BY_VERSION = {4: 16, 6: 32}  # a wider range has many unrelated owners
_SERVICE_LABELS = {
    *("accounts", "api", "app", "cdn", "dl", "docs", "download", "drive", "ftp", "imap", "login"),
    *("m", "mail", "pop", "portal", "raw", "schemas", "smtp", "support", "update", "www"),
}


class Listing(Enum):
    """What the warning lists say of a value."""

    UNLISTED = auto()
    LIKELY_BENIGN = auto()  # malicious only if the report says so
    BENIGN = auto()  # blocking it would harm others, whatever the report says


def look_up_host(host: str) -> Listing:
    """Return the listing of a canonical domain name, address or CIDR range."""
    try:
        network = ipaddress.ip_network(host)
    except ValueError:
        return _look_up_domain(host)
    is_local = any(map(network.overlaps, _LOCAL_NETWORKS))
    is_wide = network.prefixlen < _MIN_PREFIX_LENGTHS_BY_VERSION[network.version]
    if is_local or is_wide or host in _MAJOR_RESOLVERS:
        return Listing.BENIGN
    return Listing.LIKELY_BENIGN if host in _load_lists(_RESOLVER_LISTS) else Listing.UNLISTED


def is_benign_hash(digest: str) -> bool:
    """Return whether `digest` is that of an empty file or of another ubiquitous one."""
    return digest in _load_lists(_HASH_LISTS)


def is_lookup_service(host: str) -> bool:
    """Return whether `host` only tells a client its public address."""
    return not _load_lists(_LOOKUP_SERVICE_LISTS).isdisjoint(list_parent_domains(host))


def is_security_publisher(host: str) -> bool:
    """Return whether `host` belongs to a security vendor, a sandbox or a government."""
    is_government = not {"gov", "govt", "gouv", "mil"}.isdisjoint(host.split(".")[-2:])
    return is_government or not _load_lists(_PUBLISHER_LISTS).isdisjoint(list_parent_domains(host))


def _look_up_domain(host: str) -> Listing:
    registered_domain = get_registered_domain(host)
    if registered_domain in _DOCUMENTATION_DOMAINS:
        return Listing.UNLISTED
    popular_hosts = _load_lists(_POPULAR_HOST_LISTS + _SHARED_SERVICE_LISTS)
    if host in popular_hosts or "." not in host or is_lookup_service(host):
        return Listing.BENIGN
    label, _, parent = host.partition(".")
    if parent in popular_hosts and label in _SERVICE_LABELS:
        return Listing.BENIGN
    if registered_domain not in popular_hosts:
        return Listing.UNLISTED
    is_tenant = has_private_suffix(host) or registered_domain in _load_lists(_HOSTING_LISTS)
    return Listing.UNLISTED if is_tenant else Listing.LIKELY_BENIGN


@cache
def _load_lists(names: tuple[str, ...]) -> frozenset[str]:
    """Return the entries of the lists in the `pymispwarninglists` package that `names` selects."""
    # The package's own loader reads all 65 MB of lists, and matches a host in linear time.
    spec = find_spec("pymispwarninglists")
    assert spec and spec.origin
    directory = Path(spec.origin).parent / "data" / "misp-warninglists" / "lists"
    return frozenset(
        entry.lstrip(".")
        for name in names
        for entry in json.loads((directory / name / "list.json").read_bytes())["list"]
    )
