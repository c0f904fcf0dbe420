"""HTTP responses as bytes."""

from collections.abc import Mapping
from http import HTTPStatus

import orjson

from service.protocol.responses import Parts

# A body, the length of its JSON if binary tensors follow that, and its compression.
Encoded = tuple[Parts, int | None, bytes | None]

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_MOST_TO_JOIN = 4096  # Below this, a copy costs less than a write from several buffers.
_CLOSE = b"connection: close\r\n"
_JSON = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n"
_BINARY = (
    b"HTTP/1.1 200 OK\r\ncontent-type: application/octet-stream\r\ncontent-length: %d\r\n"
    b"inference-header-content-length: %d\r\n%b\r\n"
)


def success(encoded: Encoded, keep_alive: bool) -> Parts:
    parts, json_length, encoding = encoded
    size = sum(map(len, parts))
    more = b"" if keep_alive else _CLOSE
    if encoding:
        more += b"content-encoding: %b\r\n" % encoding
    parts = [_BINARY % (size, json_length, more) if json_length else _JSON % (size, more), *parts]
    return [b"".join(parts)] if size < _MOST_TO_JOIN else parts


def failure(status: int, message: str, headers: Mapping[str, str], keep_alive: bool) -> bytes:
    body = orjson.dumps({"error": message})
    fields = {"content-type": "application/json", "content-length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}".encode()
    return head + (b"" if keep_alive else _CLOSE) + b"\r\n" + body
