"""HTTP by hand, for what a client library would not send."""

import http.client
import json
import socket
from typing import NamedTuple

from tests.servers import PATIENCE


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def error(self):
        return json.loads(self.body)["error"]

    @property
    def data(self):
        return json.loads(self.body)["outputs"][0]["data"]


def head(method, path, **headers):
    fields = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode()


def post(path, document, **headers):
    body = json.dumps(document).encode()
    return head("POST", path, Content_Length=len(body), **headers) + body


class Wire:
    def __init__(self, server, first=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.http.base_url.port), PATIENCE)
        self._file = self.socket.makefile("rb")
        self.send = self.socket.sendall
        self.send(first)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def read(self):
        status = int(self._file.readline().split()[1])
        headers = http.client.parse_headers(self._file)
        return Answer(status, headers, self._file.read(int(headers.get("content-length", 0))))

    def is_closed(self):
        return self._file.read(1) == b""
