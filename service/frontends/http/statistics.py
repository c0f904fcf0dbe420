"""Prometheus's metrics and Triton's statistics, both for all workers together."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from service.frontends import operations
from service.frontends.http.context import Context
from service.frontends.http.errors import STATUSES
from service.frontends.operations import Statistics
from service.metrics import series, triton
from service.metrics.collection import ServerCounts

router = APIRouter()
_TRITON = "Triton's extensions"


@router.get("/metrics", response_class=PlainTextResponse, tags=["Server"])
async def metrics(context: Context) -> Response:
    gpus = []
    if context.host.machine.gpus:
        from engines.backends.gpu.monitoring import read_gpus

        gpus = await asyncio.to_thread(read_gpus)

    def render(counts: ServerCounts) -> bytes:
        text = series.render(counts, gpus, STATUSES)
        return text + triton.render(counts, gpus) if context.settings.triton_metrics else text

    text = await context.metrics.render(render)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v2/models/stats", response_model=Statistics, tags=[_TRITON])
async def all_statistics(context: Context) -> Response:
    """Of every version that is ready."""
    return await version_statistics(context, "", "")


@router.get("/v2/models/{name}/stats", response_model=Statistics, tags=[_TRITON])
async def model_statistics(context: Context, name: str) -> Response:
    """Of each of the model's versions that is ready."""
    return await version_statistics(context, name, "")


@router.get("/v2/models/{name}/versions/{version}/stats", response_model=Statistics, tags=[_TRITON])
async def version_statistics(context: Context, name: str, version: str) -> Response:
    text = await operations.statistics(context, name, version, Statistics.dump)
    return Response(text, media_type="application/json")
