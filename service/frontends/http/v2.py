"""The Open Inference Protocol's health and metadata. Inference itself takes the fast path."""

from fastapi import APIRouter
from pydantic import BaseModel

from engines.records.report import Port
from service.errors import Unavailable
from service.frontends.http.context import Context
from service.triton.views import platform_of, served_inputs, served_outputs
from service.version import VERSION

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


class ServerMetadata(BaseModel):
    name: str = "tensorgate"
    version: str = VERSION
    extensions: list[str] = [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "statistics",
        "schedule_policy",
        "parameters",
    ]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


@router.get("")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata()


@router.get("/health/live")
async def server_live(context: Context) -> dict[str, bool]:
    if context.fatal_error:
        raise Unavailable(context.fatal_error)
    return {"live": True}


@router.get("/health/ready")
async def server_ready(context: Context) -> dict[str, bool]:
    """Ready once each model in the store has been tried. Later uploads do not change it."""
    await server_live(context)
    if not context.started:
        raise Unavailable("The server is still loading its models.")
    return {"live": True, "ready": True}  # The specification names one key, KServe reads the other.


@router.get("/models/{name}")
async def model_metadata(context: Context, name: str) -> ModelMetadata:
    return await version_metadata(context, name, "")


@router.get("/models/{name}/versions/{version}")
async def version_metadata(context: Context, name: str, version: str) -> ModelMetadata:
    endpoint, versions = context.models.endpoint(name, version), context.models.versions(name)
    return ModelMetadata(
        name=name,
        versions=[str(each.number) for each in versions if each.endpoint],
        platform=platform_of(endpoint),
        inputs=_tensor_metadata(served_inputs(endpoint)),
        outputs=_tensor_metadata(served_outputs(endpoint)),
    )


@router.get("/models/{name}/ready")
async def model_ready(context: Context, name: str) -> dict[str, str | bool]:
    return await version_ready(context, name, "")


@router.get("/models/{name}/versions/{version}/ready")
async def version_ready(context: Context, name: str, version: str) -> dict[str, str | bool]:
    return {"name": context.models.endpoint(name, version).name, "ready": True}


def _tensor_metadata(served: list[tuple[Port, list[int]]]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=port.name, datatype=str(port.datatype), shape=shape)
        for port, shape in served
    ]
