"""Wrappers for every private Ray API that serving uses. Check them when upgrading Ray."""

from typing import Any

from ray._common.network_utils import build_address
from ray.serve.config import HTTPOptions
from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from ray.util import get_node_ip_address


def format_address(host: str, port: int) -> str:
    """Return `host:port`, with brackets around an IPv6 host."""
    address: str = build_address(host, port)
    return address


def get_http_options() -> HTTPOptions | None:
    """Return the HTTP options of the cluster's Serve instance, or None if it is not running."""
    client = _get_global_client(raise_if_no_controller_running=False)
    return client.http_config if client else None


def get_route_prefixes() -> set[str]:
    """Return the route prefixes of the running applications, which `serve.status()` omits."""
    client = _get_global_client()
    assert client is not None
    applications = client.get_serve_details()["applications"].values()
    return {prefix for application in applications if (prefix := application.get("route_prefix"))}


def bind_replica_grpc_to_node_address() -> None:
    """Make this replica's internal gRPC server listen only on the node's IP address.

    Serve binds it to every interface and has no setting for it. Call this from the deployment's
    constructor, which runs before the port is opened.
    """
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = format_address(get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)


def broadcast_from_driver(
    handle: DeploymentHandle[Any], method_name: str, timeout_seconds: float
) -> None:
    """Call `method_name` on every running replica, from a thread that has no event loop."""
    # Replicas and proxies route on their own event loop, which a driver does not have.
    handle._init(_run_router_in_separate_loop=True)
    handle.broadcast(method_name).results(timeout_s=timeout_seconds, return_exceptions=True)
