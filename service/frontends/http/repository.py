"""Triton's extensions for model configurations and repositories, and refusals of the others."""

import asyncio
from contextlib import nullcontext
from typing import Any, NoReturn

from fastapi import APIRouter, Request

from service.errors import BadRequest, TooLarge
from service.frontends import operations
from service.frontends.http.bodies import check_uncompressed, too_large
from service.frontends.http.context import Context
from service.limits import MIB
from service.protocol.heads import NO_SHARED_MEMORY
from service.settings import Settings
from service.triton import views
from service.triton.loading import load_model
from service.triton.messages import parse_load, wants_only_ready

router = APIRouter(prefix="/v2", tags=["Triton's extensions"])


def _json_body(**properties: Any) -> dict[str, Any]:
    """For the OpenAPI document: FastAPI would refuse the Content-Types that these clients send."""
    schema = {"type": "object", "properties": properties}
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


@router.get("/models/{name}/config")
async def model_config(context: Context, name: str) -> dict[str, Any]:
    return await version_config(context, name, "")


@router.get("/models/{name}/versions/{version}/config")
async def version_config(context: Context, name: str, version: str) -> dict[str, Any]:
    return views.model_config(context.models.endpoint(name, version))


@router.post("/repository/index", openapi_extra=_json_body(ready={"type": "boolean"}))
async def repository_index(context: Context, request: Request) -> list[views.IndexEntry]:
    """Every version with its state, and every model of the repository that was refused."""
    if (body := await _read_body(request, MIB)) is None:
        raise TooLarge("A request for the index may take at most 1 MiB.")
    return await operations.index(context, only_ready=wants_only_ready(body))


@router.post(
    "/repository/models/{name}/load",
    openapi_extra=_json_body(
        parameters={"type": "object", "additionalProperties": {"type": "string"}}
    ),
)
async def load(context: Context, request: Request, name: str) -> dict[str, str]:
    """Load or reload, and answer once the model serves.

    The parameters are `config`, a model configuration in JSON, and `file:1/model.onnx` and the
    like, in base64.
    """
    with nullcontext() if _is_small(request) else context.uploads.slot():
        asked = await asyncio.to_thread(parse_load, await _read_load(request, context.settings))
        await load_model(context.lifecycle, context.repository, name, asked)
    return {}


@router.post("/repository/models/{name}/unload")
async def unload(context: Context, name: str) -> dict[str, str]:
    """Answer once the memory is back. As in Triton, a model that is not loaded is no error."""
    await operations.unload(context, name)
    return {}


def _is_small(request: Request) -> bool:
    length = int(request.headers.get("content-length", 0))
    return length <= operations.SMALL_LOAD_BYTES and "transfer-encoding" not in request.headers


async def _read_load(request: Request, settings: Settings) -> bytearray:
    """It is held in memory, so the limit on requests binds it as well as that on uploads."""
    most, kind = min(
        (settings.limits.request_bytes, "request"), (settings.max_upload_bytes, "upload")
    )
    if (body := await _read_body(request, most)) is None:
        raise too_large(kind, most)
    return body


async def _read_body(request: Request, most: int) -> bytearray | None:
    """None as soon as it is known to be too large."""
    check_uncompressed(request.headers.get("content-encoding", ""))
    if int(request.headers.get("content-length", 0)) > most:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            return None
    return body


def _refuse(path: str, reason: str) -> None:
    async def refusal() -> NoReturn:
        raise BadRequest(reason)

    router.add_api_route(
        path, refusal, methods=["GET", "POST"], response_model=None, include_in_schema=False
    )


_refuse("/systemsharedmemory/{rest:path}", NO_SHARED_MEMORY)
_refuse("/cudasharedmemory/{rest:path}", NO_SHARED_MEMORY)
_refuse("/trace/setting", operations.NO_TRACING)
_refuse("/models/{name}/trace/setting", operations.NO_TRACING)
_refuse("/logging", operations.NO_LOGGING)
