"""Checking, uploading, listing, pinning and deleting models."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from engines.errors import NO_SPACE
from engines.records.report import Report
from engines.text import quote
from service.errors import BadRequest
from service.frontends.http.bodies import while_connected
from service.frontends.http.context import Context
from service.frontends.http.errors import Error
from service.frontends.http.openapi import MODEL_BODY
from service.frontends.http.uploads import received
from service.lifecycle.records import ModelChange, ModelList, ModelRecord, VersionRecord
from service.lifecycle.version import Version
from service.lifecycle.views import model_list, model_record, plan_blob, report_blob, version_record
from service.store.catalog import check_name

router = APIRouter(prefix="/api/v1", tags=["Models"])
_VERSION = "/models/{name}/versions/{version}"
_KEEP_ALIVE_SECONDS = 15
_MOST_CHANGE_BYTES = 4096
_CHANGE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": ModelChange.model_json_schema()}},
    }
}


@router.post("/check", openapi_extra=MODEL_BODY)
async def check(context: Context, request: Request) -> Report:
    """Judge a model for a target. The answer is 200 whatever the verdict, and nothing is stored."""
    async with received(context, request) as upload:
        return await while_connected(request, context.lifecycle.children.check(upload))


@router.put(
    "/models/{name}",
    status_code=202,
    openapi_extra=MODEL_BODY,
    responses={
        200: {"model": VersionRecord, "description": "The newest version is the same, and ready."},
        201: {"model": VersionRecord, "description": "With `wait`: ready."},
        409: {
            "model": VersionRecord | Error,
            "description": "With `wait`: held, though not by `promote=manual`. Or it is read-only.",
        },
        422: {"model": VersionRecord, "description": "With `wait`: rejected or quarantined."},
        503: {"model": VersionRecord, "description": "With `wait`: failed."},
        507: {"model": VersionRecord, "description": "With `wait`: failed, for a full disk."},
    },
)
async def upload_model(
    context: Context, request: Request, response: Response, name: str, wait: bool = False
) -> VersionRecord:
    """Add a version. With `wait`, answer only once it is ready, rejected or failed."""
    check_name(name)
    context.registry.check_writable(name)
    async with received(context, request) as upload:
        ready = [version for version in context.models.all_versions() if version.state == "ready"]
        version = await context.registry.add(name, upload)
    if version in ready and version.state == "ready":
        response.status_code = 409 if wait and version.is_held_unasked else 200
    elif wait:
        await context.registry.settle(version)
        context.models.version(name, str(version.number))  # It may have been deleted since.
        response.status_code = _settled_status(version)
    response.headers["Location"] = f"{router.prefix}/models/{name}/versions/{version.number}"
    return version_record(context.lifecycle, version)


def _settled_status(version: Version) -> int:
    if isinstance(version.fault, OSError) and version.fault.errno in NO_SPACE:
        return 507
    if version.state == "ready" and version.is_held_unasked:
        return 409
    return {"ready": 201, "rejected": 422, "quarantined": 422}.get(version.state, 503)


@router.get("/models")
async def list_models(context: Context) -> ModelList:
    return model_list(context.lifecycle)


@router.get("/models/{name}")
async def show_model(context: Context, name: str) -> ModelRecord:
    return model_record(context.lifecycle, name)


@router.patch("/models/{name}", openapi_extra=_CHANGE_BODY)
async def change_model(context: Context, request: Request, name: str) -> ModelRecord:
    """Pin a ready version as the default, to promote it or to roll back. Null ends the pin."""
    change = await _read_change(request)
    await context.registry.pin(name, change.default_version)
    return model_record(context.lifecycle, name)


async def _read_change(request: Request) -> ModelChange:
    """Under any content type, as `curl -d` calls its JSON a form."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_CHANGE_BYTES:
            break
    else:
        with suppress(ValueError):
            return ModelChange.model_validate_json(body.decode("utf-8-sig"))
    raise BadRequest(
        f'Expected {{"default_version": N}}, with a version\'s number or null, but got '
        f"{quote(body.decode(errors='replace'))}."
    )


@router.delete("/models/{name}", status_code=204)
async def delete_model(context: Context, name: str) -> None:
    """Delete every version. Requests in flight finish, and builds are cancelled."""
    await context.registry.delete(name)


@router.get(_VERSION)
async def show_version(context: Context, name: str, version: str) -> VersionRecord:
    return version_record(context.lifecycle, context.models.version(name, version))


@router.delete(_VERSION, status_code=204)
async def delete_version(context: Context, name: str, version: str) -> None:
    await context.registry.delete(name, version)


@router.get(f"{_VERSION}/report", response_model=Report)
async def show_report(context: Context, name: str, version: str) -> Response:
    found = context.models.version(name, version)
    path = await context.registry.intact_file(found, report_blob(found))
    return FileResponse(path, media_type="application/json")


@router.get(f"{_VERSION}/plan", response_class=FileResponse)
async def download_plan(
    context: Context, name: str, version: str, engine: str | None = None
) -> Response:
    """The bytes of a TensorRT plan: by default this server's, or the one whose id is `engine`."""
    found = context.models.version(name, version)
    path = await context.registry.intact_file(
        found, await plan_blob(context.lifecycle, found, engine)
    )
    filename = f"{name}-{version}.plan"
    return FileResponse(path, media_type="application/octet-stream", filename=filename)


@router.get(f"{_VERSION}/events", response_class=StreamingResponse)
async def follow_version(context: Context, name: str, version: str) -> Response:
    """Server-sent events: the version's record at each change, until it has settled."""
    events = _events(context, context.models.version(name, version))
    return StreamingResponse(events, 200, {"Cache-Control": "no-store"}, "text/event-stream")


async def _events(context: Context, version: Version) -> AsyncIterator[bytes]:
    while True:
        changed, is_last = version.next_change(), version.is_settled
        yield b"data: " + version_record(context.lifecycle, version).dump() + b"\n\n"
        if is_last:
            return
        while not changed.is_set():
            try:
                await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_SECONDS)
            except asyncio.TimeoutError:
                yield b": still working\n\n"
