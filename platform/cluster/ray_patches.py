"""Every private Ray API that the platform uses. Review this module when upgrading Ray."""

import logging
import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, services, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from threatweave.models.common.environment import override_environment

log = logging.getLogger(__name__)


def start_loopback_cluster(temp_directory: Path, **init_options: Any) -> str:
    """Start a one-node cluster on loopback, connect to it, and return its GCS address.

    `init_options` are passed to `ray.init`.
    """
    use_loopback_address()
    with _disable_cloud_metadata_requests(temp_directory):
        context = ray.init("local", _temp_dir=str(temp_directory), **init_options)
    address: str = context.address_info["gcs_address"]  # type: ignore[attr-defined]
    # Without this file, a submitted job connects to any Ray that it finds on the machine.
    utils.write_ray_address(address, str(temp_directory))
    return address


def use_loopback_address() -> None:
    """Make this node's address loopback. Otherwise Ray looks up the route to a public address."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


@contextmanager
def _disable_cloud_metadata_requests(stub_home: Path) -> Iterator[None]:
    """Start the dashboard process, and no other, with an empty cluster config in its `HOME`.

    That process starts with every head. Without such a config, it queries three cloud metadata
    addresses to detect its provider, and Ray has no option to disable the queries.
    """
    (stub_home / "ray_bootstrap_config.yaml").write_text("{}")
    start_api_server = services.start_api_server

    def start_in_stub_home(*args: Any, **kwargs: Any) -> Any:
        # Python also derives the location of `pip install --user` packages from HOME.
        with override_environment({"HOME": str(stub_home), "PYTHONUSERBASE": site.getuserbase()}):
            return start_api_server(*args, **kwargs)

    with patch.object(services, "start_api_server", start_in_stub_home):
        yield


def redirect_raylet_output() -> None:
    """Send raylet messages to the debug log, so that standard output contains only results."""
    worker.print_to_stdstream = lambda data, ignore_prefix: log.debug("%s", data["lines"])


@contextmanager
def isolate_ray_globals() -> Iterator[None]:
    """Confine `redirect_raylet_output`, `use_loopback_address` and Ray's cached token to the block.

    A process otherwise keeps the token of its first cluster.
    """
    _clear_unused_token()
    try:
        with (
            patch.object(worker, "print_to_stdstream", worker.print_to_stdstream),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER),
        ):
            yield
    finally:
        _clear_unused_token()


def _clear_unused_token() -> None:
    # A connected driver's threads would reload the token, and abort the process if that fails.
    if not ray.is_initialized():
        AuthenticationTokenLoader.instance().reset_cache()


def propagate_cluster_address() -> None:
    """Pass this cluster's address to the processes that Ray Train starts from this one.

    The one that frees a killed run's resources otherwise finds its cluster by listing processes,
    which fails if the node runs a second Ray.
    """
    from ray.train.v2._internal.constants import ENV_VARS_TO_PROPAGATE

    variable = ray_constants.RAY_ADDRESS_ENVIRONMENT_VARIABLE
    os.environ[variable] = ray.get_runtime_context().gcs_address
    ENV_VARS_TO_PROPAGATE.add(variable)


def suppress_block_tracebacks() -> None:
    """Stop Ray Data from logging a traceback for each block that it drops."""
    logging.getLogger("ray.data._internal.execution.streaming_executor_state").disabled = True
