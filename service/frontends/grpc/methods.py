"""The calls about the server and its models. Each takes a request, and gives a response."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any, Literal, NamedTuple

import msgspec
from google.protobuf import json_format

from engines.text import quote
from service.errors import BadRequest, NotFound, Unavailable
from service.frontends import operations
from service.frontends.grpc.messages import inference, value_of
from service.frontends.server import Server
from service.protocol.heads import NO_SHARED_MEMORY
from service.triton import views
from service.triton.loading import load_model
from service.triton.messages import Load, parse_load


class Method(NamedTuple):
    handle: Callable[[Server, Any], Awaitable[Any]]  # It may give the response as bytes.
    key: Literal["inference", "admin"] | None = "inference"


async def _server_live(server: Server, _: Any) -> Any:
    return inference.ServerLiveResponse(live=not server.fatal_error)


async def _server_ready(server: Server, _: Any) -> Any:
    return inference.ServerReadyResponse(ready=server.is_ready)


async def _server_metadata(server: Server, _: Any) -> Any:
    return inference.ServerMetadataResponse(**operations.ServerMetadata().model_dump())


async def _model_ready(server: Server, request: Any) -> Any:
    try:
        server.models.endpoint(request.name, request.version)
    except (NotFound, Unavailable):
        return inference.ModelReadyResponse(ready=False)
    return inference.ModelReadyResponse(ready=True)


async def _model_metadata(server: Server, request: Any) -> Any:
    metadata = operations.model_metadata(server, request.name, request.version)
    return inference.ModelMetadataResponse(**metadata.model_dump())


async def _model_config(server: Server, request: Any) -> Any:
    config = views.model_config(server.models.endpoint(request.name, request.version))
    response = inference.ModelConfigResponse()
    for field, value in config.items():
        # We read what Triton would not, such as two version policies. Its message cannot say that.
        with suppress(json_format.ParseError):
            json_format.ParseDict({field: value}, response.config, ignore_unknown_fields=True)
    return response


async def _model_statistics(server: Server, request: Any) -> bytes:
    def write(statistics: operations.Statistics) -> bytes:
        response = inference.ModelStatisticsResponse(**statistics.model_dump())
        return bytes(response.SerializeToString())

    return await operations.statistics(server, request.name, request.version, write)


async def _index(server: Server, request: Any) -> Any:
    _check_repository(request)
    entries = await operations.index(server, only_ready=request.ready)
    return inference.RepositoryIndexResponse(models=[entry.model_dump() for entry in entries])


async def _load(server: Server, request: Any) -> Any:
    _check_repository(request)
    is_small = request.ByteSize() <= operations.SMALL_LOAD_BYTES
    with nullcontext() if is_small else server.uploads.slot():
        asked = await asyncio.to_thread(_read_load, request)
        await load_model(server.lifecycle, server.repository, request.model_name, asked)
    return inference.RepositoryModelLoadResponse()


def _read_load(request: Any) -> Load:
    """By way of JSON, in which bytes become base64, so that it is checked as over HTTP."""
    parameters = {key: value_of(parameter) for key, parameter in request.parameters.items()}
    for key, value in parameters.items():
        kind, field = (bytes, "bytes_param") if key.startswith("file:") else (str, "string_param")
        if not isinstance(value, kind):
            raise BadRequest(f"Expected the parameter {quote(key)} to be a {field}.")
    return parse_load(msgspec.json.encode({"parameters": parameters}))


async def _unload(server: Server, request: Any) -> Any:
    _check_repository(request)
    await operations.unload(server, request.model_name)
    return inference.RepositoryModelUnloadResponse()


def _check_repository(request: Any) -> None:
    if name := request.repository_name:
        raise BadRequest(f"The server has one repository, with no name, but got {quote(name)}.")


LOAD = "RepositoryModelLoad"
METHODS = {
    "ServerLive": Method(_server_live, key=None),
    "ServerReady": Method(_server_ready, key=None),
    "ServerMetadata": Method(_server_metadata),
    "ModelReady": Method(_model_ready),
    "ModelMetadata": Method(_model_metadata),
    "ModelConfig": Method(_model_config),
    "ModelStatistics": Method(_model_statistics),
    "RepositoryIndex": Method(_index),
    LOAD: Method(_load, key="admin"),
    "RepositoryModelUnload": Method(_unload, key="admin"),
}
REFUSALS = {
    "TraceSetting": operations.NO_TRACING,
    "LogSettings": operations.NO_LOGGING,
    **{
        f"{memory}SharedMemory{action}": NO_SHARED_MEMORY
        for memory in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    },
}
