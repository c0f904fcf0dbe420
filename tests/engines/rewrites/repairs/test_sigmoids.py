"""Small scores keep their digits on ONNX Runtime, and gates keep its kernel."""

import numpy as np
import pytest

from benchmarks.verification_harness import onnxruntime_opener
from engines.comparison.tails import delicate_sigmoids
from engines.rewrites.repairs import adapt_for_onnxruntime
from tests.cases.graphs import graph


@pytest.mark.parametrize("opset", [7, 19])
@pytest.mark.parametrize(
    ("name", "dtype", "rtol"),
    [("float", "f4", 1e-6), ("double", "f8", 1e-14), ("float16", "f2", 2e-3)],
)
def test_a_sigmoid_is_right_in_its_tail(name, dtype, rtol, opset, tmp_path):
    x = np.array([-np.inf, -80, -30, -17, -16, -12, -1, 0, 3, 200, np.inf, np.nan], dtype)
    model, rewrites = adapt_for_onnxruntime(
        graph(f"({name}[n] x) => (y) {{ y = Sigmoid(x) }}", opset)
    )

    (y,) = onnxruntime_opener(tmp_path)(model).run({"x": x}, ["y"])

    np.testing.assert_allclose(y, (1 / (1 + np.exp(-x.astype(float)))).astype(dtype), rtol)
    assert rewrites[0].code == "respelled"


@pytest.mark.parametrize(
    ("nodes", "delicate"),
    [
        ("t = Transpose(s)  y = Concat<axis=0>(t, x)", True),
        ("p = Add(s, w)  l = Log(p)  y = MatMul(l, w)", True),
        ("p = Div(x, s)  y = MatMul(p, w)", True),
        ("y = Mul(s, s)", True),
        ("p = Mul(s, x)  y = ArgMax(p)", True),
        ("y = Mul(s, x)", False),
        ("p = Mul(s, x)  y = Pow(p, w)", False),
        ("r = Sub(w, s)  p = Mul(r, x)  y = Add(p, x)", False),
        ("p = MatMul(s, w)  y = ArgMax(p)", False),
        ("q = QuantizeLinear(s, step)  y = DequantizeLinear(q, step)", False),
    ],
)
def test_only_scores_are_spelled_out(nodes, delicate):
    text = f"(float[2,2] x) => (y) {{ s = Sigmoid(x)  {nodes} }}"

    model = graph(text, w=np.ones((2, 2), "f"), step=np.float32(0.01))

    assert bool(delicate_sigmoids(model)) is delicate
