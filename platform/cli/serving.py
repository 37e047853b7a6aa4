"""The `threatweave serve` and `threatweave up` commands."""

import os
import time
from contextlib import suppress
from typing import Annotated

from typer import Option

from threatweave.platform.cli.options import AliasesOption, ModelOption

_PortOption = Annotated[int, Option(min=1, max=65535, help="TCP port.")]


def serve(
    model: ModelOption = None,
    port: _PortOption = 8000,
    host: Annotated[
        str, Option(help="Bind address. A non-loopback address requires THREATWEAVE_API_TOKEN.")
    ] = "127.0.0.1",
    aliases: AliasesOption = None,
) -> None:
    """Serve the web page and the HTTP API with Ray Serve, until Ctrl-C."""
    from threatweave.platform.cluster.ports import find_free_port
    from threatweave.platform.cluster.server import serve_model
    from threatweave.platform.cluster.session import is_external_cluster, ray_session
    from threatweave.serve.graph.entity_linking import EntityLinker
    from threatweave.serve.http.access import check_bind_host, get_api_token
    from threatweave.serve.http.proxy_errors import PROXY_ENVIRONMENT
    from threatweave.serve.registry.resolver import log_model_summary, resolve_model

    # Fail before Ray starts. On an external cluster, Serve may already have another address.
    if not is_external_cluster():
        check_bind_host(host, get_api_token())
        find_free_port(port, host)
        os.environ.update(PROXY_ENVIRONMENT)
    resolved_model = log_model_summary(resolve_model(model))
    linker = EntityLinker.load(aliases)
    with ray_session(dashboard=False), serve_model(resolved_model, host, port, linker) as url:
        _wait_for_interrupt(f"Serving at {url}")


def up(dashboard_port: _PortOption = 8265, mlflow_port: _PortOption = 5000) -> None:
    """Run a local Ray head for `ray job submit`, its dashboard and the MLflow UI, until Ctrl-C."""
    from threatweave.platform.cluster.local_services import run_local_services

    with run_local_services(dashboard_port, mlflow_port) as status_lines:
        _wait_for_interrupt(*status_lines)


def _wait_for_interrupt(*status_lines: str) -> None:
    """Print `status_lines`, then block until Ctrl-C."""
    with suppress(KeyboardInterrupt):
        print(*status_lines, "Ctrl-C stops it.", sep="\n", flush=True)
        while True:
            time.sleep(1)
