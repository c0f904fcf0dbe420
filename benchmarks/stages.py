"""What one more stage costs on the CPU: a small graph whole, and cut in two, in one run.

Usage: python -m benchmarks.stages
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.staged import OpenStage, StagedEngine
from engines.graph.saving import save
from tests.cases.graphs import proto
from tests.engines.staging.staging import check

ROUNDS, RUNS = 15, 500
GRAPH = """(float[n, 256] x) => (float[n, 256] y) {
    a = MatMul(x, w)  b = Relu(a)  [second] y = MatMul(b, w)
}"""


def seconds_a_run(engine, feed):
    started = time.perf_counter()
    for _ in range(RUNS):
        engine.run(feed, ["y"])
    return (time.perf_counter() - started) / RUNS


def main():
    rng = np.random.default_rng(0)
    model = proto(GRAPH, w=rng.standard_normal((256, 256), np.float32))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graphs = check(folder, model, ["second"]).graphs
        whole = OnnxRuntimeEngine(save(graphs.final.model, folder / "whole"))
        first, second = (
            OnnxRuntimeEngine(save(part.model, folder / str(index)))
            for index, part in enumerate(graphs.staged.parts)
        )
        staged = StagedEngine([OpenStage(first, ["x"], ["b"]), OpenStage(second, ["b"], ["y"])])
    for rows in 1, 32:
        feed = {"x": rng.standard_normal((rows, 256), np.float32)}
        rounds = [[seconds_a_run(each, feed) for each in (whole, staged)] for _ in range(ROUNDS)]
        one, two = (statistics.median(column) * 1e6 for column in zip(*rounds, strict=True))
        print(
            f"{rows:>2} rows: {one:.1f} us whole, {two:.1f} us in two stages, {two - one:+.1f} us"
        )


if __name__ == "__main__":
    main()
