"""Opens the server's port, for one process or for several."""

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
    with _explained(settings):
        listener = _bind(*_address(settings))
        listener.listen(_BACKLOG)
        return listener


class SharedPort:
    """Gives each worker a socket of its own, and Linux spreads new connections over those.

    Workers that took turns at one socket would get them unevenly: the first awake takes a burst.
    """

    def __init__(self, settings: Settings) -> None:
        # Bound without SO_REUSEPORT, it fails if a server has the port, even one with workers.
        with _explained(settings):
            self._claim = _bind(*_address(settings))
        # It never listens. From now on it lets our workers in, and keeps other servers out.
        self._claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        self._claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)

    def open(self, *, listening: bool) -> socket.socket:
        """A socket gets no connections until it listens."""
        own = _bind(self._claim.family, self._claim.getsockname(), shared=True)
        if listening:
            own.listen(_BACKLOG)
        return own


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _address(settings: Settings) -> tuple[socket.AddressFamily, Any]:
    found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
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
def _explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotStart(f"Cannot listen on {settings.host}:{settings.port}: {cause}.") from None
