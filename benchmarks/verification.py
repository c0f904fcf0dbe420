"""Verifies ONNX Runtime on the real models with several seeds, or times the verification.

Usage: python -m benchmarks.verification FOLDER [NAME ...] [--seeds 10]
       python -m benchmarks.verification FOLDER resnet50 minilm --time
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.verification_harness import default_profiles, load, onnxruntime_opener
from engines.comparison.differences import worst
from engines.graph.intake import MalformedGraph
from engines.records.options import Options
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rewrites.standard import standardize
from engines.rules import infer
from engines.verification.verifier import verify


class Recorder:
    """An engine that remembers what it was asked."""

    def __init__(self, engine):
        self.engine, self.traits, self.calls = engine, engine.traits, []

    def run(self, inputs, outputs):
        self.calls.append((inputs, outputs))
        return self.engine.run(inputs, outputs)


def seconds(function) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def report_seeds(name, run, seeds) -> bool:
    records = [run(seed) for seed in range(seeds)]
    verdicts = [record.passed for record in records]
    errors = [e for record in records for e in (record.outputs or record.inner).values()]
    error, last = worst(errors), records[-1]
    figure = "unbounded" if error.max_rel_error is None else f"{error.max_rel_error:.1e}"
    print(
        f"{name}: {verdicts.count(True)} passed, {verdicts.count(None)} null, "
        f"{verdicts.count(False)} rejected; worst relative error {figure}, "
        f"{sum('Rounding' in str(record.not_compared) for record in records)} needed noise"
    )
    last = next((record for record in records if record.passed is False), last)
    print("   ", [next(iter(case.shapes.values())) for case in last.cases], last.reason or "")
    return False not in verdicts


def report_time(name, run, recorder) -> bool:
    """The limit is ten times ONNX Runtime's own time for the same inputs, plus 2 s."""
    ours, theirs = [], []
    for _ in range(3):
        recorder.calls.clear()
        ours.append(seconds(lambda: run(0)))
        theirs.append(seconds(lambda: [recorder.engine.run(*call) for call in recorder.calls]))
    took, alone = statistics.median(ours), statistics.median(theirs)
    limit = 10 * alone + 2
    print(f"{name}: verification {took:.2f} s, ONNX Runtime {alone:.2f} s, limit {limit:.2f} s")
    return took < limit


def measure(path: Path, folder: Path, args) -> bool:
    try:
        model, reopen = standardize(load(path)).model, onnxruntime_opener(folder)
    except MalformedGraph as error:
        print(f"{path.stem}: refused before verification. {error}")
        return True
    candidate, _ = adapt_for_onnxruntime(model)
    engine, profiles = reopen(candidate), default_profiles(model)
    facts = infer(model)
    engine = Recorder(engine) if args.time else engine

    def run(seed):
        return verify(model, candidate, engine, reopen, profiles, Options(), seed=seed, facts=facts)

    if args.time:
        return report_time(path.stem, run, engine)
    return report_seeds(path.stem, run, args.seeds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    paths = [args.folder / f"{name}.onnx" for name in args.names]
    results = []
    for path in paths or sorted(args.folder.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(path, Path(folder), args))
        sys.stdout.flush()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
