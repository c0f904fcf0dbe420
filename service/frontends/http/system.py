"""What the server says about itself."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from engines.backends.machine import Gpu, TensorRT
from engines.records.targets import TARGETS
from service.frontends.http.context import Context
from service.version import VERSION

router = APIRouter(tags=["Server"])


class Targets(BaseModel):
    auto: str
    buildable: list[str]
    checkable: list[str]


class System(BaseModel):
    version: str
    workers: int
    devices: list[Gpu]
    dla_cores: int
    tensorrt: TensorRT | None
    backends: list[str]
    targets: Targets
    limits: dict[str, int | float]
    advice: str | None = Field(description="What is missing to run on a GPU.")


@router.get("/api/v1/system")
async def system(context: Context) -> System:
    host, settings = context.host, context.settings
    budget = context.lifecycle.residents.budget.total
    return System(
        version=VERSION,
        workers=settings.workers,
        devices=host.machine.gpus,
        dla_cores=host.machine.dla_cores,
        tensorrt=host.machine.tensorrt,
        backends=host.usable,
        targets=Targets(
            auto=host.target("auto").name, buildable=host.buildable, checkable=list(TARGETS)
        ),
        limits={
            "upload_bytes": settings.max_upload_bytes,
            "upload_seconds": settings.upload_timeout,
            "uploads": settings.max_uploads,
            "nodes": settings.max_nodes,
            "nesting": settings.max_nesting,
            **settings.limits.model_dump(),
            "memory_bytes": budget.cpu * settings.workers,
            "gpu_memory_bytes": budget.gpu * settings.workers,
            "builds": settings.max_builds,
            "build_seconds": settings.machine.limits.seconds,
            "build_memory_bytes": settings.machine.limits.memory_bytes,
        },
        advice=host.advice,
    )
