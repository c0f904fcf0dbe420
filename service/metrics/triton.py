"""The same counts in Triton's terms: its statistics, and its `nv_*` series."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from engines.records.report import Record
from service.metrics.collection import ServerCounts
from service.metrics.traffic import Traffic

if TYPE_CHECKING:
    from engines.backends.gpu.monitoring import Reading

_REASONS = {"bug": "BACKEND", "unavailable": "REJECTED", "run timeout": "BACKEND"}
_PHASES = {
    "request": "success",
    "queue": "queue",
    "compute_input": "compute_input",
    "compute_infer": "compute_infer",
    "compute_output": "compute_output",
}
_GPU_GAUGES = {
    "nv_gpu_utilization": "utilization",
    "nv_gpu_memory_used_bytes": "memory_used_bytes",
    "nv_gpu_memory_total_bytes": "memory_total_bytes",
    "nv_gpu_power_usage": "power_watts",
}


class Duration(Record):
    count: int = 0
    ns: int = 0


class RequestStatistics(Record):
    success: Duration
    fail: Duration
    queue: Duration
    compute_input: Duration = Field(description="Decoding the request.")
    compute_infer: Duration = Field(description="Each request of a batch adds the whole run.")
    compute_output: Duration = Field(description="Encoding the answer.")
    cache_hit: Duration = Field(Duration(), description="Zero: answers are not cached.")
    cache_miss: Duration = Duration()


class BatchStatistics(Record):
    """Decoding and encoding are timed by request, so they take no time here."""

    batch_size: int
    compute_input: Duration
    compute_infer: Duration
    compute_output: Duration


class ModelStatistics(Record):
    name: str
    version: str
    last_inference: int = Field(description="Milliseconds since the epoch, or 0.")
    inference_count: int = Field(description="Rows that were run.")
    execution_count: int = Field(description="Runs of the engine.")
    inference_stats: RequestStatistics
    batch_stats: list[BatchStatistics]
    response_stats: dict[str, int] = {}
    memory_usage: list[int] = []


def statistics(name: str, version: str, traffic: Traffic) -> ModelStatistics:
    answered, ran = traffic.successes, sum(traffic.queue.counts)
    return ModelStatistics(
        name=name,
        version=version,
        last_inference=int(traffic.last_success * 1000),
        inference_count=int(traffic.batch_size.sum),
        execution_count=sum(traffic.runs.values()),
        inference_stats=RequestStatistics(
            success=_duration(answered, traffic.duration.sum - traffic.failure_seconds),
            fail=_duration(_failures(traffic).total(), traffic.failure_seconds),
            queue=_duration(ran, traffic.queue.sum),
            compute_input=_duration(answered, traffic.decode_seconds),
            compute_infer=_duration(ran, traffic.run_seconds),
            compute_output=_duration(answered, traffic.encode_seconds),
        ),
        batch_stats=[
            BatchStatistics(
                batch_size=rows,
                compute_input=Duration(count=runs),
                compute_infer=_duration(runs, traffic.seconds_of_runs[rows]),
                compute_output=Duration(count=runs),
            )
            for rows, runs in sorted(traffic.runs.items())
        ],
    )


def render(counts: ServerCounts, gpus: Sequence["Reading"]) -> bytes:
    """Written by hand, as prometheus_client adds `_total`, and exponents that perf_analyzer drops.

    The counters have no type for a like reason: parsers would add `_total` to their names.
    """
    families: dict[str, list[str]] = {}
    for name, labels, value in [*_model_samples(counts), *_gpu_samples(gpus)]:
        kind = "gauge" if name in _GPU_GAUGES or "pending" in name else "untyped"
        header = [f"# HELP {name} Triton's series of this name.", f"# TYPE {name} {kind}"]
        number = str(value) if isinstance(value, int) else f"{value:f}"
        families.setdefault(name, header).append(f"{name}{{{labels}}} {number}")
    return "".join(f"{line}\n" for lines in families.values() for line in lines).encode()


def _model_samples(counts: ServerCounts) -> Iterator[tuple[str, str, float]]:
    for (name, version), traffic in counts.traffic.items():
        labels = f'model="{name}",version="{version}"'  # A model's name needs no escaping.
        stats = statistics(name, version, traffic)
        yield "nv_inference_request_success", labels, stats.inference_stats.success.count
        for reason, count in _failures(traffic).items():
            yield "nv_inference_request_failure", f'{labels},reason="{reason}"', count
        yield "nv_inference_count", labels, stats.inference_count
        yield "nv_inference_exec_count", labels, stats.execution_count
        for phase, field in _PHASES.items():
            microseconds = getattr(stats.inference_stats, field).ns // 1000
            yield f"nv_inference_{phase}_duration_us", labels, microseconds
        yield "nv_inference_pending_request_count", labels, traffic.waiting


def _gpu_samples(readings: Sequence["Reading"]) -> Iterator[tuple[str, str, float]]:
    for reading in readings:
        uuid = reading.uuid or f"GPU-{reading.gpu}"  # A Jetson has none.
        for name, attribute in _GPU_GAUGES.items():
            if (value := getattr(reading, attribute)) is not None:
                yield name, f'gpu_uuid="{uuid}"', value


def _failures(traffic: Traffic) -> Counter[str]:
    failures = Counter(REJECTED=0, CANCELED=traffic.abandoned, BACKEND=0, OTHER=0)
    for kind, count in traffic.failures.items():
        failures[_REASONS.get(kind, "OTHER")] += count
    return failures


def _duration(count: int, seconds: float) -> Duration:
    return Duration(count=count, ns=max(0, round(seconds * 1e9)))
