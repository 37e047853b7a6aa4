"""The Ray Serve application."""

import gc
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import serve

from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.http.access import check_bind_host, get_api_token
from threatweave.serve.http.shutdown import ShutdownSignal
from threatweave.serve.ray_patches import bind_replica_grpc_to_node_address, get_http_options
from threatweave.serve.registry.resolver import ResolvedModel, resolve_model
from threatweave.serve.shared_metrics import METRICS_ACTOR_CONFIG, SharedRequestMetrics

# Serve counts a request as ongoing from its headers onward, whatever its route. This exceeds the
# sum of RequestMiddleware's limits, so that uploads and inference never block `/health`.
MAX_ONGOING_REQUESTS = 1024
# Requests that wait in the proxy while no replica is running. Every request passes through this
# queue, so a smaller limit would reject bursts that the replica can serve.
MAX_QUEUED_REQUESTS = 1024
# A replica's share of one GPU. Training runs can use the rest.
GPU_FRACTION = 0.25
# The event loop waits this long for the GIL after each I/O call while another thread runs Python.
_GIL_SWITCH_INTERVAL_SECONDS = 0.001


@serve.deployment(
    max_ongoing_requests=MAX_ONGOING_REQUESTS,
    max_queued_requests=MAX_QUEUED_REQUESTS,
    max_constructor_retry_count=1,
    # A replica that is scaled down or replaced first completes its queued reports.
    graceful_shutdown_timeout_s=600,
    deployment_actors=[METRICS_ACTOR_CONFIG],
)
@serve.ingress()
class Threatweave:
    """The ingress deployment: each replica loads the model and serves the HTTP routes."""

    def __init__(
        self, model: ResolvedModel, thread_count: int, linker: EntityLinker, token: str | None
    ) -> None:
        # Check the proxy's actual host: a running Serve ignores the one in a config file.
        if http_options := get_http_options():
            check_bind_host(http_options.host, token)

        # Imported here so that only the replica, not Serve's controller or proxy, loads torch.
        import torch

        from threatweave.serve.extractor import Extractor
        from threatweave.serve.http.app import create_app
        from threatweave.serve.http.model_reloader import ModelReloader

        bind_replica_grpc_to_node_address()
        torch.set_num_threads(thread_count)
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
        # A full collection blocks the event loop, so exclude the imported modules from it.
        gc.freeze()
        if not model.directory.is_dir():  # the model was resolved on another node
            model = replace(resolve_model(model.name), alias=model.alias)
        reloader = ModelReloader(model, partial(Extractor, linker=linker))
        self.shutdown = ShutdownSignal()
        # Serve's ingress wrapper defines `app` as a read-only property.
        self.api = create_app(
            reloader, token, metrics=SharedRequestMetrics(), shutdown=self.shutdown
        )

    async def begin_shutdown(self) -> None:
        """Respond with 503 to every request in progress and to every later one."""
        self.shutdown.begin_shutdown()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self.api


class ApplicationArguments(BaseModel):
    """The `args` of the application in a Serve config file. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    threads: PositiveInt = 1


def application(args: ApplicationArguments) -> Any:
    """Build the application for `serve deploy`, which validates `args` against its annotation.

    A replica reserves one CPU per thread, and `GPU_FRACTION` if a live node has a GPU. The config's
    `ray_actor_options` replace both.
    """
    has_gpu = ray.is_initialized() and ray.cluster_resources().get("GPU", 0) > 0
    actor_options = {"num_cpus": args.threads, "num_gpus": GPU_FRACTION if has_gpu else 0}
    deployment = Threatweave.options(ray_actor_options=actor_options)  # type: ignore[attr-defined]
    return deployment.bind(
        resolve_model(args.model), args.threads, EntityLinker.load(), get_api_token()
    )
