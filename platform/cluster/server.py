"""A temporary Ray Serve application that leaves the cluster's other applications unchanged."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ray import serve
from ray.serve.config import HTTPOptions
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from threatweave.models.common.errors import UserError
from threatweave.platform.cluster.resources import allocate_resources
from threatweave.platform.cluster.session import is_external_cluster
from threatweave.serve.deployment import GPU_FRACTION, Threatweave
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.http.access import check_bind_host, get_api_token
from threatweave.serve.ray_patches import (
    broadcast_from_driver,
    format_address,
    get_http_options,
    get_route_prefixes,
)
from threatweave.serve.registry.resolver import ResolvedModel

log = logging.getLogger(__name__)

_LOGGING_CONFIG = {"log_level": logging.ERROR, "enable_access_log": False}
_SHUTDOWN_TIMEOUT_SECONDS = 10


@contextmanager
def serve_model(
    resolved_model: ResolvedModel, host: str, port: int, linker: EntityLinker
) -> Iterator[str]:
    """Deploy `resolved_model` for the duration of the block, and yield its base URL when ready.

    Requires a Ray session. The application has a unique name, which is also its route prefix if
    another application has `/`. If Serve is already running, `host` and `port` do not apply.
    """
    token = get_api_token()
    application_name = f"threatweave-{secrets.token_hex(4)}"
    allocation = allocate_resources(1)
    # The replica reserves no CPU, so that training runs on the same cluster can still start.
    actor_options = {"num_cpus": 0, "num_gpus": GPU_FRACTION if allocation.gpus else 0}
    deployment = Threatweave.options(  # type: ignore[attr-defined]
        ray_actor_options=actor_options,
        graceful_shutdown_timeout_s=_SHUTDOWN_TIMEOUT_SECONDS,
        graceful_shutdown_wait_loop_s=0.2,
    )
    application = deployment.bind(resolved_model, allocation.cpus, linker, token)
    with _start_serve(host, port, token) as http_options:
        route_prefix = f"/{application_name}" if "/" in get_route_prefixes() else "/"
        try:
            try:
                handle = serve.run(
                    application,
                    name=application_name,
                    route_prefix=route_prefix,
                    logging_config=_LOGGING_CONFIG,
                )
            except RuntimeError as error:
                cause = _get_failure_cause(application_name, error)
                raise UserError(f"{resolved_model.name} could not be served: {cause}") from error
            try:
                yield _build_url(http_options, route_prefix)
            finally:
                _reject_requests(handle)
        finally:
            serve.delete(application_name)


def _reject_requests(handle: DeploymentHandle[Any]) -> None:
    """Make the replicas respond with 503, so that shutdown does not wait for their queues."""
    with suppress(TimeoutError, RayServeException):  # no replica is running
        broadcast_from_driver(handle, "begin_shutdown", _SHUTDOWN_TIMEOUT_SECONDS)


@contextmanager
def _start_serve(host: str, port: int, token: str | None) -> Iterator[HTTPOptions]:
    """Start Serve unless it is running, and yield the HTTP options that are in effect."""
    was_running = get_http_options() is not None
    if not was_running:
        check_bind_host(host, token)
        serve.start("HeadOnly", {"host": host, "port": port}, logging_config=_LOGGING_CONFIG)
    try:
        http_options = get_http_options()
        assert http_options is not None
        if (http_options.host, http_options.port) != (host, port):
            log.info("Using the running Ray Serve at %s", _build_url(http_options, "/"))
        check_bind_host(http_options.host, token)
        yield http_options
    finally:
        # A Serve instance left on a cluster would impose its host and port on later deployments.
        if not was_running and is_external_cluster() and not serve.status().applications:
            serve.shutdown()


def _get_failure_cause(application_name: str, error: RuntimeError) -> str:
    """Return the last line of the replica's traceback, or of `error` if there is none."""
    status = serve.status().applications.get(application_name)
    messages = [deployment.message for deployment in status.deployments.values()] if status else []
    traceback = "\n".join([str(error), *messages])
    return traceback.strip().splitlines()[-1].rpartition("UserError: ")[2]


def _build_url(http_options: HTTPOptions, route_prefix: str) -> str:
    scheme = "https" if http_options.ssl_certfile else "http"
    address = format_address(str(http_options.host), http_options.port)
    return f"{scheme}://{address}{route_prefix}".removesuffix("/")
