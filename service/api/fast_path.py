"""Answers inference requests as raw ASGI, ahead of FastAPI's router, which would halve them."""

from collections.abc import Callable
from time import perf_counter

import orjson
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.errors import DeviceLost
from service.api.bodies import check_encoding, too_large
from service.api.errors import explain
from service.errors import NotFound
from service.metrics.traffic import Traffic
from service.models.registry import Registry
from service.protocol.inference import decode_request, encode_response

_PREFIX, _SUFFIX = "/v2/models/", "/infer"
_JSON_LENGTH = b"inference-header-content-length"
_JSON = b"content-type", b"application/json"
_BINARY = b"content-type", b"application/octet-stream"


class _ClientGone(Exception):
    pass


class FastPath:
    def __init__(
        self,
        rest: ASGIApp,
        registry: Registry,
        unrouted: Traffic,
        most_bytes: int,
        on_device_lost: Callable[[DeviceLost], None],
    ) -> None:
        self._rest, self._registry, self._unrouted = rest, registry, unrouted
        self._most_bytes, self._on_device_lost = most_bytes, on_device_lost

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope.get("path", "")
        if not (path.endswith(_SUFFIX) and path.startswith(_PREFIX) and scope["method"] == "POST"):
            return await self._rest(scope, receive, send)

        started, traffic, status = perf_counter(), self._unrouted, 200
        try:
            json_length = self._read_headers(scope)
            message = await receive()
            body = message.get("body")
            if body is None or message.get("more_body") or len(body) > self._most_bytes:
                body = await self._read_rest(body, message.get("more_body", False), receive)

            # Nothing is awaited until the run is queued, so the runner cannot be closed first.
            name, versioned, version = path[len(_PREFIX) : -len(_SUFFIX)].partition("/versions/")
            if versioned and not version:
                raise NotFound("The route names no version.")
            runner = self._registry.runner(name, version)
            traffic, contract = runner.traffic, runner.contract
            request = decode_request(body, json_length, contract)
            results = await runner.run(request.inputs, request.outputs)
            parts, split = encode_response(name, runner.version, request, results, contract)
            body = b"".join(parts)
        except _ClientGone:
            return None
        except Exception as error:
            if isinstance(error, DeviceLost):
                self._on_device_lost(error)
            status, reason = explain(error, path)
            body, split = orjson.dumps({"error": reason}), None

        length = b"content-length", b"%d" % len(body)
        headers = (_BINARY, length, (_JSON_LENGTH, b"%d" % split)) if split else (_JSON, length)
        if status == 200:
            traffic.count_success(perf_counter() - started, 0, 0)
        else:
            traffic.count_failure(status, perf_counter() - started)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": body})

    def _read_headers(self, scope: Scope) -> bytes | None:
        json_length = None
        for name, value in scope["headers"]:
            if name == _JSON_LENGTH:
                json_length = value
            elif name == b"content-length" and int(value) > self._most_bytes:
                raise too_large("request", self._most_bytes)
            elif name == b"content-encoding":
                check_encoding(value.decode("latin-1"))
        return json_length

    async def _read_rest(self, chunk: bytes | None, more: bool, receive: Receive) -> bytes:
        chunks, size = [], 0
        while chunk is not None:
            chunks.append(chunk)
            size += len(chunk)
            if size > self._most_bytes:
                raise too_large("request", self._most_bytes)
            if not more:
                return b"".join(chunks)
            message = await receive()
            chunk, more = message.get("body"), message.get("more_body", False)
        raise _ClientGone
