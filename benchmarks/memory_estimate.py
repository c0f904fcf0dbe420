"""Compares the estimate of a run's peak memory with the growth of the process during that run.

Usage: python -m benchmarks.memory_estimate FOLDER [NAME ...]

Each model runs as it is served, in a new process. Growth counts from the end of its load.
"""

import argparse
import re
import sys
import tempfile
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.verification_harness import default_profiles, load, onnxruntime_opener
from engines.describing import describe_ports
from engines.inputs.generation import generate
from engines.memory import give_back_memory, pool_memory
from engines.needs import find_needs
from engines.records.signature import Signature, shapes_of
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rules import infer
from service.serving.sizes import Estimator

MIB = 1 << 20


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def peak(run):
    """The most that the process holds during a run, apart from mapped files."""
    run()  # It maps the pages of the weights that it reads.
    give_back_memory()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    run()
    run()  # The second finds the arena as the first has left it.
    return status("VmHWM") - status("RssFile")


def cases(model):
    """One row and four of the usual shapes, and one row of the largest."""
    (profile,) = default_profiles(model)
    for rows, end in (1, "opt"), (4, "opt"), (1, "max"):
        shapes = {name: list(getattr(bounds, end)) for name, bounds in profile.items()}
        for name, bounds in profile.items():
            if shapes[name]:
                shapes[name][0] = min(max(rows, bounds.min[0]), bounds.max[0])
        yield shapes


def measure(path, folder):
    pool_memory()
    model = load(path)
    facts, graph = infer(model), model.graph
    ports = describe_ports(graph.inputs, facts), describe_ports(graph.outputs, facts)
    needs = find_needs(model, facts)
    if not needs.is_bounded:
        print(f"| {path.stem} | Its sizes depend on data, so it runs under a cap |")
        return []
    estimator = Estimator(Signature(inputs=ports[0], outputs=ports[1], needs=needs))
    engine = onnxruntime_opener(folder)(adapt_for_onnxruntime(model)[0])
    outputs, cells, ratios = [port.name for port in ports[1]], [], []
    drawn = {str(s): (s, generate(model, facts, s, np.random.default_rng(0))) for s in cases(model)}
    give_back_memory()
    loaded = status("RssAnon")
    for shapes, inputs in drawn.values():
        measured = peak(partial(engine.run, inputs, outputs)) - loaded
        ratios.append(estimator.peak_bytes(estimator.sizes(shapes_of(inputs))) / measured)
        shape = "x".join(map(str, next(iter(shapes.values()))))
        cells.append(f"{shape}: {measured / MIB:.1f} MiB, {ratios[-1]:.2f}")
    print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args, ratios = parser.parse_args(), []
    paths = [args.folder / f"{name}.onnx" for name in args.names]
    for path in paths or sorted(args.folder.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as folder, get_context("spawn").Pool(1) as process:
            ratios += process.apply(measure, (path, Path(folder)))
    return int(not all(1 <= ratio <= 3 for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
