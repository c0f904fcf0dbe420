"""tensorgate's own series, in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from service.errors import Kind
from service.metrics.collection import ServerCounts
from service.metrics.levels import GAUGES, MODEL
from service.version import VERSION

if TYPE_CHECKING:
    from engines.backends.gpu.monitoring import Reading

_COUNTERS = {
    "beyond_range": (
        "runs_beyond_range",
        "Runs beyond the default ranges of a plan, which ONNX Runtime answered.",
    ),
    "loads": ("model_loads", "Times that a version came into memory."),
    "load_seconds": ("model_load_seconds", "The time that those loads took."),
    "early_reloads": ("model_early_reloads", "Loads within a minute of an eviction for room."),
}
_HISTOGRAMS = {
    "duration": ("request_duration_seconds", "From a request's headers to its answer."),
    "queue": ("queue_duration_seconds", "Time that a request waited for the engine."),
    "compute": ("compute_duration_seconds", "Time of one run of the engine."),
    "batch_size": ("batch_size", "Rows in one run: the first axis where it is variable, else 1."),
}
_GPU_GAUGES = {
    "memory_used_bytes": ("gpu_memory_used_bytes", "GPU memory in use by all processes."),
    "memory_total_bytes": ("gpu_memory_total_bytes", "The GPU's memory."),
    "utilization": ("gpu_utilization_ratio", "The share of time that the GPU was busy."),
    "power_watts": ("gpu_power_watts", "The GPU's power draw."),
}


def render(counts: ServerCounts, gpus: Sequence["Reading"], codes: Mapping[Kind, int]) -> bytes:
    """`codes` gives the label `code` of each kind of failure."""
    families = [*_traffic(counts, codes), *_builds(counts), *_server(counts), *_gpus(gpus)]
    return generate_latest(_Collected(families))


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _traffic(counts: ServerCounts, codes: Mapping[Kind, int]) -> Iterator[Metric]:
    routes = [*counts.traffic.items(), *counts.other_traffic.items(), (("", ""), counts.unrouted)]
    requests = CounterMetricFamily(
        "tensorgate_requests", "Inference requests by HTTP status.", labels=[*MODEL, "code"]
    )
    for labels, traffic in routes:
        requests.add_metric([*labels, "200"], traffic.successes)
        for kind, count in traffic.failures.items():
            requests.add_metric([*labels, str(codes[kind])], count)
    yield requests

    abandoned = CounterMetricFamily(
        "tensorgate_requests_abandoned", "Requests whose client left unanswered.", labels=MODEL
    )
    for labels, traffic in routes:
        abandoned.add_metric(labels, traffic.abandoned)
    yield abandoned

    for attribute, (name, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(f"tensorgate_{name}", meaning, labels=MODEL)
        for labels, traffic in counts.traffic.items():
            counter.add_metric(labels, getattr(traffic, attribute))
        yield counter

    evictions = CounterMetricFamily(
        "tensorgate_model_evictions",
        "Times that a version left memory: to make room, or because it was unused.",
        labels=[*MODEL, "reason"],
    )
    for labels, traffic in counts.traffic.items():
        for reason in "room", "unused":
            evictions.add_metric([*labels, reason], traffic.evictions[reason])
    yield evictions

    for attribute, (name, meaning) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"tensorgate_{name}", meaning, labels=MODEL)
        for labels, traffic in counts.traffic.items():
            histogram = getattr(traffic, attribute)
            family.add_metric(labels, histogram.buckets(), histogram.sum)
        yield family


def _builds(counts: ServerCounts) -> Iterator[Metric]:
    plans = CounterMetricFamily(
        "tensorgate_plans", "Plans needed, by what came of each.", labels=["result"]
    )
    for result in "built", "refused", "cached":
        plans.add_metric([result], getattr(counts.builds, result))
    yield plans
    yield HistogramMetricFamily(
        "tensorgate_build_duration_seconds",
        "Time that TensorRT took to build or refuse a plan.",
        buckets=counts.builds.duration.buckets(),
        sum_value=counts.builds.duration.sum,
    )


def _server(counts: ServerCounts) -> Iterator[Metric]:
    for name, gauge in GAUGES.items():
        family = GaugeMetricFamily(name, gauge.meaning, labels=gauge.labels)
        for labels, value in counts.levels[name].items():
            family.add_metric(labels, value)
        yield family
    release = GaugeMetricFamily("tensorgate_build_info", "The release.", labels=["version"])
    release.add_metric([VERSION], 1)
    yield release
    yield CounterMetricFamily(
        "tensorgate_worker_restarts", "Serving processes that died.", counts.restarts
    )
    yield CounterMetricFamily(
        "process_cpu_seconds", "Total user and system CPU time in seconds.", counts.cpu_seconds
    )


def _gpus(readings: Sequence["Reading"]) -> Iterator[Metric]:
    for attribute, (name, meaning) in _GPU_GAUGES.items():
        family = GaugeMetricFamily(f"tensorgate_{name}", meaning, labels=["gpu", "name"])
        for reading in readings:
            if (value := getattr(reading, attribute)) is not None:
                family.add_metric([reading.gpu, reading.name], value)
        if family.samples:
            yield family
