"""Puts the routes together."""

from typing import Any

from fastapi import FastAPI
from starlette.types import Lifespan

from service.frontends.console import routes as console
from service.frontends.http import models, repository, statistics, system, v2
from service.frontends.http.errors import Error, install_handlers
from service.frontends.http.openapi import add_inference
from service.frontends.server import Server
from service.version import VERSION


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            document = super().openapi()
            add_inference(document)
            document["components"]["securitySchemes"] = {
                "key": {"type": "http", "scheme": "bearer"}
            }
            document["security"] = [{}, {"key": []}]  # Needed only where the server has one.
        return super().openapi()


def create_app(server: Server, lifespan: Lifespan[FastAPI]) -> FastAPI:
    app = _App(
        title="tensorgate",
        version=VERSION,
        summary="Check, build, verify and serve ONNX models.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses={"default": {"model": Error, "description": "An error, with its cause."}},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.server = server
    for routes in models, statistics, repository, v2, console, system:
        app.include_router(routes.router)
    install_handlers(app)
    return app
