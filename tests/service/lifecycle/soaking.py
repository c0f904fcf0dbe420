"""Wear for a server, shared by the short test and benchmarks/soak.py."""

import gzip
import json
import random
import socket
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple

import numpy as np
import psutil

from tests.cases.graphs import proto
from tests.cases.small import counter, scaler
from tests.servers import PATIENCE

MIB = 1 << 20
JSON_LENGTH = "Inference-Header-Content-Length"


class Footprint(NamedTuple):
    mebibytes: float
    descriptors: int
    threads: int


def footprint(server):
    process = psutil.Process(server.process.pid)
    return Footprint(process.memory_info().rss / MIB, process.num_fds(), process.num_threads())


def heavy(mebibytes):
    """Its weights are in many small pieces, which is what an allocator is loath to give back."""
    rng, layers = np.random.default_rng(0), mebibytes * 16
    weights = {f"w{i}": rng.standard_normal((128, 128), np.float32) / 11 for i in range(layers)}
    chain = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(layers))
    return proto(f"(float[n, 128] t0) => (float[n, 128] t{layers}) {{ {chain} }}", **weights)


def load_and_unload(server, name, rounds):
    """Cycle a `heavy` model, with a request in each round. It ends unloaded."""
    body = {"inputs": [{"name": "t0", "datatype": "FP32", "shape": [1, 128], "data": [1] * 128}]}
    for _ in range(rounds):
        server.http.post(f"/v2/repository/models/{name}/load").raise_for_status()
        server.http.post(f"/v2/models/{name}/infer", json=body).raise_for_status()
        server.http.post(f"/v2/repository/models/{name}/unload").raise_for_status()


def deploy_for_mixture(server):
    server.deploy("scaler", scaler())
    server.deploy("counter", counter(), target="cpu")


def send_mixture(server, count, seed=0, clients=4):
    """Send good, bad and abandoned requests, check each answer, and count them by kind."""
    address = server.url.removeprefix("http://")

    def client(index):
        kinds = random.Random(f"{seed} {index}").choices(KINDS, k=count // clients)
        with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
            for kind in kinds:
                kind.send(connection)
        return Counter(kind.name for kind in kinds)

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients)), Counter())


class Answered(NamedTuple):
    name: str
    status: int
    body: bytes
    headers: dict = {}
    route: str = "/v2/models/scaler/infer"

    def send(self, connection):
        connection.request("POST", self.route, self.body, self.headers)
        response = connection.getresponse()
        answer = response.read()
        assert response.status == self.status, (self.name, response.status, answer[:200])


class Abandoned(NamedTuple):
    """It has a connection of its own, which ends with a reset or, if `polite`, a close."""

    name: str
    start: str
    body: bytes
    missing: int = 0
    polite: bool = False

    def send(self, connection):
        length = len(self.body) + self.missing
        head = f"{self.start} HTTP/1.1\r\nHost: {connection.host}:{connection.port}\r\n"
        with socket.create_connection((connection.host, connection.port)) as peer:
            peer.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + self.body)
            if not self.polite:
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _request(name="x", datatype="FP32", shape=(1, 2), **content):
    tensor = {"name": name, "datatype": datatype, "shape": shape, **content}
    return json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()


_SMALL = _request(data=[1, 2])
_HEAD = _request(shape=(16384, 2), parameters={"binary_data_size": 131072})
_STEPS = _request("steps", "INT64", (), data=[2000])
_INFER = "POST /v2/models/scaler/infer"
KINDS = [
    Answered("JSON", 200, _SMALL),
    Answered("binary", 200, _HEAD + bytes(131072), {JSON_LENGTH: str(len(_HEAD))}),
    Answered("gzip", 200, gzip.compress(_SMALL), {"Content-Encoding": "gzip"}),
    Answered("loop", 200, _STEPS, route="/v2/models/counter/infer"),
    Answered("cut JSON", 400, _SMALL[:-9]),
    Answered("wrong shape", 400, _request(shape=(1, 3), data=[1, 2, 3])),
    Answered("short tensor", 400, _HEAD + bytes(65536), {JSON_LENGTH: str(len(_HEAD))}),
    Answered("cut gzip", 400, gzip.compress(_SMALL)[:-12], {"Content-Encoding": "gzip"}),
    Answered("unknown model", 404, _SMALL, route="/v2/models/absent/infer"),
    Abandoned("left in the body", _INFER, bytes(65536), missing=65536),
    Abandoned("closed in the body", _INFER, bytes(65536), missing=65536, polite=True),
    Abandoned("left in the run", "POST /v2/models/counter/infer", _STEPS),
    Abandoned("closed in the run", "POST /v2/models/counter/infer", _STEPS, polite=True),
    Abandoned("left in an upload", "PUT /api/v1/models/half", bytes(65536), missing=65536),
]
