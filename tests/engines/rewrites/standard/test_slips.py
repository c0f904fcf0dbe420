"""Invalid nodes with one reading, each beside the valid node that was meant."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from engines.rewrites.standard import standardize
from tests.cases.graphs import graph, proto
from tests.engines.rewrites.standard.nodes import floats, run

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64
X = 4 * floats(1, 2, 4, 4)
TYPES = {F16: "float16", F32: "float", I64: "int64"}


def text(nodes, dtype):
    return f"({TYPES[dtype]}[1, 2, 4, 4] x) => (y) {{ {nodes} }}"


def check(slip, opset, weights, dtype, expected):
    standard = standardize(graph(text(slip, dtype), opset, **weights))

    assert standard.facts.findings == []
    assert {rewrite.code for rewrite in standard.rewrites} == {"mended-slip"}
    (found,) = run(ir.to_proto(standard.model), {"x": X.astype(dtype)})
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("nodes", "dtype", "setting", "given", "meant"),
    [
        *(('y = Resize(x, "", k)', F16, [1, 1, 2, 2], each, F32) for each in (F16, F64, I64)),
        ('y = Resize(x, "", "", k)', F32, [1, 2, 8, 8], I32, I64),
        ("y = Reshape(x, k)", F32, [2, 16], I32, I64),
        ("y = Tile(x, k)", F32, [2, 1, 1, 3], I32, I64),
        ("y = Pad(x, k)", F32, [0, 0, 1, 1] * 2, I32, I64),
        ("y, z = TopK(x, k)", F32, [2], I32, I64),
        ("y = ReduceSum(x, k)", F32, [2], I32, I64),
        ("y = ConstantOfShape(k)", F32, [2, 3], I32, I64),
        ("e = Constant<value_ints=[9]>()  y = Slice(x, k, e, k)", F32, [2], I32, I64),
        ("y = Mul(x, k)", F32, 2.5, F64, F32),
        ("y = Clip(x, k)", F16, 0.1, F32, F16),
        ("p = Constant<value_ints=[0,0,1,1,0,0,1,1]>()  y = Pad(x, p, k)", F16, 0.1, F32, F16),
    ],
)
def test_a_setting_gets_the_type_that_onnx_wants(nodes, dtype, setting, given, meant):
    (expected,) = run(proto(text(nodes, dtype), 13, k=meant(setting)), {"x": X.astype(dtype)})

    check(nodes, 13, {"k": given(setting)}, dtype, expected)


@pytest.mark.parametrize(
    ("slip", "opset", "weights", "dtype", "meant"),
    [
        ("y = Unsqueeze<axes=[0]>(x)", 13, {}, F32, lambda x: x[None]),
        ("y = ReduceMax<axes=[1], keepdims=0>(x)", 18, {}, F32, lambda x: x.max(1)),
        ("y = ReduceMax<keepdims=0>(x, k)", 13, {"k": [1]}, F32, lambda x: x.max(1)),
        ("y, z = Split<axis=2, split=[1, 3]>(x)", 13, {}, F32, lambda x: x[:, :, :1]),
        ("y = Clip<max=2.0>(x)", 13, {}, F16, lambda x: x.clip(None, 2)),
        ("y = Reshape<allowzero=0>(x, k)", 13, {"k": [0, -1]}, F32, lambda x: x.reshape(1, -1)),
        ("y = AveragePool<kernel_shape=[1, 1], dilations=[1, 1]>(x)", 13, {}, F32, lambda x: x),
        ("y = LeakyRelu<alpha=2>(x)", 13, {}, F32, lambda x: np.minimum(x, 2 * x)),
        ("y = Flatten<axis=2.0>(x)", 13, {}, F32, lambda x: x.reshape(2, 16)),
        ("y = Transpose<perm=[0, 1, -1, -2]>(x)", 13, {}, F32, lambda x: x.swapaxes(2, 3)),
        ('y = Resize(x, "", k)', 11, {"k": F32([1, 1, 1, 2])}, F32, lambda x: x.repeat(2, 3)),
        ("y = Max(x, k)", 11, {"k": 1}, I64, lambda x: x.clip(1, None)),
        ("y = Min(x, k)", 11, {"k": 1}, I64, lambda x: x.clip(None, 1)),
        ("y = Clip(x, a, b)", 11, {"a": -1, "b": 2}, I64, lambda x: x.clip(-1, 2)),
        ("s = Shape(x)  n = Cast<to=6>(s)  y = Reshape(x, n)", 13, {}, F32, lambda x: x),
        (
            "y = BatchNormalization<epsilon=0.0>(x, k, zero, zero, one)",
            13,
            {"k": F32([2**-17, 2**-30]), "zero": F32([0, 0]), "one": F32([2**-34, 2**-60])},
            F16,
            lambda x: x,
        ),
    ],
)
def test_another_opsets_spelling_is_read_as_it_was_meant(slip, opset, weights, dtype, meant):
    check(slip, opset, weights, dtype, meant(X.astype(dtype)))


@pytest.mark.parametrize(
    ("slip", "weights"),
    [
        ('y = Resize(x, "", k)', {"k": F64([1, 1, 1.1, 2])}),
        ("y = Reshape(x, k)", {"k": F32([2.5, -1])}),
        ("y = Mul(x, k)", {"k": F64(0.1)}),
        ("y = Mul(x, k)", {"k": I64(2)}),
        ("y = Reshape<allowzero=1>(x, k)", {"k": [2, 16]}),
        ("y = Unsqueeze<axes=[0]>(x, k)", {"k": [1]}),
        ("y = Relu<slope=1>(x)", {}),
        ("y = Flatten<axis=1.5>(x)", {}),
    ],
)
def test_what_has_no_one_exact_mending_stays_invalid(slip, weights):
    standard = standardize(graph(text(slip, F32), 13, **weights))

    assert standard.rewrites == []
    assert [found.severity for found in standard.facts.findings] == ["error"]


def test_a_constant_that_another_node_reads_keeps_its_type_there():
    model = graph(text('r = Resize(x, "", k)  y = Mul(x, k)', F16), 13, k=F16([1, 1, 2, 2]))

    mended = standardize(model).model

    assert [node.inputs[-1].const_value.dtype.name for node in mended.graph] == ["FLOAT", "FLOAT16"]
    assert model.graph[0].inputs[2].const_value.dtype == onnx.TensorProto.FLOAT16
