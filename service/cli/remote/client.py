"""HTTP to a tensorgate server, where every way to fail becomes one sentence."""

import json
import os
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import BaseModel

from engines.text import quote
from service.cli.exits import NO, WRONG_CALL, Failure
from service.store.catalog import check_name
from service.version import VERSION

_Record = TypeVar("_Record", bound=BaseModel)
_ADMIN_KEY, _INFER_KEY = "TENSORGATE_ADMIN_KEY", "TENSORGATE_INFER_KEY"
_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 45  # A stream of events says something every 15.
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


class Refusal(Failure):
    """The server understood, and answered with an error."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, NO if code in (409, 422) or code >= 500 else WRONG_CALL)
        self.code = code


def model_path(name: str, version: int | None = None, root: str = "/api/v1") -> str:
    check_name(name)  # Or a name with slashes would reach another route.
    return f"{root}/models/{name}" + (f"/versions/{version}" if version else "")


class Client:
    def __init__(self, url: str) -> None:
        address = _parse(url)
        self.url = str(address).rstrip("/")
        authorities = ssl.create_default_context()  # The system's, not certifi's.
        self._proxy = _proxy_for(address, authorities)
        self._http = httpx.Client(
            headers={"User-Agent": f"tensorgate/{VERSION}", "Accept-Encoding": "identity"},
            verify=authorities,
            proxy=self._proxy,
            trust_env=False,
            follow_redirects=False,  # The key and the model go only where the user said.
        )

    def get(self, path: str, kind: type[_Record]) -> _Record:
        return self.read(self.request("GET", path).content, kind)

    def read(self, body: bytes, kind: type[_Record]) -> _Record:
        try:
            return kind.model_validate(json.loads(body))
        except (ValueError, RecursionError):
            raise self.stranger(f"answered {_excerpt(body)}") from None

    def request(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        stream: bool = False,
    ) -> httpx.Response:
        variable, key = _key_for(path)
        sent: dict[str, Any] = dict(headers or {})
        if key:
            sent["Authorization"] = b"Bearer " + key
        # The server limits the time of whatever makes it work.
        read = _SILENCE_SECONDS if method == "GET" else None
        timeout = httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS, read=read)
        request = self._http.build_request(
            method, self.url + path, content=body, headers=sent, timeout=timeout
        )
        with self._explaining():
            response = self._http.send(request, stream=stream)
            if response.status_code >= 300:
                raise self._refusal(response, variable, bool(key))
        return response

    def events(self, path: str, kind: type[_Record]) -> Iterator[_Record]:
        response, pending = self.request("GET", path, stream=True), b""
        with self._explaining(), closing(response):
            # Not iter_lines, which also splits at U+2028 in a user's text.
            for chunk in response.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        yield self.read(line.removeprefix(b"data:"), kind)

    def stranger(self, conduct: str) -> Failure:
        return Failure(f"Expected tensorgate {VERSION} at {self.url}, but what is there {conduct}.")

    def _refusal(self, response: httpx.Response, variable: str, has_key: bool) -> Failure:
        code, message = response.status_code, None
        if response.is_redirect and (location := response.headers.get("Location")):
            return Failure(
                f"{self.url} redirects to {quote(location)}, which is not followed. If you trust "
                f"that server, give its address as --url."
            )
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            message = json.loads(response.read())["error"]
        if not isinstance(message, str):
            return self.stranger(f"answered {code} with {_excerpt(response.read())}")
        if code == 401 and not has_key:
            message = f"{self.url} needs a key. Set {variable}."
        elif code in (401, 403) and has_key:
            message = f"{self.url} refused the key in {variable}. {message}"
        return Refusal(message, code)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ProxyError, httpx.ConnectError, httpx.ConnectTimeout) as error:
            if isinstance(cause := _cause(error), ssl.SSLError):
                raise Failure(f"No secure connection to {self.url}: {_words(cause)}.") from None
            if self._proxy:
                raise Failure(f"The proxy for {self.url} failed: {_words(cause)}.") from None
            raise Failure(
                f"No server answers at {self.url}: {_words(cause)}. Start one with `tensorgate "
                f"serve`, or give its address as --url or TENSORGATE_URL."
            ) from None
        except httpx.HTTPError as error:
            raise Failure(f"The connection to {self.url} broke: {_words(_cause(error))}.") from None


def _parse(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url if "://" in url else f"http://{url}")
        if address.userinfo:
            raise Failure(f"The URL may hold no password. Put the key in {_ADMIN_KEY}.")
        is_plain = not {"?", "#"} & set(url) and (address.port or 0) < 2**16
        if address.scheme in ("http", "https") and address.host and is_plain:
            return address
    raise Failure(f"Expected a URL such as http://HOST:8000, but got {quote(url)}.")


def _proxy_for(address: httpx.URL, authorities: ssl.SSLContext) -> httpx.Proxy | None:
    """urllib chooses it, since httpx fails on a variable that does not even concern this URL."""
    proxy = getproxies().get(address.scheme)
    if not proxy or _LOOPBACK.fullmatch(address.host) or proxy_bypass(address.netloc.decode()):
        return None
    with suppress(httpx.InvalidURL):
        route = httpx.URL(proxy if "://" in proxy else f"http://{proxy}")
        if route.scheme in ("http", "https") and route.host and (route.port or 0) < 2**16:
            return httpx.Proxy(route, ssl_context=authorities if route.scheme == "https" else None)
    raise Failure(f"Expected an http or https URL in {address.scheme}_proxy.")


def _key_for(path: str) -> tuple[str, bytes]:
    """The variable to take the key from, and its value. A server may have one key for both uses."""
    order = (_INFER_KEY, _ADMIN_KEY) if path.startswith("/v2") else (_ADMIN_KEY, _INFER_KEY)
    for variable in order:
        if key := os.environ.get(variable, "").strip():
            if not key.isprintable():
                raise Failure(f"{variable} has a character that no header can carry.")
            return variable, key.encode()
    return order[0], b""


def _cause(error: BaseException) -> BaseException:
    """The innermost error says it most plainly."""
    while inner := error.__cause__ or next(
        (each for each in error.args if isinstance(each, BaseException)), None
    ):
        error = inner
    return error


def _words(error: BaseException) -> str:
    return str(getattr(error, "strerror", None) or error).strip().rstrip(".")[:200]


def _excerpt(body: bytes) -> str:
    return quote(body[:80].decode(errors="replace").strip()) if body else "nothing"
