"""Puts the gate, the routes and the fast path behind uvicorn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from engines.errors import DeviceLost
from service.frontends.connections import DRAIN_SECONDS, KEEP_ALIVE_SECONDS
from service.frontends.http.fast.connection import Connection
from service.frontends.http.fast.frontend import Frontend
from service.frontends.http.gate import Gate, Hosts
from service.frontends.keys import Keys
from service.frontends.server import Server


def uvicorn_config(
    app: ASGIApp,
    server: Server,
    most_connections: int,
    on_device_lost: Callable[[DeviceLost], None],
) -> uvicorn.Config:
    settings = server.settings
    keys = Keys(settings.admin_key, settings.infer_key)
    hosts, models = Hosts(settings), server.models
    frontend = Frontend(
        models.endpoint,
        keys,
        hosts,
        settings.limits,
        server.lifecycle.residents.budget,
        most_connections,
        lambda name, version: models.traffic(name, version) or server.metrics.unrouted,
        on_device_lost,
    )
    connection: Any = partial(Connection, frontend)
    return uvicorn.Config(
        Gate(app, keys, hosts, settings),
        loop="uvloop",
        http=connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
