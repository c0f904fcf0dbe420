"""A small model on the CPU gets threads only once a run has been long enough to gain by them."""

import numpy as np
import onnx
import psutil
import pytest

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from tests.cases.graphs import proto

TEXT = "(float[n, n] x) => (float[n, n] y) { a = MatMul(x, x)  y = Mul(a, factor) }"


@pytest.mark.parametrize("is_changed", [False, True])
def test_it_is_loaded_again_only_from_the_files_that_it_was_first_loaded_from(tmp_path, is_changed):
    onnx.save(proto(TEXT, factor=np.float32(2)), path := tmp_path / "model.onnx")
    engine = OnnxRuntimeEngine(path, 4, wait_with=[path])
    before = {thread.id for thread in psutil.Process().threads()}
    if is_changed:
        onnx.save(proto(TEXT, factor=np.float32(5)), other := tmp_path / "other.onnx")
        other.replace(path)

    engine.run({"x": np.ones((800, 800), np.float32)}, ["y"])

    assert engine.run({"x": np.ones((1, 1), np.float32)}, ["y"])[0] == 2
    started = {thread.id for thread in psutil.Process().threads()} - before
    assert len(started) == (0 if is_changed else 3)
