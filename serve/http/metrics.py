"""Prometheus metrics of HTTP responses."""

from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest


class ResponseSample(NamedTuple):
    """One response. `route` is a route template, since a request path may contain private text."""

    route: str
    status: int
    latency_seconds: float


class RequestMetrics(Protocol):
    """The store behind `/metrics`."""

    def record_response(self, sample: ResponseSample) -> None:
        """Count `sample` without blocking."""

    async def render_metrics(self) -> bytes:
        """Return the totals in the Prometheus text format."""


class LocalRequestMetrics:
    """`RequestMetrics` that are stored in this process."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._request_counter = Counter(
            "threatweave_requests", "Responses sent", ["route", "status"], registry=self._registry
        )
        self._latency_histogram = Histogram(
            "threatweave_request_seconds", "Request latency", ["route"], registry=self._registry
        )

    def record_response(self, sample: ResponseSample) -> None:
        """Count `sample`."""
        self._request_counter.labels(sample.route, sample.status).inc()
        self._latency_histogram.labels(sample.route).observe(sample.latency_seconds)

    async def render_metrics(self) -> bytes:
        """Return the totals in the Prometheus text format."""
        return generate_latest(self._registry)
