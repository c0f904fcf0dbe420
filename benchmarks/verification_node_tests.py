"""Counts false rejections and missed faults on the ONNX node tests that ONNX Runtime passes.

Usage: python -m benchmarks.verification_node_tests [PART_OF_A_NAME]

Each test is verified with its own inputs as the sample, and with generated inputs. A test of a
single node is also verified on a backend that spoils its results.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.verification_harness import default_profiles, onnxruntime_opener
from engines.errors import EngineError
from engines.graph import intake
from engines.records.options import Options
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.verification.verifier import verify
from tests.cases.node_tests import node_tests

SPOILT = "spoilt"


def _spoil(x):
    if x.dtype == object:
        return x + "?"
    with np.errstate(all="ignore"):
        return ~x if x.dtype.kind in "biu" else np.nan_to_num(x.astype(float)) * 2 + 1


class Spoilt:
    """An engine whose every result is wrong."""

    def __init__(self, engine, spoil=_spoil):
        self.engine, self.traits, self.spoil = engine, engine.traits, spoil

    def run(self, inputs, outputs):
        return [np.asarray(self.spoil(x), x.dtype) for x in self.engine.run(inputs, outputs)]


def verify_node_test(test, folder: Path):
    """The record of each kind of run, or none if ONNX Runtime fails the test."""
    proto = test.model()
    if not all(isinstance(x, np.ndarray | np.generic) for x in (*test.inputs, *test.outputs)):
        return {}
    sample = {i.name: _array(x) for i, x in zip(proto.graph.input, test.inputs, strict=True)}
    reopen = onnxruntime_opener(folder)
    try:
        model = intake.from_proto(proto).model
        candidate, _ = adapt_for_onnxruntime(model)
        engine = reopen(candidate)
        results = engine.run(sample, [value.name for value in model.graph.outputs])
    except EngineError:
        return {}
    if not all(_close(x, _array(y), test) for x, y in zip(results, test.outputs, strict=True)):
        return {}
    profiles = default_profiles(model)
    runs = {"sample": (engine, sample), "generated": (engine, None)}
    if len(model.graph) == 1:
        runs[SPOILT] = Spoilt(engine), sample
    return {
        kind: verify(
            model, candidate, backend, reopen, profiles, Options(), [inputs] if inputs else []
        )
        for kind, (backend, inputs) in runs.items()
    }


def _array(value):
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _close(actual, expected, test):
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.dtype == object:
        return bool((actual == expected).all())
    return np.allclose(actual.astype(float), expected.astype(float), test.rtol, test.atol, True)


def main() -> int:
    part, counts = "".join(sys.argv[1:]), Counter()
    for test in [test for test in node_tests() if part in test.name]:
        with tempfile.TemporaryDirectory() as folder:
            for origin, record in verify_node_test(test, Path(folder)).items():
                counts[origin, record.passed] += 1
                if record.passed is not (origin != SPOILT):
                    print(f"{test.name} ({origin}): {record.passed}. {record.reason}", flush=True)
    for origin in ("sample", "generated", SPOILT):
        passed, null, rejected = (counts[origin, verdict] for verdict in (True, None, False))
        print(f"{origin}: {passed} passed, {null} not compared, {rejected} rejected")
    return 1 if counts["sample", False] or counts["generated", False] else 0


if __name__ == "__main__":
    sys.exit(main())
