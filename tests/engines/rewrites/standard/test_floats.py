"""Activations, norms and products, each beside ONNX Runtime's kernel."""

import itertools

import numpy as np
import pytest

from tests.engines.rewrites.standard.nodes import Fed, Node, floats, ints

X, ROW = Fed(3 * floats(2, 5, 8), ("batch", "length")), floats(8)
GAIN, SHIFT = floats(8, seed=1), floats(8, seed=2)


@pytest.mark.parametrize(
    ("op", "bias", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [ROW], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [ROW], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 1.0}),
    ],
)
def test_gelus(op, bias, attributes):
    Node(op, X, *bias, **attributes).check(within=1e-6)


@pytest.mark.parametrize("skip", [(2, 5, 8), (1, 5, 8), (5, 8)])
@pytest.mark.parametrize("rest", [[], [SHIFT], [None, ROW], [SHIFT, ROW]])
def test_skip_norms(skip, rest):
    given = X, Fed(floats(*skip, seed=3)), GAIN
    Node("SkipLayerNormalization", *given, *rest, outputs="y--y", epsilon=0.1).check()
    Node("SkipSimplifiedLayerNormalization", *given, *rest[1:], outputs="y--y", epsilon=0.1).check()


@pytest.mark.parametrize("axis", [-1, 1, -2])
def test_norms_in_the_default_domain(axis):
    gain = floats(*X.array.shape[axis:])
    Node("SimplifiedLayerNormalization", X, gain, domain="", axis=axis, epsilon=0.1).check()
    Node("LayerNormalization", X, gain, gain + 1, domain="", axis=axis, outputs="yyy").check(11, 16)


def test_onnxs_own_layer_norm_stays():
    assert Node("LayerNormalization", X, GAIN, domain="").standard(17).rewrites == []


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_norm_in_fp16_takes_numbers_whose_squares_overflow(op):
    large = Fed((300 * X.array).astype(np.float16))
    Node(op, large, large, GAIN.astype(np.float16), epsilon=1e-5).check(within=2e-3)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("mask", [None, Fed(ints([1, 1, 0], [1, 1, 1]))])
@pytest.mark.parametrize("positions", [None, Fed(ints([3, 1, 0], [2, 2, 4])), ints([4, 0, 1])])
def test_embeddings(segments, mask, positions):
    ids, kinds = Fed(ints([5, 0, 2], [6, 6, 1]), ("batch",)), Fed(ints([0, 1, 1], [1, 0, 0]))
    tables = floats(7, 8), floats(5, 8), floats(2, 8) if segments else None
    given = ids, kinds if segments else None, *tables, GAIN, SHIFT, mask, positions
    Node("EmbedLayerNormalization", *given, outputs="yyy", epsilon=0.1).check()


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_products(flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    a, b = (Fed(floats(3, 3, 3, 3, seed=seed)) for seed in range(2))
    Node("FusedMatMul", a, b, alpha=0.3, **attributes).check(17)


def test_a_vector_is_not_transposed():
    Node("FusedMatMul", Fed(ROW), floats(3, 8), transA=1, transB=1).check(17)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Sigmoid", {}),
        ("Softplus", {}),
        ("Softsign", {}),
        ("Elu", {"alpha": 0.3}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("ThresholdedRelu", {"alpha": 0.3}),
        ("Selu", {"alpha": 0.3, "gamma": 1.2}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.1}),
    ],
)
def test_fused_gemm(activation, parameters):
    attributes = {f"activation_{name}": number for name, number in parameters.items()}
    attributes |= {"alpha": 0.5, "beta": 2.0, "transB": 1, "activation": activation}
    Node("FusedGemm", Fed(floats(4, 5)), floats(8, 5), ROW, **attributes).check(17)


@pytest.mark.parametrize("rest", [[], [floats(4)], [floats(4), Fed(floats(2, 4, 3, 3))]])
@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu"},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
)
def test_fused_conv(rest, attributes):
    window = {"pads": [1] * 4, "strides": [2, 2], "group": 2}
    Node(
        "FusedConv", Fed(floats(2, 4, 6, 6)), floats(4, 2, 3, 3), *rest, **window, **attributes
    ).check(11)


@pytest.mark.parametrize(
    ("node", "opset", "why"),
    [
        (Node("Gelu", X, flavour=2), 17, 'its attribute "flavour" is "2"'),
        (Node("Gelu", X), 10, "opset is older than 11"),
        (Node("FusedGemm", X, X, activation="Mish"), 17, 'its activation is "Mish"'),
        (Node("FusedConv", X, X, activation="LeakyRelu"), 17, "does not fit its operator's"),
        (Node("SkipLayerNormalization", X, X), 17, 'lacks the input "gain"'),
        (Node("SkipLayerNormalization", X, X, GAIN, outputs="yy"), 16, 'output "out1" is read'),
    ],
)
def test_an_unknown_form_is_left_as_it_is_with_the_reason(node, opset, why):
    assert why in node.why_left(opset)
