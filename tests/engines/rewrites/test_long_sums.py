import numpy as np
import pytest

from engines.backends.onnxruntime.backend import BACKEND
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.graph.saving import save
from engines.records.report import InputRange
from engines.records.targets import TARGETS
from engines.rules import infer
from engines.staging import Part
from tests.cases.graphs import graph

LONG = 1 << 20
GAIN, SHIFT = np.float32([2, 3]), np.float32([0.5, -1])


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def prepared(node, longest, opset=18):
    given = {"gain": GAIN, "shift": SHIFT, "last": [-1], "axis": np.int64(2)}
    given = {name: value for name, value in given.items() if f" {name}" in node}
    model = graph(f"(float[1, 2, n] x) => (float[] y) {{ y = {node} }}", opset, **given)
    profile = {"x": InputRange(min=[1, 2, 1], opt=[1, 2, 8], max=[1, 2, longest])}
    return BACKEND.prepare(Part(model, infer(model), profiles=[profile]), TARGETS["cpu"])


@pytest.mark.parametrize(
    ("node", "opset", "right"),
    [
        (
            "InstanceNormalization(x, gain, shift)",
            11,
            lambda x: normalized(x) * GAIN[:, None] + SHIFT[:, None],
        ),
        ("Softmax(x)", 18, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        ("Softmax(x)", 11, lambda x: np.exp(x) / np.exp(x).sum()),
        ("GlobalAveragePool(x)", 18, lambda x: x.mean(-1, keepdims=True)),
        ("ReduceL2(x, last)", 18, lambda x: np.linalg.norm(x, axis=-1, keepdims=True)),
        ("ReduceSumSquare<keepdims = 0>(x)", 13, lambda x: np.square(x).sum()),
        ("CumSum(x, axis)", 18, lambda x: x.cumsum(-1)),
    ],
)
def test_a_sum_of_any_length_keeps_its_digits(tmp_path, node, opset, right):
    adapted = prepared(node, LONG, opset)
    engine = OnnxRuntimeEngine(save(adapted.model, tmp_path))

    assert "long-sum" in [rewrite.code for rewrite in adapted.rewrites]
    for length in 100, LONG:
        x = np.random.default_rng(0).random((1, 2, length), np.float32).clip(max=0.7)
        np.testing.assert_allclose(
            engine.run({"x": x}, ["y"])[0], right(x.astype(float)), 1e-5, 1e-5 * ("Norm" in node)
        )


def test_a_sum_that_the_ranges_keep_short_is_left_alone():
    assert prepared("Softmax(x)", 4096).rewrites == []


def test_a_flat_picture_is_normalized_to_its_shift(tmp_path):
    adapted = prepared("InstanceNormalization(x, gain, shift)", 100_000)
    engine = OnnxRuntimeEngine(save(adapted.model, tmp_path))

    (y,) = engine.run({"x": np.full((1, 2, 100_000), 0.7, np.float32)}, ["y"])

    assert np.abs(y - SHIFT[:, None]).max() < 1e-5


def test_a_length_that_the_data_decides_may_be_long():
    text = (
        "(float[9] x) => (float[] y) { m = Cast<to = 9>(x)  k = Compress(x, m)  y = ReduceSum(k) }"
    )

    adapted = BACKEND.prepare(Part(model := graph(text), infer(model)), TARGETS["cpu"])

    assert [rewrite.code for rewrite in adapted.rewrites] == ["long-sum"]
