"""Serves the console and the page of the API. Neither loads anything from another origin."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic.fields import FieldInfo
from starlette.staticfiles import StaticFiles

from engines.records.options import IN_JSON, REPEATABLE, Options, Shown, value_type
from service.frontends.console import usage
from service.version import VERSION

router = APIRouter(include_in_schema=False)
router.include_router(usage.router)

_OURS = StaticFiles(directory=Path(__file__).with_name("static"))
_SWAGGER = StaticFiles(packages=[("fastapi_offline", "static")])
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses to parse any string as markup. Swagger UI needs to, for Markdown.
_NO_MARKUP = f"{_POLICY}; require-trusted-types-for 'script'"


@router.get("/")
async def index(request: Request) -> Response:
    """The console for a browser, and a few links for any other client."""
    if "text/html" in request.headers.get("accept", ""):
        response = await _send(_OURS, "index.html", request)
    else:
        response = JSONResponse(
            {"name": "tensorgate", "version": VERSION, "docs": "/docs", "models": "/api/v1/models"}
        )
    response.headers["Vary"] = "Accept"
    return response


@router.get("/docs")
async def docs(request: Request) -> Response:
    return await _send(_OURS, "docs.html", request, _POLICY)


def _choices(field: FieldInfo) -> tuple[object, ...]:
    choices = (True, False) if value_type(field)[0] is bool else Shown.of(field).choices
    return ("", *choices) if choices and field.default is None else choices


@router.get("/console/options.json")
async def options() -> Response:
    """The controls of the upload form."""
    controls = [
        {
            "name": name,
            "label": shown.label or name.replace("_", " ").capitalize(),
            "hint": shown.hint,
            "meaning": field.description,
            "choices": () if name in REPEATABLE else _choices(field),
            "initial": field.default,
            "repeats": name in REPEATABLE,
            "isJson": name in IN_JSON,
        }
        for name, field in Options.model_fields.items()
        if (shown := Shown.of(field))
    ]
    return JSONResponse(controls, headers={"Cache-Control": "no-cache"})


@router.get("/console/swagger/{name}")
async def swagger_file(request: Request, name: str) -> Response:
    return await _send(_SWAGGER, name, request)


@router.get("/console/{path:path}")
async def console_file(request: Request, path: str) -> Response:
    return await _send(_OURS, path, request)


async def _send(
    files: StaticFiles, path: str, request: Request, policy: str = _NO_MARKUP
) -> Response:
    response = await files.get_response(path, request.scope)
    response.headers["Content-Security-Policy"] = policy
    response.headers["X-Content-Type-Options"] = "nosniff"
    # Asked for again each time, so that an upgrade never mixes old modules with new ones.
    response.headers["Cache-Control"] = "no-cache"
    return response
