"""The Open Inference Protocol's health and metadata. Inference itself takes the fast path."""

from fastapi import APIRouter

from service.errors import Unavailable
from service.frontends import operations
from service.frontends.http.context import Context
from service.frontends.operations import ModelMetadata, ServerMetadata

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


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
    return operations.model_metadata(context, name, version)


@router.get("/models/{name}/ready")
async def model_ready(context: Context, name: str) -> dict[str, str | bool]:
    return await version_ready(context, name, "")


@router.get("/models/{name}/versions/{version}/ready")
async def version_ready(context: Context, name: str, version: str) -> dict[str, str | bool]:
    return {"name": context.models.endpoint(name, version).name, "ready": True}
