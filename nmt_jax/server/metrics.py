"""What the server counts, for Prometheus. No label holds anything that a client has sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("nmt_jax_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("nmt_jax_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.in_flight = Gauge("nmt_jax_requests_in_flight", "Requests that wait or run.", registry=registry)
        self.characters = Counter("nmt_jax_characters", "Characters of source text.", registry=registry)
        sizes = [2**power for power in range(11)]
        self.batch_size = Histogram(
            "nmt_jax_batch_sentences", "Sentences in a batch.", buckets=sizes, registry=registry
        )
