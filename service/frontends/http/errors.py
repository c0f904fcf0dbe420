"""Turns every failure into `{"error": ...}`, the only form that Triton's clients can read."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from engines.errors import EngineError
from engines.text import quote
from service.errors import Kind, NoRoom, QueueFull, ServiceError, TooSlow, Unauthorized
from service.frontends import failures
from service.store.catalog import bad_name

_MODELS = "/api/v1/models/"
STATUSES: dict[Kind, int] = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not found": 404,
    "too slow": 408,
    "conflict": 409,
    "too large": 413,
    "unsupported": 415,
    "model refused": 422,
    "bug": 500,
    "unavailable": 503,
    "run timeout": 504,
    "disk full": 507,
}
_HEADERS = {
    Unauthorized: {"www-authenticate": "Bearer"},
    TooSlow: {"connection": "close"},
    QueueFull: {"retry-after": "1"},
    NoRoom: {"retry-after": "1"},
}


class Error(BaseModel):
    error: str


def explain(error: Exception, path: str) -> tuple[int, str]:
    """The status and message to answer with."""
    kind, message = failures.explain(error, path)
    return STATUSES[kind], message


def headers_of(error: Exception) -> dict[str, str]:
    return next((fields for kind, fields in _HEADERS.items() if isinstance(error, kind)), {})


def response_for(error: Exception, path: str) -> JSONResponse:
    status, message = explain(error, path)
    return JSONResponse({"error": message}, status, headers_of(error))


def install_handlers(app: FastAPI) -> None:
    expected = ServiceError, EngineError, HTTPException, RequestValidationError, ClientDisconnect
    for kind in (*expected, OSError, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> JSONResponse:
    path, headers = request.scope["path"], None
    if isinstance(error, HTTPException) and request.method == "PUT" and path.startswith(_MODELS):
        status, message = 400, str(bad_name(path.removeprefix(_MODELS)))  # It has a slash in it.
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        message = f"There is no route {request.method} {quote(path)}; /docs lists the routes."
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status = 400
        message = f"{fault['loc'][-1]}: {fault['msg']}, but got {quote(fault.get('input'))}."
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "The client left before it had its answer."
    else:
        return response_for(error, path)
    return JSONResponse({"error": message}, status, headers)
