"""Who may call what, decided from the headers before any of the body is read."""

import asyncio
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.text import quote
from service.errors import Forbidden, ServiceError, TooSlow
from service.frontends.http.errors import response_for
from service.frontends.keys import Keys
from service.settings import Settings

_OPEN = {"/", "/metrics", "/docs", "/openapi.json", "/favicon.ico"}
_OPEN_FOLDERS = "/v2/health/", "/console/"


class Hosts:
    """With no key, a site that makes its name resolve to loopback could read all that we serve."""

    def __init__(self, settings: Settings) -> None:
        self.is_open = bool(settings.admin_key or settings.infer_key or settings.allow_anonymous)
        self._names = {settings.host.lower(), "0.0.0.0", "::"}
        self._last: bytes | None = None

    def check(self, host: bytes) -> None:
        if self.is_open or host == self._last:
            return
        text = host.decode("latin-1").strip()
        if (name := _host_of(f"//{text}")) not in self._names and not _is_loopback(name):
            raise Forbidden(
                f"With no key, this server answers only as localhost, but was called as "
                f"{quote(text)}. Set TENSORGATE_ADMIN_KEY, or pass --allow-anonymous."
            )
        self._last = host


class Gate:
    """Stands before every route but inference. A route that it does not know is the admin's."""

    def __init__(self, app: ASGIApp, keys: Keys, hosts: Hosts, settings: Settings) -> None:
        self._app, self._keys, self._hosts, self._settings = app, keys, hosts, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path, reads = scope["path"], scope["method"] in ("GET", "HEAD")
        headers = dict(scope["headers"])
        limit = self._settings.limits.body_seconds, "--body-timeout"
        try:
            if b"host" in headers:
                self._hosts.check(headers[b"host"])
            if reads and (path in _OPEN or path.startswith(_OPEN_FOLDERS)):
                pass
            elif (reads and f"{path}/".startswith("/v2/")) or path == "/v2/repository/index":
                self._keys.check_inference(headers.get(b"authorization"))
            else:
                self._keys.check_admin(headers.get(b"authorization"))
                if not reads and not self._keys.guards_admin:
                    self._check_origin(headers)
                limit = self._settings.upload_timeout, "--upload-timeout"
        except ServiceError as error:
            return await response_for(error, path)(scope, receive, send)
        return await self._app(scope, receive if reads else _timed(receive, *limit), send)

    def _check_origin(self, headers: Mapping[bytes, bytes]) -> None:
        """With no key to stop it, a page on any site could make a visitor's browser call us."""
        if (origin := headers.get(b"origin", b"").decode("latin-1")) == "":
            return
        if (
            origin.partition("://")[2].lower()
            != headers.get(b"host", b"").decode("latin-1").lower()
        ):
            raise Forbidden(f"A page from {quote(origin)} may not change this server.")


def _timed(receive: Receive, seconds: float, flag: str) -> Receive:
    """Only time spent waiting for the client counts."""
    loop, is_arriving, left = asyncio.get_running_loop(), True, seconds

    async def timed() -> Message:
        nonlocal is_arriving, left
        if not is_arriving:
            return await receive()
        started = loop.time()
        try:
            message = await asyncio.wait_for(receive(), max(left, 0.01))
        except asyncio.TimeoutError:
            raise TooSlow(f"The body took over {seconds:g} s to arrive ({flag}).") from None
        is_arriving, left = message.get("more_body", False), left - (loop.time() - started)
        return message

    return timed


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.removesuffix(".").rpartition(".")[2] == "localhost"
