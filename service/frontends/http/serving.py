"""Puts the gate, the routes and the fast path behind uvicorn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from engines.errors import DeviceLost
from service.frontends.http.context import Server
from service.frontends.http.fast.connection import Connection
from service.frontends.http.fast.frontend import Frontend
from service.frontends.http.gate import Gate, Keys
from service.metrics.traffic import Traffic

_DRAIN_SECONDS, _KEEP_ALIVE_SECONDS = 20, 75


def uvicorn_config(
    app: ASGIApp, server: Server, unrouted: Traffic, on_device_lost: Callable[[DeviceLost], None]
) -> uvicorn.Config:
    settings = server.settings
    keys = Keys(settings.admin_key, settings.infer_key)
    frontend = Frontend(server.models.endpoint, keys, settings.limits, unrouted, on_device_lost)
    connection: Any = partial(Connection, frontend)
    return uvicorn.Config(
        Gate(app, keys, settings),
        loop="uvloop",
        http=connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
