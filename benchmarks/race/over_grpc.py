"""The three small models over gRPC, on tensorgate and Triton, in interleaved rounds."""

import re
import resource
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.race import workloads
from benchmarks.race.peers import Peer, start
from benchmarks.race.tables import print_table, spread
from benchmarks.race.workloads import Workload
from tests.grpc_calls import outputs_of, request, stub

PEERS = "tensorgate", "triton"
_METHOD = "/inference.GRPCInferenceService/ModelInfer"
_FRAME_BYTES = 5  # Before each message: whether it is compressed, and its length.


class Load(NamedTuple):
    rate: float
    mean_ms: float
    server_us: float  # CPU time for a request, in all of the server's processes.
    client_share: float  # How busy h2load kept its core.


def run(rounds: int, seconds: int, only: list[str]) -> None:
    models = workloads.small()
    cases = [model for model in models if model.name in only or not only]
    loads: dict[tuple[str, str, int], list[Load]] = defaultdict(list)
    with ExitStack() as stack:
        peers = {name: stack.enter_context(start(name, models, grpc=True)) for name in PEERS}
        for model in cases:
            sizes = {name: _check(peer, model) for name, peer in peers.items()}
            for turn in range(rounds):
                for name in PEERS[:: 1 if turn % 2 else -1]:
                    for connections, duration in (32, seconds), (1, 1):
                        load = _load(peers[name], model, sizes[name], connections, duration)
                        loads[model.name, name, connections].append(load)

    def pair(case: str, connections: int, field: str, style: str) -> list[str]:
        rounds = (loads[case, name, connections] for name in PEERS)
        return [format(median(getattr(load, field) for load in each), style) for each in rounds]

    def row(case: str) -> list[str]:
        both = zip(*(loads[case, name, 32] for name in PEERS), strict=True)
        return [
            case,
            *pair(case, 32, "rate", ",.0f"),
            spread([ours.rate / theirs.rate for ours, theirs in both]),
            " / ".join(pair(case, 32, "server_us", ".0f")),
            " / ".join(pair(case, 1, "mean_ms", ".2f")),
            " / ".join(pair(case, 32, "client_share", ".0%")),
        ]

    header = "Times Triton", "CPU a request, µs", "Mean at 1, ms", "h2load's core"
    print_table(["Workload", *PEERS, *header], [row(model.name) for model in cases])


def _check(peer: Peer, workload: Workload) -> int:
    """Ask with different inputs at once, and return the bytes that an answer takes."""

    def ask(seed: int) -> int:
        response = service.ModelInfer(request(workload.name, inputs := workload.inputs(seed)))
        y = outputs_of(response)["y"]
        np.testing.assert_allclose(y, workload.answer(inputs), 1e-3, 1e-3, strict=True)
        return _FRAME_BYTES + response.ByteSize()

    with stub(f"127.0.0.1:{peer.grpc_port}") as service, ThreadPoolExecutor(16) as pool:
        (size,) = set(pool.map(ask, range(32)))
    return size


def _load(
    peer: Peer, workload: Workload, answer_bytes: int, connections: int, seconds: int
) -> Load:
    """Each connection has one call at a time."""
    message = request(workload.name, workload.inputs(0)).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        (body := Path(folder, "body")).write_bytes(len(message).to_bytes(5, "big") + message)
        command = f"h2load -c {connections} -m 1 -D {seconds} -H content-type:application/grpc"
        url = f"http://127.0.0.1:{peer.grpc_port}{_METHOD}"
        server, client = peer.cpu_seconds(), _cpu_of_children()
        report = subprocess.check_output(
            [*command.split(), "-H", "te:trailers", "-d", body, url], text=True
        )
        server, client = peer.cpu_seconds() - server, _cpu_of_children() - client
    peer.wait_until_idle()
    # h2load sees 200 for a gRPC error too, but an error has no message.
    answered = int(_find(r"\((\d+)\) data", report)) // answer_bytes
    assert answered >= int(_find(r"(\d+) done", report)) > 0, report
    mean_ms = 1000 * seconds * connections / answered
    return Load(answered / seconds, mean_ms, 1e6 * server / answered, client / seconds)


def _find(pattern: str, report: str) -> str:
    (found,) = re.findall(pattern, report)
    return found


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
