"""What the routes work with."""

from typing import Annotated

from fastapi import Depends, Request

from service.frontends.server import Server

__all__ = ["Context", "Server"]


async def _server(request: Request) -> Server:
    server: Server = request.app.state.server
    return server


Context = Annotated[Server, Depends(_server)]
