"""Measure how the CPU time of inference grows with the number of nodes.

Usage: python -m benchmarks.rules_scaling [MODEL.onnx ...]
"""

import gc
import statistics
import sys
import time
from pathlib import Path

from engines.graph import intake
from engines.records.files import ModelFiles
from engines.rules import infer
from tests.cases.graphs import graph
from tests.cases.inference import transformer_like

RUNS = 7


def seconds(model):
    times = []
    for _ in range(RUNS):
        start = time.process_time()
        infer(model)
        gc.collect(0)  # Freeing the solver's objects is part of the cost.
        times.append(time.process_time() - start)
    return statistics.median(times)


def main() -> int:
    print(f"CPU time of infer, median of {RUNS} runs")
    before, worst = None, 0.0
    for blocks in 50, 500, 5000:
        model = graph(transformer_like(blocks))
        now = seconds(model)
        growth = f"  {now / before:.1f} times the one before" if before else ""
        print(f"{len(model.graph):>7,} nodes {now * 1000:>8.0f} ms{growth}")
        before, worst = now, max(worst, now / (before or now))
    del model
    for path in map(Path, sys.argv[1:]):
        model = intake.load(ModelFiles(path)).model
        print(f"{len(model.graph):>7,} nodes {seconds(model) * 1000:>8.0f} ms  {path.name}")
    return 0 if worst <= 12 else 1


if __name__ == "__main__":
    sys.exit(main())
