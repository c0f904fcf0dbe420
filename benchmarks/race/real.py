"""MiniLM and ResNet-50 over HTTP, beside ONNX Runtime in process on the same core."""

import os
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime as ort

from benchmarks.race import workloads
from benchmarks.race.peers import LOAD_CORE, SERVER_CORE, start
from benchmarks.race.tables import print_table, spread

_BATCHES = 1, 2, 4, 8, 16, 32


def run(folder: Path, rounds: int, seconds: int) -> None:
    rows = [_race(folder, name, rounds, seconds) for name in ("minilm", "resnet50")]
    print_table(["Model", "Served", "In process", "Its best batch", "Ratio"], rows)


def _race(folder: Path, name: str, rounds: int, seconds: int) -> list[str]:
    workload, session = workloads.real(folder, name)
    inputs = workload.inputs(0)
    trials = [{size: _in_process(session, inputs, size, 1) for size in _BATCHES} for _ in range(3)]
    best = max(_BATCHES, key=lambda size: median(trial[size] for trial in trials))
    served, bare = [], []
    with start("tensorgate", [workload]) as peer:
        peer.check(workload, binary=True)
        for _ in range(rounds):
            bare.append(_in_process(session, inputs, best, seconds))
            load = peer.load(workload, True, 32, seconds)
            assert not load.refused + load.broken, load
            served.append(load.rate)
            peer.wait_until_idle()
    ratios = [ours / theirs for ours, theirs in zip(served, bare, strict=True)]
    return [name, f"{median(served):.1f}", f"{median(bare):.1f}", str(best), spread(ratios)]


def _in_process(
    session: ort.InferenceSession, inputs: workloads.Inputs, size: int, seconds: float
) -> float:
    """Rows a second."""
    feed = {name: np.repeat(array, size, 0) for name, array in inputs.items()}
    os.sched_setaffinity(0, {SERVER_CORE})
    rows, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        session.run(None, feed)
        rows += size
    os.sched_setaffinity(0, {LOAD_CORE})
    return rows / elapsed
