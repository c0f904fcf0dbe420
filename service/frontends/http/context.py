"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from engines.backends.host import Host
from service.lifecycle.registry import Registry
from service.metrics.collection import Metrics
from service.settings import Settings
from service.triton.mounts import Repository


@dataclass
class Server:
    settings: Settings
    host: Host
    registry: Registry
    repository: Repository
    metrics: Metrics
    started: bool = False
    fatal_error: str | None = None


async def _server(request: Request) -> Server:
    server: Server = request.app.state.server
    return server


Context = Annotated[Server, Depends(_server)]
