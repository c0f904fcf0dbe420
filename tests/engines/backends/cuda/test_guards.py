"""A request that a CPU refuses gets no answer from a GPU either."""

from contextlib import closing

import numpy as np
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose

from engines.backends.cuda.guards import guard
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.errors import BadInput
from engines.graph.saving import save
from tests.cases.graphs import graph, proto
from tests.engines.backends.cuda.loading import cuda_gpu

X = np.arange(12, dtype=np.float32).reshape(3, 4)
# The indices' type, the nodes, the opset, indices that are good, and indices that are bad.
CASES = {
    "gather": ("int64[k]", "y = Gather(x, i)", 18, [[2, -3], []], [[0, 3], [-4], [2**63 - 1]]),
    "last-axis": ("int32[k]", "y = Gather<axis=-1>(x, i)", 18, [[3, -4]], [[4], [-5]]),
    "scalar": ("int64", "y = Gather(x, i)", 18, [2], [3]),
    "opset-7": ("int64[k]", "y = Gather(x, i)", 7, [[2]], [[3]]),
    "elements": ("int64[1,k]", "y = GatherElements<axis=1>(x, i)", 18, [[[3, 0]]], [[[4, 0]]]),
    "tuples": ("int64[k,2]", "y = GatherND(x, i)", 18, [[[2, 3], [-3, -4]]], [[[3, 2]], [[0, 4]]]),
    "any-tuples": ("int64[k,j]", "y = GatherND(x, i)", 18, [[[2]], [[2, 3]]], [[[3]], [[0, 4]]]),
    "batched": ("int64[k,1]", "y = GatherND<batch_dims=1>(x, i)", 18, [[[3]] * 3], [[[4]] * 3]),
    "scatter": ("int64[3,1]", "y = ScatterND(x, i, x)", 18, [[[2], [0], [1]]], [[[3], [0], [1]]]),
    "lengths": ("int64[4]", "y = ReverseSequence(x, i)", 18, [[3, 2, 1, 1]], [[4, 1, 1, 1]]),
}


@pytest.mark.parametrize("shape", ["3,4", "n,m"])
@pytest.mark.parametrize("name", CASES)
def test_indices_are_checked_as_on_a_cpu(on_cuda, model, name, shape):
    indices, nodes, opset, good, bad = CASES[name]
    text = f"(float[{shape}] x, {indices} i) => (float[] y) {{ [lookup] {nodes} }}"
    engine, dtype = on_cuda(text, opset), indices[:5]

    with closing(OnnxRuntimeEngine(model(proto(text, opset)).path)) as cpu:
        for i in bad:
            with pytest.raises(BadInput, match='inputs: the node "lookup" has an index out of r'):
                engine.run({"x": X, "i": np.array(i, dtype)}, ["y"])
        for i in good:
            inputs = {"x": X, "i": np.array(i, dtype)}
            assert_allclose(engine.run(inputs, ["y"]), cpu.run(inputs, ["y"]), strict=True)


def test_a_region_of_an_image_that_is_not_there_is_refused(on_cuda):
    text = "(float[n,1,3,4] x, int64[1] i) => (float[] y) { y = RoiAlign(x, box, i) }"
    engine, x = on_cuda(text, box=np.array([[0, 0, 2, 2]], np.float32)), X.reshape(1, 1, 3, 4)

    for i in (1, -1):
        with pytest.raises(BadInput, match="index out of range"):
            engine.run({"x": x, "i": np.array([i])}, ["y"])

    assert engine.run({"x": x, "i": np.array([0])}, ["y"])[0].shape == (1, 1, 1, 1)


def test_a_constant_index_beyond_a_short_input_is_refused(on_cuda):
    engine = on_cuda("(float[n,4] x) => (float[4] y) { y = Gather(x, two) }", two=2)

    with pytest.raises(BadInput, match="index out of range"):
        engine.run({"x": X[:2]}, ["y"])

    assert engine.run({"x": X}, ["y"])[0].tolist() == X[2].tolist()


def test_a_division_by_zero_is_refused(on_cuda):
    engine = on_cuda("(int32[n] a, int32[n] b) => (int32[n] y) { [share] y = Div(a, b) }")

    def divide(a, b):
        return engine.run({"a": np.int32([a]), "b": np.int32([b])}, ["y"])[0].item()

    for a, b in ((1, 0), (-(2**31), -1)):
        with pytest.raises(BadInput, match='the node "share" divides by 0, or overflows'):
            divide(a, b)

    assert divide(7, 2) == 3


def test_an_index_that_is_known_to_be_in_range_costs_nothing():
    model = graph("(float[n,3] x) => (float[n] y) { y = Gather<axis=1>(x, last) }", last=-3)

    assert guard(model) == (model, [])


def test_a_guard_hides_no_shape_from_onnx_runtimes_fusions(tmp_path):
    model = graph("(float[3,4] x, int64[k] i) => (float[] y) { y = Gather(x, i) }", opset=11)

    session = ort.InferenceSession(save(guard(model)[0], tmp_path), None, ["CPUExecutionProvider"])

    assert session.get_outputs()[0].shape == ["k", 4]


@pytest.mark.rtx
def test_the_double_would_let_an_unguarded_index_through(double, model):
    from engines.backends.cuda.engine import CudaEngine

    path = model("(float[3,4] x, int64 i) => (float[4] y) { y = Gather(x, i) }").path

    with closing(CudaEngine(path, cuda_gpu(), contexts=1)) as engine:
        assert engine.run({"x": X, "i": np.array(7)}, ["y"])[0].shape == (4,)
