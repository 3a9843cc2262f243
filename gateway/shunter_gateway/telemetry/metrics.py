"""Defines the Prometheus metrics of requests. No label takes its value from a client."""

from collections.abc import Callable, Sequence
from functools import cache

import prometheus_client as prometheus
from prometheus_client.registry import Collector

from shunter_gateway.telemetry.trace import Trace

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MAX_MODEL_LABELS = 200
_SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_RATE_BUCKETS = (1, 2, 5, 10, 20, 30, 50, 75, 100, 200, 500, 1000)


class Metrics:
    """Counts finished requests in Prometheus counters and histograms."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.labelled_models: set[str] = set()
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Ended requests.", "route", "status")
        self._errors = self._counter("errors", "Failures, in streams too.", "model", "kind")
        self._failovers = self._counter("failovers", "Attempts made anew.", "model")
        self._key_requests = self._counter("key_requests", "Requests to a model.", "key", "model")
        self._tokens = self._counter("tokens", "Cached is part of prompt.", "key", "model", "kind")
        self._audio = self._counter("audio_seconds", "Audio that was transcribed.", "key", "model")
        self._characters = self._counter("characters", "Text that was spoken.", "key", "model")
        self._duration = self._histogram("request_seconds", "From arrival to the end.")
        self._queue = self._histogram("queue_seconds", "Waiting for a turn.")
        self._load = self._histogram("load_seconds", "Waiting for a model to be loaded.")
        self._first_token = self._histogram("time_to_first_token_seconds", "From arrival.")
        self._rate = self._histogram("tokens_per_second", "Of a reply, once begun.", _RATE_BUCKETS)

    def observe(self, trace: Trace, route: str) -> None:
        self._requests(route, trace.status).inc()
        model = self.model_label(trace.model) if trace.model and trace.engine else ""
        key = trace.caller.name
        if trace.error:
            self._errors(model, _kind(trace.error)).inc()
        if not model:
            return
        self._key_requests(key, model).inc()
        self._duration(model).observe(trace.elapsed)
        self._queue(model).observe(trace.queue)
        for kind in ("prompt", "cached", "completion"):
            self._tokens(key, model, kind).inc(max(0, getattr(trace, f"{kind}_tokens")))
        if trace.audio_seconds:
            self._audio(key, model).inc(trace.audio_seconds)
        if trace.characters:
            self._characters(key, model).inc(trace.characters)
        if trace.failovers:
            self._failovers(model).inc(trace.failovers)
        if trace.load > _SECONDS_BUCKETS[0]:
            self._load(model).observe(trace.load)
        if trace.first_token is not None:
            self._first_token(model).observe(trace.first_token)
        if trace.decode and trace.completion_tokens > 1:
            self._rate(model).observe((trace.completion_tokens - 1) / trace.decode)

    def render(self, *collectors: Collector) -> bytes:
        """Write the metrics of `collectors`, and then these, in Prometheus's text format."""
        return b"".join(map(prometheus.generate_latest, (*collectors, self._registry)))

    def model_label(self, model: str) -> str:
        """Return the label for a model. Series are never dropped, so their number is capped."""
        if len(self.labelled_models) < _MAX_MODEL_LABELS:
            self.labelled_models.add(model)
        return model.encode(errors="replace").decode() if model in self.labelled_models else "other"

    def _counter(
        self, name: str, description: str, *labels: str
    ) -> Callable[..., prometheus.Counter]:
        """Return a function from labels to their series. `labels` checks them on each call."""
        family = prometheus.Counter(f"shunter_{name}", description, labels, registry=self._registry)
        return cache(family.labels)

    def _histogram(
        self, name: str, description: str, buckets: Sequence[float] = _SECONDS_BUCKETS
    ) -> Callable[[str], prometheus.Histogram]:
        family = prometheus.Histogram(
            f"shunter_{name}", description, ["model"], buckets=buckets, registry=self._registry
        )
        return cache(family.labels)


def _kind(error: Exception) -> str:
    """Name an error's class. A plugin's own subclass counts as the class that it extends."""
    ours = ("shunter.", "shunter_protocols.")
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__.startswith(ours))
