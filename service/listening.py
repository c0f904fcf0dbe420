"""Opens the server's ports, for one process or for several."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from service.errors import CannotStart
from service.settings import Settings

_BACKLOG = 2048


def listen(settings: Settings) -> socket.socket:
    """Raises CannotStart."""
    with _explained(settings, settings.port):
        listener = _bind(*_address(settings, settings.port))
        listener.listen(_BACKLOG)
        return listener


class SharedPort:
    """Gives each worker a socket of its own, and Linux spreads new connections over those.

    Workers that took turns at one socket would get them unevenly: the first awake takes a burst.
    """

    def __init__(self, settings: Settings, port: int) -> None:
        # Bound without SO_REUSEPORT, it fails if a server has the port, even one with workers.
        with _explained(settings, port):
            self.claim = _bind(*_address(settings, port))
        # It never listens. From now on it lets our workers in, and keeps other servers out.
        self.claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        self.claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        # Until one socket has listened, Linux goes by what it remembers of the first bind.
        self.open(listening=True).close()

    def open(self, *, listening: bool) -> socket.socket:
        """A socket gets no connections until it listens."""
        own = _bind(self.claim.family, self.claim.getsockname(), shared=True)
        if listening:
            own.listen(_BACKLOG)
        return own


@contextmanager
def reserve_for_grpc(settings: Settings) -> Iterator[str | None]:
    """Give the address that each serving process is to bind, if any. Raises CannotStart.

    gRPC opens its own sockets. It would share a port that is taken, and give each worker another
    one for port 0.
    """
    if (port := settings.grpc_port) is None:
        yield None
        return
    if settings.workers > 1:
        claim = SharedPort(settings, port).claim
    else:
        with _explained(settings, port):
            claim = _bind(*_address(settings, port))
    with claim:
        yield _name_of(claim)


def url_of(listener: socket.socket) -> str:
    return f"http://{_name_of(listener)}"


def _name_of(bound: socket.socket) -> str:
    address, port = bound.getsockname()[:2]
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _address(settings: Settings, port: int) -> tuple[socket.AddressFamily, Any]:
    found = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)
    family, *_, address = found[0]
    is_guarded = settings.admin_key or settings.allow_anonymous
    if not is_guarded and not ipaddress.ip_address(address[0]).is_loopback:
        raise CannotStart(
            f"Anyone who can reach {settings.host} could upload and delete models. Set "
            f"TENSORGATE_ADMIN_KEY, or pass --allow-anonymous."
        )
    return family, address


def _bind(family: socket.AddressFamily, address: Any, *, shared: bool = False) -> socket.socket:
    bound = socket.socket(family)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        if shared:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        if family == socket.AF_INET6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound


@contextmanager
def _explained(settings: Settings, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotStart(f"Cannot listen on {settings.host}:{port}: {cause}.") from None
