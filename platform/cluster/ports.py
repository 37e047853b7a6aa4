"""Ports for the servers that Threatweave starts."""

import socket

from threatweave.models.common.errors import UserError

LOOPBACK = "127.0.0.1"


def find_free_port(port: int = 0, host: str = LOOPBACK) -> int:
    """Return `port` if it can be bound on `host`, or any free port if `port` is 0."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
