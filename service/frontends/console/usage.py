"""The traffic and the memory that the console's lists show, for all workers together."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response

from engines.records.report import Record
from service.metrics.collection import Metrics, ServerCounts

router = APIRouter()


class VersionUsage(Record):
    """`version` is empty for the calls that named none of a model's versions."""

    name: str
    version: str
    answered: int
    failed: int
    seconds: float  # Of the requests that were answered.
    memory_bytes: int | None  # Null unless a worker has it in memory.


class DeviceUsage(Record):
    device: str
    budget_bytes: int
    used_bytes: dict[str, int]  # By models, runs and answers.


class Usage(Record):
    versions: list[VersionUsage]
    memory: list[DeviceUsage]


@router.get("/api/v1/usage")
async def usage(request: Request) -> Response:
    """Triton's statistics leave out what is not ready, and /metrics is too long to poll."""
    metrics: Metrics = request.app.state.server.metrics
    return Response(await metrics.render(_render), media_type="application/json")


def _render(counts: ServerCounts) -> bytes:
    return Usage(versions=list(_versions(counts)), memory=list(_devices(counts))).dump()


def _versions(counts: ServerCounts) -> Iterator[VersionUsage]:
    sizes = counts.levels["tensorgate_model_memory_bytes"]
    for (name, version), traffic in (counts.traffic | counts.other_traffic).items():
        size = sum(sizes.get((name, version, device), 0) for device in ("cpu", "gpu"))
        is_resident = counts.levels["tensorgate_model_resident"].get((name, version))
        yield VersionUsage(
            name=name,
            version=version,
            answered=traffic.successes,
            failed=sum(traffic.failures.values()),
            seconds=traffic.duration.sum - traffic.failure_seconds,
            memory_bytes=int(size) if is_resident else None,
        )


def _devices(counts: ServerCounts) -> Iterator[DeviceUsage]:
    amounts = counts.levels["tensorgate_memory_used_bytes"]
    for (device,), budget in counts.levels["tensorgate_memory_budget_bytes"].items():
        used = {use: int(amount) for (where, use), amount in amounts.items() if where == device}
        yield DeviceUsage(device=device, budget_bytes=int(budget), used_bytes=used)
