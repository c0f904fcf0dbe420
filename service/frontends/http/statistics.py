"""Prometheus's metrics and Triton's statistics, both for all workers together."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engines.records.report import Record
from service.frontends.http.context import Context
from service.frontends.http.errors import STATUSES
from service.lifecycle.version import Version
from service.metrics import series, triton

router = APIRouter()
_TRITON = "Triton's extensions"


class Statistics(Record):
    model_stats: list[triton.ModelStatistics]


@router.get("/metrics", response_class=PlainTextResponse, tags=["Server"])
async def metrics(context: Context) -> Response:
    gpus = []
    if context.host.machine.gpus:
        from engines.backends.gpu.monitoring import read_gpus

        gpus = await asyncio.to_thread(read_gpus)
    counts = await context.metrics.collect()
    text = series.render(counts, gpus, STATUSES)
    if context.settings.triton_metrics:
        text += triton.render(counts, gpus)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v2/models/stats", tags=[_TRITON])
async def all_statistics(context: Context) -> Statistics:
    """Of every version that is ready."""
    return await _statistics(context, context.models.all_versions())


@router.get("/v2/models/{name}/stats", tags=[_TRITON])
async def model_statistics(context: Context, name: str) -> Statistics:
    """Of each of the model's versions that is ready."""
    return await _statistics(context, context.models.versions(name))


@router.get("/v2/models/{name}/versions/{version}/stats", tags=[_TRITON])
async def version_statistics(context: Context, name: str, version: str) -> Statistics:
    context.models.endpoint(name, version)  # Says why, unless the version is ready.
    return await _statistics(context, [context.models.version(name, version)])


async def _statistics(context: Context, versions: list[Version]) -> Statistics:
    ready = [(version.name, str(version.number)) for version in versions if version.endpoint]
    traffic = (await context.metrics.collect()).traffic
    return Statistics(
        model_stats=[triton.statistics(*key, traffic[key]) for key in ready if key in traffic]
    )
