"""Puts the gate, the routes and the fast path behind uvicorn."""

import resource
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from engines.errors import DeviceLost
from service.frontends.http.context import Server
from service.frontends.http.fast.connection import Connection
from service.frontends.http.fast.frontend import Frontend
from service.frontends.http.gate import Gate, Hosts, Keys
from service.metrics.traffic import Traffic

_DRAIN_SECONDS, _KEEP_ALIVE_SECONDS = 20, 75
_MOST_DESCRIPTORS, _OWN_DESCRIPTORS = 1 << 16, 1024


def uvicorn_config(
    app: ASGIApp, server: Server, unrouted: Traffic, on_device_lost: Callable[[DeviceLost], None]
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
        _make_room_for_connections(),
        lambda name, version: models.traffic(name, version) or unrouted,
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
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )


def _make_room_for_connections() -> int:
    """Raise the limit on descriptors, and return how many the store and children can spare."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MOST_DESCRIPTORS)
    return limit - min(limit // 4, _OWN_DESCRIPTORS)
