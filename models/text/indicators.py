"""Regular-expression matching of indicators, CVE ids and ATT&CK ids.

These have a fixed syntax, so a pattern recognizes them more reliably than a model does. The
patterns run on refanged text, and their offsets are mapped back to the text as given.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import NamedTuple

from threatweave.models.data.records import Span
from threatweave.models.text.hostnames import (
    canonicalize_hostname,
    has_known_tld,
    is_evident_hostname,
)
from threatweave.models.text.refanging import LINE_BREAK, is_defanged, refang_text
from threatweave.models.text.wrapped_hashes import HASH_ALGORITHMS_BY_LENGTH, find_hash_joins

__all__ = [
    "ENTITY_TYPES_BY_KIND",
    "HASH_ALGORITHMS_BY_LENGTH",
    "INDICATOR_TYPE",
    "PatternMatch",
    "find_corrupt_indicators",
    "find_pattern_matches",
    "get_url_host",
]

ENTITY_TYPES_BY_KIND = {
    "cve": "Vulnerability",
    "technique": "Technique",
    "software": "Malware",
    "group": "Actor",
}
INDICATOR_TYPE = "Indicator"

# Scripts that are written without spaces, so that an indicator may directly follow a word.
_UNSPACED_SCRIPTS = r"\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_ALPHANUMERIC = rf"[^\W_{_UNSPACED_SCRIPTS}]"
# Every quantifier is bounded or possessive, which rules out catastrophic backtracking.
_LABEL = rf"{_ALPHANUMERIC}(?:{_ALPHANUMERIC}|[-_\u0300-\u036f]){{0,62}}+"
_TLD = r"(?:xn--[a-z0-9-]{2,59}|[a-z]{2,24}|[а-я]{2,6})"
_DOMAIN = rf"{_LABEL}\.(?:_?{_LABEL}\.){{0,20}}{_TLD}"
_IPV4 = r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}"
_IPV6 = rf"[0-9a-f]{{4}}(?::[0-9a-f]{{0,4}}(?!\.\d)){{1,7}}(?::{_IPV4})?"
_HOST_END = rf"(?!\.?{_ALPHANUMERIC})"
_PORT = rf"[0-9]{{1,5}}{_HOST_END}"
_SCHEME = r"[a-z]{2,10}+[0-9]?(?:\+[a-z]{3})?"
_URL_CHARACTER = r"[^\s\x00-\x1f<>\"'`“”‘’«»|\[\](),;?—–…\u3000-\u303f\uff00-\uff20]"
_NEXT_INDICATOR = rf"{_SCHEME}://|[0-9a-f]{{32}}|{_IPV4}|{_DOMAIN}"
_PARENTHESES = rf"\((?!{_SCHEME}://){_URL_CHARACTER}{{0,200}}+\)"
_PATH = rf"(?:{_URL_CHARACTER}|{_PARENTHESES}|;(?=\w{{1,30}}=))*+"
_QUERY = rf"\?(?:{_URL_CHARACTER}|{_PARENTHESES}|\?|[,;](?!{_NEXT_INDICATOR}))*+"
_RESOURCE = rf"{_PATH}(?:{_QUERY})?"
_CVE_HYPHEN = rf"[-\u2012\u2013](?:{LINE_BREAK}|[ ])?"
_CANDIDATE_PATTERN = re.compile(
    rf"""(?<!{_ALPHANUMERIC})(?={_ALPHANUMERIC})
    (?=[^\s.:@0-9]{{0,64}}+(?:[.:@]\S|[0-9])|CVE|[a-f]{{32}})  # skips ordinary words quickly
    (?:
      (?P<url>{_SCHEME}://(?:\[{_IPV6}\]|(?=\w)){_RESOURCE})
    | (?P<email>{_ALPHANUMERIC}(?:{_ALPHANUMERIC}|[_.+-]){{0,63}}+@{_DOMAIN}){_HOST_END}
    | (?P<cve>CVE{_CVE_HYPHEN}[0-9]{{4}}{_CVE_HYPHEN}[0-9]{{4,7}})(?!{_ALPHANUMERIC})
    | (?-i:(?P<technique>T[01][0-9]{{3}}(?:\.[0-9]{{3}})?))(?!\w)
    | (?-i:(?<=[\[(])(?:(?P<software>S[01]\d{{3}})|(?P<group>G[01]\d{{3}}))(?=[\])]))
    | (?<!{_ALPHANUMERIC}\.)(?P<host>
          (?P<ipv4>{_IPV4})(?:{_HOST_END}(?!-{_LABEL}\.{_TLD})|\.(?P<dotted_port>{_PORT}))
          (?:/(?P<ipv4_prefix>[0-9]{{1,2}})(?![-_/]\w){_HOST_END}
            | [-–](?P<range_end>{_IPV4}|[0-9]{{1,3}}){_HOST_END})?
        | (?<!{_ALPHANUMERIC}[-_])(?<![^\\]\\)(?P<domain>{_DOMAIN}){_HOST_END}(?!-{_LABEL}\.\w)
        | (?<![0-9a-f:]:)(?P<ipv6>{_IPV6})(?<![^:]:)(?![\w:])
          (?:/(?P<ipv6_prefix>[0-9]{{1,3}}){_HOST_END})?
      )(?::(?P<port>{_PORT}))?
      (?P<resource>/(?!{_IPV4}|[0-9]{{1,5}}(?![-_/.]?\w))(?=[\w?~%#]|\.\w){_RESOURCE})?
    | (?P<hash>[0-9a-f]{{32,128}}+(?:\ufffd[0-9a-f]++)?)(?!{_ALPHANUMERIC})
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_URL_PARTS_PATTERN = re.compile(
    r"(?P<scheme>[^:]+)://(?P<user>[^/?#@]*@)?(?P<host>\[.*?\]|[^/?#:]*)"
    r"(?P<rest>(?::(?P<port>[0-9]{1,5})\b)?.*)"
)
_TRAILING_PUNCTUATION = ".,;:!?*\\"
_MAX_PORT = 65_535

# Text that introduces a version number, such as 10.2.0.1, which is not an IP address.
_VERSION_PREFIX_PATTERN = re.compile(
    r"(?i:\b(?:versions?|ver\.?|v\.?|builds?|releases?|section|firmware)\s*"
    r"(?:[\d.:,\s–-]|and|or|to|through|before|prior|up)*|version[\"']?\s?[=:]\s?[\"']?|\brv:)$"
    r"|\b(?:(?:earlier|older|lower) than|prior to) $|(?<![\w./])(?!IP|TCP|UDP)[A-Z][A-Za-z]+/$"
)
_VERSION_SUFFIX_PATTERN = re.compile(r" (?:and|or) (?:earlier|later|prior|older|newer|below)\b")
_PRODUCT_NAME_PATTERN = re.compile(
    r"(?<![^\s(])(?!(?i:ips?|ipv4|c2|dns|tcp|udp|address|host|block|from|to|at|on|the)\b)"
    r"[A-Z][A-Za-z-]+ $"
)
_MAX_VERSION_COMPONENT = 20  # of the first three components, after a product name
_SOCKET_LISTING_PATTERN = re.compile(r"(?i)\b(?:tcp|udp|ip)[46]{0,2}\s[^\n]*$")
# What remains of a character that a PDF's font failed to map, or that a word processor replaced.
_UNREADABLE_CHARACTERS = r"\x00-\x08\ue000-\uf8ff\ufffd"
_CORRUPT_PREFIX_PATTERN = re.compile(
    rf"(?:[a-z][%^~–]|\ufffd|\w[{_UNREADABLE_CHARACTERS}])[-.]?$", re.IGNORECASE
)
_CORRUPT_SUFFIX_PATTERN = re.compile(rf"[-.]?(?:\ufffd|[{_UNREADABLE_CHARACTERS}]\w)")
# Matches somewhere in every text that has a corrupt indicator, and is much faster than a scan.
_CORRUPTION_HINT_PATTERN = re.compile(
    rf"(?i)[{_UNREADABLE_CHARACTERS}]|[%^~–](?<=[a-z].)\S|[0-9a-f]{{8}}\W{{0,40}}[\r\n]"
)
_CONTEXT_CHARACTERS = 60


class PatternMatch(NamedTuple):
    """An indicator or identifier at the character offsets `start` to `end`."""

    start: int
    end: int
    kind: str  # url, email, domain, ipv4, ipv6, hash, or a key of ENTITY_TYPES_BY_KIND
    value: str  # refanged and canonical; an address range is in CIDR notation
    is_defanged: bool
    port: int | None = None  # a part of `value` only in a URL

    @property
    def entity_type(self) -> str:
        """The entity type of the match in the threat schema."""
        return ENTITY_TYPES_BY_KIND.get(self.kind, INDICATOR_TYPE)


class _Candidate(NamedTuple):
    """The interpretation of a regular-expression match, which ends at `end` in refanged text."""

    end: int
    kind: str
    value: str
    port: int | None = None


def find_pattern_matches(text: str) -> Iterator[PatternMatch]:
    """Yield the indicators and identifiers in `text`, in text order and without overlap."""
    return (match for match, is_corrupt in _scan_text(text) if not is_corrupt)


def find_corrupt_indicators(text: str) -> Iterator[Span]:
    """Yield the spans that `find_pattern_matches` omits because their value is uncertain."""
    if _CORRUPTION_HINT_PATTERN.search(text):
        for match, is_corrupt in _scan_text(text):
            if is_corrupt:
                yield Span(match.start, match.end)


def get_url_host(url: str) -> str:
    """Return the host of the canonical `url`, which need not have a scheme."""
    parts = _URL_PARTS_PATTERN.match(url if re.match(r"[\w+]+://", url) else f"http://{url}")
    return parts["host"].strip("[]") if parts else ""


def _scan_text(text: str) -> Iterator[tuple[PatternMatch, bool]]:
    """Yield each match in `text`, and whether it is in a corrupt word."""
    refanged = refang_text(text)
    refanged.apply_edits(find_hash_joins(refanged.text))
    offset = 0
    while match := _CANDIDATE_PATTERN.search(refanged.text, offset):
        offset = match.end()
        has_defanging = is_defanged(text[slice(*refanged.get_original_span(*match.span()))])
        if candidate := _parse_match(match, has_defanging):
            offset = candidate.end
            start, end = refanged.get_original_span(match.start(), candidate.end)
            yield (
                PatternMatch(
                    start, end, candidate.kind, candidate.value, has_defanging, candidate.port
                ),
                _is_corrupt(match, candidate),
            )
        elif match["domain"]:
            # A file name may start with a hash, and a path may follow it.
            digest = match["domain"].partition(".")[0]
            offset = match.end("domain")
            if _is_digest(digest):
                span = refanged.get_original_span(match.start(), match.start() + len(digest))
                yield PatternMatch(*span, "hash", digest.lower(), is_defanged=False), False


def _parse_match(match: re.Match[str], has_defanging: bool) -> _Candidate | None:
    """Return the kind and canonical value of `match`, or None if it is a false positive."""
    if match["host"]:
        return _parse_host(match, has_defanging)
    kind, value = str(match.lastgroup), match[0]
    match kind:
        case "url":
            return _parse_url(match)
        case "hash":
            is_valid = _is_digest(value.replace("\ufffd", "")) or "\ufffd" in value
            return _Candidate(match.end(), kind, value.lower()) if is_valid else None
        case "email":
            local_part, _, host = value.rpartition("@")
            address = f"{local_part.lower()}@{canonicalize_hostname(host)}"
            return _Candidate(match.end(), kind, address) if has_known_tld(host) else None
        case _:
            return _Candidate(match.end(), kind, re.sub(r"[^\w.]+", "-", value.upper()))


def _is_digest(value: str) -> bool:
    is_hexadecimal = re.fullmatch(r"[0-9a-fA-F]+", value) and not value.isdigit()
    return len(value) in HASH_ALGORITHMS_BY_LENGTH and bool(is_hexadecimal)


def _parse_port(digits: str | None) -> int | None:
    return int(digits) if digits and 0 < int(digits) <= _MAX_PORT else None


def _parse_url(match: re.Match[str]) -> _Candidate | None:
    url = match[0].rstrip(_TRAILING_PUNCTUATION)
    parts = _URL_PARTS_PATTERN.match(url)
    if not parts:
        return None
    scheme, host = parts["scheme"].lower(), parts["host"]
    is_web_scheme = scheme in ("http", "https", "ftp")
    if not (is_web_scheme or has_known_tld(host) or re.fullmatch(rf"{_IPV4}|\[.*", host)):
        return None
    canonical_host = host if "\ufffd" in host else canonicalize_hostname(host)
    value = f"{scheme}://{parts['user'] or ''}{canonical_host}{parts['rest']}"
    return _Candidate(match.start() + len(url), "url", value, _parse_port(parts["port"]))


def _parse_host(match: re.Match[str], has_defanging: bool) -> _Candidate | None:
    """Interpret a domain or an address with its optional range, port and resource."""
    if match["domain"]:
        host = _parse_domain(match, has_defanging)
    else:
        host = _parse_address(match, has_defanging)
    if host is None or host.end < match.end("host") or "/" in host.value:
        return host
    if port := _parse_port(match["port"]):
        host = host._replace(end=match.end("port"), port=port)
    resource = (match["resource"] or "").rstrip(_TRAILING_PUNCTUATION)
    if len(resource) < 2 or host.kind == "ipv6":
        return host
    authority = f"{host.value}:{port}" if port else host.value
    return _Candidate(match.start("resource") + len(resource), "url", authority + resource, port)


def _parse_domain(match: re.Match[str], has_defanging: bool) -> _Candidate | None:
    host, text, end = match["domain"], match.string, match.end("domain")
    if has_defanging:
        is_valid = has_known_tld(host)
    else:
        is_alone = _get_prefix(match)[-1:] in "\n" and text[match.end() : match.end() + 1] in "\r\n"
        is_call = text.startswith("(", end) and not host.endswith(".com")
        is_valid = not is_call and is_evident_hostname(host, is_alone_on_line=is_alone)
    return _Candidate(end, "domain", canonicalize_hostname(host)) if is_valid else None


def _parse_address(match: re.Match[str], has_defanging: bool) -> _Candidate | None:
    kind = "ipv4" if match["ipv4"] else "ipv6"
    if kind == "ipv4" and not has_defanging and _is_version_number(match):
        return None
    try:
        address = ipaddress.ip_address(match[kind])
    except ValueError:
        return None
    if match["dotted_port"]:  # as netstat and tcpdump print it
        port = _parse_port(match["dotted_port"])
        is_socket = port and (has_defanging or _SOCKET_LISTING_PATTERN.search(_get_prefix(match)))
        return _Candidate(match.end("dotted_port"), kind, str(address), port) if is_socket else None
    if network := _parse_network(match, kind):
        value = str(network) if network.num_addresses > 1 else str(address)
        return _Candidate(match.end("host"), kind, value)
    return _Candidate(match.end(kind), kind, str(address))


def _parse_network(
    match: re.Match[str], kind: str
) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    """Return the network that `match` denotes exactly, by a prefix length or by a last address."""
    try:
        if prefix_length := match[f"{kind}_prefix"]:
            return ipaddress.ip_network(f"{match[kind]}/{prefix_length}")
        if last := match["range_end"]:
            last = last if "." in last else f"{match[kind].rpartition('.')[0]}.{last}"
            first_address, last_address = map(ipaddress.IPv4Address, (match[kind], last))
            (network,) = ipaddress.summarize_address_range(first_address, last_address)
            return network
    except ValueError:  # host bits are set, or the range is not a single network
        pass
    return None


def _is_version_number(match: re.Match[str]) -> bool:
    prefix = _get_prefix(match)
    if _VERSION_PREFIX_PATTERN.search(prefix):
        return True
    if _VERSION_SUFFIX_PATTERN.match(match.string, match.end()):
        return True
    *components, _ = map(int, match["ipv4"].split("."))
    is_small = max(components) <= _MAX_VERSION_COMPONENT and match.end() == match.end("ipv4")
    return is_small and bool(_PRODUCT_NAME_PATTERN.search(prefix))


def _is_corrupt(match: re.Match[str], candidate: _Candidate) -> bool:
    """Return whether `candidate` contains or adjoins a character that replaced a part of it."""
    if candidate.kind in ENTITY_TYPES_BY_KIND:
        return False
    if "\ufffd" in match[0] or _CORRUPT_SUFFIX_PATTERN.match(match.string, candidate.end):
        return True
    prefix = _get_prefix(match)[-3:]
    starts_with_name = match["domain"] or match["email"]
    return bool(_CORRUPT_PREFIX_PATTERN.search(prefix if starts_with_name else prefix[-1:]))


def _get_prefix(match: re.Match[str]) -> str:
    return match.string[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()]
