"""Memory with the three small models loaded, the time to restart, and the hop to a thread."""

import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.race import workloads
from benchmarks.race.peers import start
from benchmarks.race.tables import print_table


def run(rounds: int) -> None:
    models = workloads.small()
    results: dict[str, list[tuple[float, float]]] = {"tensorgate": [], "triton": []}
    with tempfile.TemporaryDirectory() as store:
        with start("tensorgate", models, Path(store)):
            pass
        for _ in range(rounds):
            for name, measured in results.items():
                with start(name, models if name == "triton" else [], Path(store)) as peer:
                    seconds = time.perf_counter() - peer.launched
                    for model in models:
                        peer.check(model, binary=True, requests=1)
                    measured.append((seconds, peer.megabytes()))
    print_table(
        ["Server", "Ready after, s", "Resident MB, all processes"],
        [
            [name, f"{median(s for s, _ in each):.2f}", f"{median(mb for _, mb in each):.0f}"]
            for name, each in results.items()
        ],
    )
    print(f"\nThe hop to a thread and back: {uvloop.run(_hop()) * 1e6:.0f} microseconds")


async def _hop() -> float:
    loop, seconds = asyncio.get_running_loop(), []
    with ThreadPoolExecutor(1) as thread:
        for _ in range(5000):
            back, started = loop.create_future(), time.perf_counter()
            thread.submit(loop.call_soon_threadsafe, back.set_result, None)
            await back
            seconds.append(time.perf_counter() - started)
    return median(seconds)
