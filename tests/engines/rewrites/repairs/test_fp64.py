"""FP64 operators without a kernel in ONNX Runtime, against NumPy and onnx.reference."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from engines.rewrites.repairs import adapt_for_onnxruntime
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.running import run

SIZES = np.array([0, 1e-200, 1e-12, 0.3, 1 - 1e-12, 1, 1 + 1e-12, 3, 30, 710, 1.8e9 + 30, 1e200])
X = np.concatenate([SIZES, -SIZES, [np.pi / 2, np.inf, -np.inf, np.nan]])
UNARY = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu<alpha=0.5>": lambda x: np.where(x < 0, np.expm1(x) / 2, x),
    "HardSigmoid": lambda x: np.clip(x * np.float32(0.2) + 0.5, 0, 1),
    "LeakyRelu": lambda x: np.where(x < 0, x * np.float32(0.01), x),
    "Selu<alpha=2.0, gamma=3.0>": lambda x: np.where(x < 0, np.expm1(x) * 2, x) * 3,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tan": np.tan,
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
}
WINDOWS = [
    "Conv(x, w)",
    "Conv<pads=[1, 0, 2, 1], strides=[2, 3], dilations=[2, 1]>(x, w, b)",
    'Conv<auto_pad="SAME_LOWER">(x, w)',
    'Conv<auto_pad="SAME_UPPER">(x, w)',
    "Conv<group=2>(x, half, b)",
    "AveragePool<kernel_shape=[2, 3], strides=[2, 1]>(x)",
    "AveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 2]>(x)",
    "AveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 2], count_include_pad=1>(x)",
    "GlobalAveragePool(x)",
    "GlobalMaxPool(x)",
    "Mean(x, x, x)",
    "PRelu(x, x)",
]


def answer(model, inputs, folder):
    adapted, rewrites = adapt_for_onnxruntime(ir.from_proto(model))
    return run(adapted, inputs, folder)["y"], {rewrite.code for rewrite in rewrites}


@pytest.mark.parametrize("op", UNARY)
def test_an_elementwise_operator_keeps_its_digits(tmp_path, op):
    model = proto(f"(double[n] x) => (double[n] y) {{ y = {op}(x) }}", 13)

    got, _ = answer(model, {"x": X}, tmp_path)

    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, UNARY[op](X), rtol=1e-13, atol=1e-300, strict=True)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("node", WINDOWS)
def test_a_window_over_unix_times_keeps_the_seconds(tmp_path, node, opset):
    ports = "double[n, 4, h, v] x, double[6, 4, 2, 3] w, double[6, 2, 2, 3] half, double[6] b"
    model = proto(f"({ports}) => (double[?, ?, ?, ?] y) {{ y = {node} }}", opset)
    rng = np.random.default_rng(0)
    inputs = {
        "x": (1.8e9 + rng.uniform(0, 30, (2, 4, 7, 8))) * rng.choice([1, -1], 8),
        "w": rng.normal(size=(6, 4, 2, 3)),
        "half": rng.normal(size=(6, 2, 2, 3)),
        "b": rng.normal(size=6),
    }

    got, _ = answer(model, inputs, tmp_path)

    (wanted,) = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_allclose(got, wanted, rtol=1e-14, atol=1e-4, strict=True)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_runs_and_says_that_it_is_rounded(tmp_path, op, gates):
    ports = f"double[3, n, 2] x, double[1, {gates * 2}, 2] w"
    model = proto(f"({ports}) => (double[3, 1, n, 2] y) {{ y = {op}<hidden_size=2>(x, w, w) }}", 14)
    rng = np.random.default_rng(0)
    inputs = {"x": rng.normal(size=(3, 2, 2)), "w": rng.normal(size=(1, gates * 2, 2))}

    got, codes = answer(model, inputs, tmp_path)

    np.testing.assert_allclose(got, ReferenceEvaluator(model).run(None, inputs)[0], atol=1e-6)
    assert codes - {"respelled"} == {"cast-for-cpu"}
