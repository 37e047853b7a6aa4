"""Distinguish host names from file names and identifiers, and convert them to canonical form."""

import unicodedata
from functools import cache

from publicsuffixlist import PublicSuffixList

_SPECIAL_USE_TLDS = {"example", "test", "invalid", "onion", "bit"}
# Unless defanged, "a.name" or "a.zip" is far more often code or a file name than a host.
_COMMON_TLDS = {
    *("com", "net", "org", "info", "biz", "gov", "edu", "mil", "xyz", "top", "online", "site"),
    *_SPECIAL_USE_TLDS - {"test"},
}
# Country codes that more often end a file name or an identifier.
_AMBIGUOUS_TLDS = {
    *("py", "sh", "pl", "so", "md", "rs", "ps", "pm"),
    *("id", "do", "as", "is", "ac", "am"),
}
# Generic top-level domains that more often end a file name.
_FILE_EXTENSION_TLDS = {"zip", "mov", "cab", "java", "app", "data", "run", "one", "save", "new"}


def canonicalize_hostname(host: str) -> str:
    """Return `host` in lower case, with each non-ASCII label in Punycode."""
    labels = unicodedata.normalize("NFKC", host).lower().split(".")
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels
    )


def has_known_tld(host: str) -> bool:
    """Return whether `host` ends in a public or special-use top-level domain."""
    host = canonicalize_hostname(host)
    is_special_use = host.rpartition(".")[2] in _SPECIAL_USE_TLDS
    return is_special_use or _load_public_suffix_list().publicsuffix(host) is not None


def is_evident_hostname(host: str, *, is_alone_on_line: bool = False) -> bool:
    """Return whether `host` is a host name even though it is not defanged."""
    *labels, tld = host.split(".")
    if tld.islower():
        if tld in _COMMON_TLDS:
            return True
        if tld in _AMBIGUOUS_TLDS or tld in _FILE_EXTENSION_TLDS:
            return False
        is_list_entry = is_alone_on_line and host.islower() and "_" not in host
        return (len(tld) == 2 or is_list_entry) and has_known_tld(host)
    if tld.lower() in ("com", "org", "gov", "edu", "biz"):
        return host.upper() != "COMMAND.COM"
    # ASP.NET and System.Net are not hosts.
    has_host_shape = "-" in host or (host.isupper() and len(labels) > 1)
    is_country_code = len(tld) == 2 and host.isupper() and tld.lower() not in _AMBIGUOUS_TLDS
    is_likely_tld = tld.lower() in _COMMON_TLDS or (is_country_code and has_known_tld(host))
    return has_host_shape and is_likely_tld and labels[-1].rpartition("-")[2] not in ("ASP", "VB")


def get_registered_domain(host: str) -> str:
    """Return the domain under a public suffix that `host` belongs to, such as `example.co.uk`."""
    return _load_public_suffix_list().privatesuffix(host) or ".".join(host.split(".")[-2:])


def has_private_suffix(host: str) -> bool:
    """Return whether `host` is under a domain that assigns subdomains, such as `github.io`."""
    suffix = _load_public_suffix_list(only_icann=False).publicsuffix(host)
    return suffix != _load_public_suffix_list().publicsuffix(host)


def list_parent_domains(host: str) -> list[str]:
    """Return `host` and each domain above it, longest first."""
    labels = host.split(".")
    return [".".join(labels[index:]) for index in range(len(labels))]


@cache
def _load_public_suffix_list(*, only_icann: bool = True) -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, only_icann=only_icann)  # bundled with the package
