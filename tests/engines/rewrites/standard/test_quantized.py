"""Quantized weights and activations, each beside ONNX Runtime's kernel."""

import ml_dtypes
import numpy as np
import pytest

from tests.engines.rewrites.standard.nodes import Fed, Node, floats, ints, recent, steps

U8, I8, F32 = np.uint8, np.int8, np.float32
BYTES = pytest.mark.parametrize("dtype", [U8, I8])


def scales(*shape):
    return np.abs(floats(*shape)) / 100 + F32(0.01)


def quantized(dtype, *shape, seed=0):
    return Fed(steps(dtype, *shape, seed=seed)), F32(0.0213 + seed / 77), dtype(9 + seed)


def weights(dtype, *shape):
    """Seven bits, as the kernels saturate on some processors with eight."""
    return steps(dtype, *shape) // 2


@pytest.mark.parametrize("bits", [pytest.param(2, marks=recent), 4, 8])
@pytest.mark.parametrize("depth", [96, 72])
@pytest.mark.parametrize("zeros", ["none", "packed"])
def test_matmul_n_bits(bits, depth, zeros):
    points = steps(U8, 6 * -(-3 * bits // 8)) if zeros == "packed" else None
    given = Fed(floats(2, 3, depth)), steps(U8, 6, 3, 4 * bits), floats(18), points, None, floats(6)
    Node("MatMulNBits", *given, K=depth, N=6, bits=bits, block_size=32).check()


@pytest.mark.parametrize("zeros", [None, 8 + floats(18, seed=1)])
def test_matmul_n_bits_whose_blocks_are_scattered(zeros):
    order = np.random.default_rng(0).permutation(np.arange(48, dtype=np.int32) // 16)
    given = Fed(floats(3, 48)), steps(U8, 6, 3, 8), floats(18), zeros, order
    Node("MatMulNBits", *given, K=48, N=6, bits=4, block_size=16).check()


def test_matmul_n_bits_with_fractional_zero_points():
    given = Fed(floats(3, 48)), steps(U8, 6, 3, 8), floats(6, 3), 8 + floats(6, 3, seed=1)
    Node("MatMulNBits", *given, K=48, N=6, bits=4, block_size=16).check()


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    given = Fed(floats(2, 3, 25)), steps(U8, 88), floats(11)
    Node("MatMulBnb4", *given, K=25, N=7, block_size=16, quant_type=quant_type).check(
        17, within=1e-6
    )


def test_symmetric_weights_keep_their_four_bits_where_the_opset_has_them():
    given = (
        Fed(floats(3, 64).astype(np.float16)),
        steps(U8, 6, 2, 16),
        floats(12).astype(np.float16),
    )
    node = Node("MatMulNBits", *given, K=64, N=6, bits=4, block_size=32)

    stored = node.check(21, within=2e-3).model.graph.initializers.values()

    assert sum(value.const_value.nbytes for value in stored) == 6 * 64 // 2 + 12 * 2


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "blocks"), [(4, 2), pytest.param(4, 3, marks=recent), (8, 3)])
def test_gather_from_bytes(has_zeros, bits, blocks):
    zeros = steps(U8, 5, -(-blocks * bits // 8)) if has_zeros else None
    given = (
        steps(U8, 5, 2 * blocks * bits),
        Fed(np.array([[4, 0], [1, -1]])),
        floats(5, blocks),
        zeros,
    )
    Node("GatherBlockQuantized", *given, bits=bits, block_size=16).check()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "axis", "by_block"), [(0, 1, (20, 3)), (1, 0, (2, 40))])
def test_gather_from_nibbles(has_zeros, dtype, gathered, axis, by_block):
    zeros = steps(U8, *by_block).astype(dtype) if has_zeros else None
    given = steps(U8, 20, 40).astype(dtype), Fed(np.array([19, 0, 3])), floats(*by_block), zeros
    Node(
        "GatherBlockQuantized", *given, block_size=16, gather_axis=gathered, quantize_axis=axis
    ).check(21)


@pytest.mark.parametrize("dtype", [U8, I8, np.uint16, np.int16])
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": -1}])
def test_quantize_and_dequantize(dtype, shape, attributes):
    factors = scales(*shape), steps(dtype, *shape) // 4
    Node("QuantizeLinear", Fed(3 * floats(3, 3, 3)), *factors, **attributes).check(11, 13, 21)
    Node("DequantizeLinear", Fed(steps(dtype, 3, 3, 3)), *factors, **attributes).check(11, 13, 21)


@BYTES
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(dtype, op):
    given = [*quantized(dtype, 20, 8), *quantized(dtype, 8, seed=1), F32(0.0871), dtype(20)]
    Node(op, *given).check()
    Node(op, *given[:-1]).check()


@BYTES
@pytest.mark.parametrize(
    ("op", "scale", "attributes"),
    [
        ("Sigmoid", 1 / 256, {}),
        ("LeakyRelu", 0.031, {"alpha": 0.3}),
        ("GlobalAveragePool", 0.031, {}),
        ("GlobalAveragePool", 0.031, {"channels_last": 1}),
        ("AveragePool", 0.031, {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("AveragePool", 0.031, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("AveragePool", 0.031, {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", 0.031, {"kernel_shape": [2, 3], "channels_last": 1}),
    ],
)
def test_operators_of_one_tensor(dtype, op, scale, attributes):
    Node(f"QLinear{op}", *quantized(dtype, 2, 4, 6, 6), F32(scale), dtype(3), **attributes).check()


@BYTES
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(dtype, opset):
    given = *quantized(dtype, 9, 4, 5), F32(1 / 256), dtype(np.iinfo(dtype).min)
    Node("QLinearSoftmax", *given, axis=1, opset=opset).check(opset)


@BYTES
def test_concat_and_where(dtype):
    pair, result = [*quantized(dtype, 9, 8), *quantized(dtype, 9, 8, seed=1)], [F32(0.03), dtype(4)]
    Node("QLinearConcat", *result, *pair, axis=1).check()
    Node("QLinearWhere", Fed(floats(9, 8) > 0), *pair, *result).check()


@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(channels_last):
    kernel = weights(I8, 5, 4, 3, 3), scales(5), np.zeros(5, I8)
    given = *quantized(U8, 2, 4, 4, 4), *kernel, F32(0.3), U8(120), ints(9, -900, 0, 40, 7)
    Node("QLinearConv", *given, channels_last=channels_last, pads=[1] * 4).check()


@BYTES
@pytest.mark.parametrize("columns", [(), (8,)])
@pytest.mark.parametrize("turned", [0, 1])
@pytest.mark.parametrize("rest", ["none", "bias", "rounded"])
def test_gemm(dtype, columns, turned, rest):
    right = weights(I8, 8, 8), scales(*columns), steps(I8, *columns) // 16
    bias = steps(np.int16, 8).astype(np.int32)
    more = {"none": [], "bias": [bias], "rounded": [bias, F32(0.2), dtype(100)]}[rest]
    Node(
        "QGemm", *quantized(dtype, 8, 8), *right, *more, alpha=0.5, transA=turned, transB=turned
    ).check()


@BYTES
@pytest.mark.parametrize("columns", [(), (6,)])
@pytest.mark.parametrize("is_full", [False, True])
def test_integer_products(dtype, columns, is_full):
    (a, a_scale, a_zero), b, b_scale = (
        quantized(U8, 2, 3, 8),
        weights(dtype, 8, 6),
        scales(*columns),
    )
    rest = [steps(dtype, *columns) // 4, floats(6)] if is_full else []
    Node("MatMulIntegerToFloat", a, b, a_scale, b_scale, *[a_zero] * is_full, *rest).check()
    Node("DynamicQuantizeMatMul", Fed(floats(2, 3, 8)), b, b_scale, *rest).check()


@pytest.mark.parametrize("columns", [(), (24,)])
@pytest.mark.parametrize("past", [0, 2])
def test_attention(columns, past):
    x, x_scale, x_zero = quantized(U8, 2, 3, 8)
    given = x, weights(I8, 8, 24), floats(24), x_scale, scales(*columns) / 9, Fed(ints(2, 3))
    rest = x_zero, steps(I8, *columns) // 16, Fed(floats(2, 2, 2, past, 4)) if past else None
    outputs = "yy" if past else "y"
    Node(
        "QAttention", *given, *rest, outputs=outputs, num_heads=2, unidirectional=past // 2
    ).check()


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_embeddings(dtype, has_segments):
    shapes = (7, 8), (5, 8), (2, 8) if has_segments else None, (8,), (8,)
    tables = [shape and steps(dtype, *shape, seed=i) for i, shape in enumerate(shapes)]
    factors = [shape and F32(0.01 * (i + 1)) for i, shape in enumerate(shapes)]
    zeros = [shape and dtype(9 * i) for i, shape in enumerate(shapes)]
    ids, mask = Fed(ints([5, 0, 2], [6, 6, 1])), Fed(ints([1, 1, 0], [1, 0, 0]))
    given = ids, mask if has_segments else None, *tables, mask, *factors, *zeros
    Node("QEmbedLayerNormalization", *given, outputs="yy", epsilon=0.1).check()


NIBBLES = Fed(floats(3, 32)), steps(U8, 6, 1, 16), floats(6)
SIZES = {"K": 32, "N": 6, "block_size": 32}


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (Node("MatMulNBits", *NIBBLES, None, np.full(32, 9, np.int32), **SIZES), "g_idx"),
        (Node("MatMulNBits", *NIBBLES, **SIZES, bits=8), "do not agree"),
        (Node("MatMulNBits", *NIBBLES[:2], Fed(floats(6)), **SIZES), '"in2" is not a constant'),
        (
            Node("QLinearSoftmax", *quantized(U8, 2, 3, 4), F32(1), U8(0), axis=1, opset=11),
            "opset 11",
        ),
    ],
)
def test_an_unknown_form_is_left_as_it_is_with_the_reason(node, why):
    assert why in node.why_left()
