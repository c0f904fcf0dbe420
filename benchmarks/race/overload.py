"""Goodput, memory and recovery under far more load than the server can carry."""

import asyncio
import random
import resource
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.race import workloads
from benchmarks.race.peers import Load, Peer, raw_request, start
from benchmarks.race.tables import print_table, spread

_PATIENCE = 5  # Seconds, after which an arriving client gives up.


def run(folder: Path | None, rounds: int, seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    _, mlp, image = workloads.small()
    cases = [(mlp, False, 320), (mlp, False, 3200), (image, False, 320), (image, True, 320)]
    if folder:
        cases.append((workloads.real(folder, "minilm")[0], True, 0))
    header = ["Workload", "Load", "Goodput over peak", "Refused", "Peak MB", "Next answer, s"]
    print_table(header, [_overload(*case, rounds, seconds) for case in cases])


def _overload(
    workload: workloads.Workload, binary: bool, connections: int, rounds: int, seconds: int
) -> list[str]:
    """With no `connections`, clients arrive at ten times the peak rate, answered or not."""
    ratios, refused, waits, request = [], [], [], raw_request(workload, binary, 0)
    with start("tensorgate", [workload]) as peer:
        for _ in range(rounds):
            peak = peer.load(workload, binary, 32, seconds).rate
            peer.wait_until_idle()
            if connections:
                load = peer.load(workload, binary, connections, seconds)
            else:
                load = asyncio.run(_arrivals(peer, request, 10 * peak, seconds))
            ended = time.perf_counter()
            while not asyncio.run(_ask(peer, request)):
                time.sleep(0.01)
            waits.append(time.perf_counter() - ended)
            ratios.append(load.rate / peak)
            refused.append(load.refused / (load.good + load.refused))
            peer.wait_until_idle()
        peer.check(workload, binary)
        return [
            f"{workload.name}, {'binary' if binary else 'JSON'}",
            f"{connections:,} connections" if connections else "arrivals at 10 times the peak",
            spread(ratios),
            f"{median(refused):.0%}",
            f"{peer.peak_megabytes():.0f}",
            f"{max(waits):.2f}",
        ]


async def _arrivals(peer: Peer, request: bytes, rate: float, seconds: float) -> Load:
    clients, due, gaps = [], time.perf_counter(), random.Random(0)
    end = due + seconds
    while (due := due + gaps.expovariate(rate)) < end:
        await asyncio.sleep(due - time.perf_counter())
        clients.append(asyncio.create_task(asyncio.wait_for(_ask(peer, request), _PATIENCE)))
    answers = [client.result() for client in clients if client.done() and not client.exception()]
    return Load(sum(answers), len(answers) - sum(answers), 0, seconds, 0, 0)


async def _ask(peer: Peer, request: bytes) -> bool:
    reader, writer = await asyncio.open_connection("127.0.0.1", peer.port)
    with closing(writer):
        writer.write(request)
        return b" 200 " in await reader.readline()
