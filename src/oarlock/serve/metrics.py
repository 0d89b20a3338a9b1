"""What `/metrics` shows."""

from __future__ import annotations

from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_REQUESTS = (1, 2, 4, 8, 16, 32, 64)


class ModelMetrics(NamedTuple):
    request_seconds: Histogram
    queue_seconds: Histogram
    run_seconds: Histogram
    batch_requests: Histogram
    queue_length: Gauge
    running: Gauge


class Metrics:
    """Labels come from the server's own names, so no client can make more of them."""

    def __init__(self, names: list[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "oarlock_requests", "Inference requests, by HTTP status.", ["model", "status"], registry=registry
        )

        def histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(f"oarlock_{name}", meaning, ["model"], registry=registry, buckets=buckets)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"oarlock_{name}", meaning, ["model"], registry=registry)

        families = ModelMetrics(
            histogram("request_seconds", "From a request's headers to the end of its answer."),
            histogram("queue_seconds", "A request's wait for its run."),
            histogram("run_seconds", "A run, with the encoding of its answers."),
            histogram("batch_requests", "The requests that shared a run.", _REQUESTS),
            gauge("queue_length", "Requests that are waiting."),
            gauge("runs_in_flight", "Runs that are going on."),
        )
        self.of = {name: ModelMetrics._make(family.labels(name) for family in families) for name in names}
        for name in names:
            self.requests.labels(name, "200")  # A rate needs a series that starts at 0.
