"""Reaches each worker of a server on its own."""

import json
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection

import psutil

from tests.servers import PATIENCE, eventually

REQUEST = json.dumps(
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}
)


def serving(server):
    """The workers that take connections."""
    found = []
    for child in psutil.Process(server.process.pid).children():
        try:
            if any(each.status == psutil.CONN_LISTEN for each in child.net_connections()):
                found.append(child)
        except psutil.Error:
            continue
    return found


def clients_of(worker):
    return {each.raddr.port for each in worker.net_connections() if each.raddr}


class Line:
    """One connection, which stays with the worker that took it."""

    def __init__(self, server):
        self.connection = HTTPConnection(server.url.removeprefix("http://"), timeout=PATIENCE)
        self.ask("GET", "/v2/health/live")
        self.port, self._server = self.connection.sock.getsockname()[1], server

    @cached_property
    def worker(self):
        return next(worker for worker in serving(self._server) if self.port in clients_of(worker))

    def ask(self, method, path, body=None):
        self.connection.request(method, path, body, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        return response.status, json.loads(response.read() or "null")

    def factor(self, name):
        """What a `scaler` multiplies by, or the status if it does not answer."""
        status, body = self.ask("POST", f"/v2/models/{name}/infer", REQUEST)
        return body["outputs"][0]["data"][0] if status == 200 else status

    def close(self):
        self.connection.close()


@contextmanager
def lines(server, workers=2):
    """A line to each worker."""
    with ExitStack() as stack:
        found = {}

        def dial():
            line = stack.enter_context(closing(Line(server)))
            found.setdefault(line.worker, line)
            return len(found) == workers

        eventually(dial, "a connection to each worker")
        yield list(found.values())
