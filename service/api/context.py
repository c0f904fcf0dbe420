"""What the routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from engines.host import Host
from service.metrics.census import Metrics
from service.models.registry import Registry
from service.repository.mounts import Repository
from service.settings import Settings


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
