"""Request metrics that all replicas of a deployment share, and that outlive each replica."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from fastapi import HTTPException
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.config import DeploymentActorConfig

from threatweave.serve.http.metrics import LocalRequestMetrics, ResponseSample

# An actor call costs about as much as a short request, so samples are sent in batches.
FLUSH_INTERVAL_SECONDS = 0.5
_ACTOR_NAME = "metrics"


@ray.remote
class MetricsAggregator(LocalRequestMetrics):
    """The actor that holds the totals of all replicas."""

    def record_responses(self, samples: Sequence[ResponseSample]) -> None:
        """Count each of `samples`."""
        for sample in samples:
            self.record_response(sample)


# It runs on the head, which the autoscaler never removes.
METRICS_ACTOR_CONFIG = DeploymentActorConfig(
    name=_ACTOR_NAME,
    actor_class=MetricsAggregator,
    actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}},
)


class SharedRequestMetrics:
    """`RequestMetrics` that a replica forwards to its deployment's `MetricsAggregator`."""

    def __init__(self) -> None:
        self._samples: list[ResponseSample] = []
        self._flush_tasks: set[asyncio.Task[None]] = set()

    def record_response(self, sample: ResponseSample) -> None:
        """Buffer `sample` for at most `FLUSH_INTERVAL_SECONDS`."""
        if not self._samples:
            task = asyncio.create_task(self._flush_after_interval())
            self._flush_tasks.add(task)  # the event loop holds only a weak reference
            task.add_done_callback(self._flush_tasks.discard)
        self._samples.append(sample)

    async def render_metrics(self) -> bytes:
        """Return the totals of all replicas, including this replica's buffered samples."""
        try:
            aggregator = await self._flush_samples()
            text: bytes = await aggregator.render_metrics.remote()
        except RayActorError, ValueError:
            raise HTTPException(503, "The metrics actor is restarting.") from None
        return text

    async def _flush_after_interval(self) -> None:
        await asyncio.sleep(FLUSH_INTERVAL_SECONDS)
        with suppress(RayActorError, ValueError):  # a restarted actor counts from zero anyway
            await self._flush_samples()

    async def _flush_samples(self) -> Any:
        """Send the buffered samples, and return the aggregator's handle."""
        samples, self._samples = self._samples, []
        # Serve replaces a dead actor, so a cached handle could be stale.
        aggregator = await asyncio.to_thread(serve.get_deployment_actor, _ACTOR_NAME)
        await aggregator.record_responses.remote(samples)
        return aggregator
