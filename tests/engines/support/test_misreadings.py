"""Attributes that the parser takes in silence, and then ignores or misreads."""

import numpy as np
import pytest

from engines.support.tables import TABLES
from tests.engines.support.judging import blockers, typed


def recurrent(op, gates):
    weights = f"float[1,{5 * gates},4] w, float[1,{5 * gates},5] r"
    return f"(float[2,3,4] x, {weights}) => (y) {{ y = {op}<hidden_size=5, @>(x, w, r) }}"


IMAGE = "(float[1,2,4,4] x) => (y)"
HEADS = "float16[2,4,8,16]"
ATTENTION = f"({HEADS} q, {HEADS} k, {HEADS} v) => (y) {{ y = Attention<@>(q, k, v) }}"
WINDOW = "(float[8] x) => (z) <int64 n={8}> { y = HammingWindow<@>(n) z = Add(x, y) }"
SCAN = """(float[1,2] s, float[1,3,2] x) => (y) { y = Scan<num_scan_inputs=1, @,
    body = b (float[2] p, float[2] q) => (float[2] r) { r = Sub(q, p) }>("", s, x) }"""
BLOCKS = """(int4[2,6] x) => (y) <float[2,2] s={1,1,1,1}> { y = DequantizeLinear<@>(x, s) }"""
FP8 = """(float[2] x) => (z) <float s={1}> {
    y = QuantizeLinear<output_dtype=17, @>(x, s) z = DequantizeLinear(y, s) }"""

# Each graph, with what the parser takes its @ to be, and with what it ignores there.
IGNORED = [
    (recurrent("RNN", 1), 14, "layout=0", "layout=1"),
    (recurrent("GRU", 3), 14, "layout=0", "layout=1"),
    (recurrent("LSTM", 4), 14, "layout=0", "layout=1"),
    (f"{IMAGE} {{ y = SpaceToDepth<blocksize=2, @>(x) }}", 28, 'mode="DCR"', 'mode="CRD"'),
    (f"{IMAGE} {{ y = MeanVarianceNormalization<@>(x) }}", 29, "epsilon=1e-9", "epsilon=0.5"),
    (WINDOW, 29, "alpha=0.54", "alpha=0.3"),
    (WINDOW, 29, "beta=0.46", "beta=0.3"),
    (ATTENTION, 25, "left_window_size=-1", "left_window_size=2"),
    (ATTENTION, 25, "right_window_size=-1", "right_window_size=2"),
    (SCAN, 8, "directions=[0]", "directions=[1]"),
    (BLOCKS, 21, "block_size=3", "block_size=4"),
    (FP8, 21, "saturate=1", "saturate=0"),
]
each_case = pytest.mark.parametrize(
    ("text", "opset", "read", "ignored"), IGNORED, ids=[case[-1] for case in IGNORED]
)


def parsed(text, opset):
    """Each layer that the real parser makes, with all its plain settings."""
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(typed(text, opset).SerializeToString()), parser.get_error(0)
    settings = {
        "ACTIVATION": (trt.IActivationLayer, "alpha", "beta"),
        "CONSTANT": (trt.IConstantLayer, "weights"),
        "SHUFFLE": (trt.IShuffleLayer, "first_transpose", "second_transpose"),
        "ITERATOR": (trt.IIteratorLayer, "axis", "reverse"),
    }
    layers = []
    for layer in network:
        kind, shapes = (
            layer.type.name,
            [layer.get_output(i).shape for i in range(layer.num_outputs)],
        )
        layer.__class__, *names = settings.get(kind, [type(layer)])
        values = [getattr(layer, name) for name in names]
        values = [np.array(v).tolist() for v in values if not isinstance(v, trt.Weights)]
        layers.append((kind, str(shapes), *values))
    return layers


@each_case
def test_an_ignored_attribute_is_a_blocker_on_every_target(text, opset, read, ignored):
    for target in TABLES:
        usual = blockers(text.replace("@", read), target, opset)
        found = blockers(text.replace("@", ignored), target, opset)

        assert usual == [] or target.startswith("orin")  # It has no FP8, and 10.3 no Attention.
        assert usual or found == [("y", "ignored-attribute")]


@pytest.mark.rtx
@each_case
def test_the_real_parser_makes_the_same_network_with_it(text, opset, read, ignored):
    assert parsed(text.replace("@", ignored), opset) == parsed(text.replace("@", read), opset)


def leaky_gru(activations):
    return recurrent("GRU", 3).replace("@", f"activations=[{activations}], activation_alpha=[0.25]")


def test_on_tensorrt_10_a_grus_coefficient_must_not_follow_an_activation_that_has_none():
    first, second = leaky_gru('"LeakyRelu", "Tanh"'), leaky_gru('"Sigmoid", "LeakyRelu"')

    assert blockers(first, "tensorrt-10") == blockers(second, "tensorrt-rtx") == []
    assert blockers(second, "tensorrt-10") == [("y", "ignored-attribute")]


@pytest.mark.rtx
def test_the_rtx_parser_gives_a_grus_coefficient_to_the_activation_that_has_one():
    layers = parsed(leaky_gru('"Sigmoid", "LeakyRelu"'), 14)

    assert [layer[2] for layer in layers if layer[0] == "ACTIVATION"] == [0, 0.25]
