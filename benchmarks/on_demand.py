"""Measures models on demand: many in a small budget, a first request, and a large store's start.

Usage: python -m benchmarks.on_demand MINILM.onnx
"""

import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from service.store.store import Store
from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server

CPU = "--backend", "onnxruntime"
DENSE = "(float[n, 2048] x) => (float[n, 4096] y) { y = MatMul(x, w) }"


def timed(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def crowded(folder, models=30, clients=16, requests=600):
    rng, expected = np.random.default_rng(0), []
    x = rng.standard_normal((1, 2048), np.float32)
    with Server(folder, *CPU, "--memory-budget", 300) as server:
        for n in range(models):
            weights = rng.standard_normal((2048, 4096), np.float32)
            server.deploy(f"m{n}", proto(DENSE, w=weights))
            expected.append(x @ weights)

        def is_right(n):
            return np.allclose(server.infer(f"m{n}", {"x": x})["y"], expected[n], atol=1e-2)

        with ThreadPoolExecutor(clients) as pool:
            right = sum(pool.map(is_right, random.Random(0).choices(range(models), k=requests)))
        loads = server.metric("tensorgate_model_loads_total") - models
        print(
            f"{models} models of 32 MiB in 300 MiB, {clients} clients: {right} of {requests} "
            f"right, {loads:.0f} loads, a peak of {peak_mib(server):.0f} MiB"
        )


def first_request(folder, path, rounds=9):
    """Two copies of a model take turns in a budget that has room for one."""
    own = onnxruntime.InferenceSession(path).get_inputs()
    inputs = {each.name: np.ones((1, 128), np.int64) for each in own}
    budget, ours, theirs = 1.7 * path.stat().st_size // 2**20, [], []
    with Server(folder, *CPU, "--memory-budget", int(budget)) as server:
        for name in "ab":
            server.deploy(name, path.read_bytes())
        for turn in range(rounds):
            name = "ab"[turn % 2]
            assert not server.record(name)["resident"]
            ours.append(timed(lambda: server.infer(name, inputs)))  # noqa: B023
            theirs.append(timed(lambda: onnxruntime.InferenceSession(path).run(None, inputs)))
    ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
    print(
        f"A first request to an evicted {path.stem}: {statistics.median(ours):.3f} s, and ONNX "
        f"Runtime's load and run {statistics.median(theirs):.3f} s: {ratio:.2f} times"
    )


def large_store(folder, models=1000):
    """Each has an upload and an outcome of its own, made by copying those of the first."""
    with Server(folder, *CPU) as server:
        server.deploy("first", scaler())
    store = Store(server.store)
    source = store.catalog.get("first", 1).source
    ((host, outcome),) = store.artifacts.all_outcomes()[source.key].items()
    for n in range(1, models):
        own = source.model_copy(update={"options": {"rtol": n}})
        store.artifacts.save_outcome(own.key, host, outcome)
        store.catalog.add(f"m{n}", own)
        store.catalog.promote(f"m{n}", 1)
    store.storage.close()

    started = time.perf_counter()
    with Server(folder, *CPU) as server:
        ready = time.perf_counter() - started
        for n in range(1, 300):
            assert server.infer(f"m{n}", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
        with ThreadPoolExecutor() as pool:
            scrape, waits = pool.submit(timed, lambda: server.http.get("/metrics")), []
            while not scrape.done():
                waits.append(timed(lambda: server.http.get("/v2/health/live")))
        print(
            f"{models:,} models: ready after {ready:.1f} s. With 300 called, "
            f"{server.family()[0].num_threads()} threads, and a scrape of {scrape.result():.2f} s "
            f"holds another client up for at most {max(waits):.2f} s"
        )


if __name__ == "__main__":
    for part in large_store, lambda folder: first_request(folder, Path(sys.argv[1])), crowded:
        with tempfile.TemporaryDirectory() as made:
            part(Path(made))
