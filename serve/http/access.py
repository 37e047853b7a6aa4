"""Access control: the API token, and the `Host` and `Origin` checks that apply without one."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from threatweave.models.common.errors import UserError

TOKEN_VARIABLE = "THREATWEAVE_API_TOKEN"


def get_api_token() -> str | None:
    """Return the API token from the environment, or None if it is unset or empty."""
    return os.environ.get(TOKEN_VARIABLE) or None


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address, without a DNS lookup."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_bind_host(host: str | None, token: str | None) -> None:
    """Raise `UserError` if a server bound to `host` would be remotely reachable without a token."""
    if token is None and not is_loopback(host):
        raise UserError(
            f"The HTTP host {host} is not a loopback address. Set {TOKEN_VARIABLE} to serve on it."
        )


def is_local_request(host_header: str, origin_header: str | None) -> bool:
    """Return whether `Host` is a loopback address and `Origin`, if present, matches it.

    The `Host` check prevents DNS rebinding, and the `Origin` check cross-site request forgery.
    Any port is accepted in `Host`, because an SSH tunnel may listen on a different one.
    """
    try:
        is_same_origin = origin_header is None or urlsplit(origin_header).netloc == host_header
        return is_same_origin and is_loopback(urlsplit(f"//{host_header}").hostname)
    except ValueError:
        return False
