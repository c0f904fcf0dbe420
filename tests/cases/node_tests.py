"""ONNX's own node tests. Generating them is slow, so they are cached for each onnx version."""

import functools
import pickle
import random
import warnings
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import onnx
from filelock import FileLock

CACHE = Path(__file__).parents[2] / ".cache"


@dataclass(frozen=True)
class NodeTest:
    name: str
    serialized: bytes
    inputs: list  # In the order of the graph's inputs; arrays, but for sequences and optionals.
    outputs: list
    rtol: float
    atol: float

    def model(self):
        """A fresh copy on each call."""
        return onnx.ModelProto.FromString(self.serialized)


@functools.cache
def node_tests():
    CACHE.mkdir(exist_ok=True)
    path = CACHE / f"node-tests-{onnx.__version__}.pickle"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(_generate()))
            partial.replace(path)
    return [NodeTest(*fields) for fields in pickle.loads(path.read_bytes())]


def sample(count, seed=0):
    return random.Random(seed).sample(node_tests(), count)


def small_sample(count):
    """Leaves out the functions that expand to many nodes, which would take most of the time."""
    tests = sample(len(node_tests()))
    return list(islice((test for test in tests if len(test.model().graph.node) <= 12), count))


def _generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    return [
        (
            case.name,
            case.model.SerializeToString(),
            *([_plain(value) for value in values] for values in case.data_sets[0]),
            case.rtol,
            case.atol,
        )
        for case in cases
    ]


def _plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
