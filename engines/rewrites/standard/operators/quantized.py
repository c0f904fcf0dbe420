"""What ONNX Runtime's quantizers write, as standard Q/DQ and integer products."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from engines.rewrites.standard.operators.attention import Settings, attend_to_self
from engines.rewrites.standard.operators.heads import head_size
from engines.rewrites.standard.operators.norms import embed
from engines.rewrites.standard.operators.products import like
from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Maybe, Site
from engines.support.kernels import spelling

_T = ir.DataType
_HAS_AXIS = 13


@lowering("QuantizeLinear", rounds=True)
def quantize(s: Site, x: ir.Value, scale: ir.Value, zero: Maybe, *, axis: int = 1) -> ir.Value:
    dtype = s.dtype(zero) if zero else _T.UINT8
    if _is_standard(s, "QuantizeLinear", scale, dtype):
        return s.op("QuantizeLinear", x, scale, zero, **_axis(s, scale, axis))
    _need_casts(dtype)
    steps = s.op("Round", s.op("Div", s.cast(x, _T.FLOAT), _spread(s, scale, x, axis)))
    low, high = (s.number(float(bound), _T.FLOAT) for bound in (dtype.min, dtype.max))
    shifted = s.plus(steps, zero and _spread(s, zero, x, axis))
    return s.cast(s.op("Clip", shifted, low, high), dtype)


@lowering("DequantizeLinear", rounds=True)
def dequantize(s: Site, x: ir.Value, scale: ir.Value, zero: Maybe, *, axis: int = 1) -> ir.Value:
    dtype = s.dtype(x, zero)
    if _is_standard(s, "DequantizeLinear", scale, dtype):
        return s.op("DequantizeLinear", x, scale, zero, **_axis(s, scale, axis))
    _need_casts(dtype)
    steps = s.cast(x, _T.FLOAT)
    steps = s.op("Sub", steps, _spread(s, zero, x, axis)) if zero else steps
    real = s.op("Mul", steps, _spread(s, scale, x, axis))
    return real if s.dtype(scale) == _T.FLOAT else s.cast(real, s.dtype(scale))


@lowering("QLinearAdd", "QLinearMul", rounds=True)
def of_two(
    s: Site,
    a: ir.Value,
    a_scale: ir.Value,
    a_zero: Maybe,
    b: ir.Value,
    b_scale: ir.Value,
    b_zero: Maybe,
    scale: ir.Value,
    zero: Maybe,
) -> ir.Value:
    y = s.op(_plain(s), _real(s, a, a_scale, a_zero), _real(s, b, b_scale, b_zero))
    return _rounded(s, y, scale, zero, a)


@lowering("QLinearLeakyRelu", "QLinearSigmoid", rounds=True)
@lowering("QLinearAveragePool", "QLinearGlobalAveragePool", rounds=True)
def of_one(
    s: Site,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: Maybe,
    scale: ir.Value,
    zero: Maybe,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> ir.Value:
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        raise Inexact("its last window counts more padding than AveragePool's does")
    real = _real(s, _channels_first(s, x) if channels_last else x, x_scale, x_zero)
    y = _rounded(s, like(s, _plain(s), real, **attributes), scale, zero, x)
    return _channels_last(s, y, x) if channels_last else y


@lowering("QLinearSoftmax", rounds=True)
def softmax(
    s: Site,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: Maybe,
    scale: ir.Value,
    zero: Maybe,
    *,
    opset: int,
    axis: int = -1,
) -> ir.Value:
    if (opset < _HAS_AXIS) != (s.opset < _HAS_AXIS) and axis not in (-1, s.rank(x) - 1):
        raise Inexact(f"it is the Softmax of opset {opset}, and the model's is another")
    return _rounded(s, s.op("Softmax", _real(s, x, x_scale, x_zero), axis=axis), scale, zero, x)


@lowering("QLinearConcat", rounds=True)
def concat(s: Site, scale: ir.Value, zero: ir.Value, *triples: Maybe, axis: int) -> ir.Value:
    parts = [s.op("DequantizeLinear", *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return s.op("QuantizeLinear", s.op("Concat", *parts, axis=axis), scale, zero)


@lowering("QLinearWhere", rounds=True)
def where(s: Site, condition: ir.Value, *inputs: Maybe) -> ir.Value:
    *triples, scale, zero = inputs
    choices = (s.op("DequantizeLinear", *part) for part in (triples[:3], triples[3:]))
    return s.op("QuantizeLinear", s.op("Where", condition, *choices), scale, zero)


@lowering("QLinearConv", rounds=True)
def conv(s: Site, x: ir.Value, *inputs: Maybe, channels_last: int = 0, **window: Any) -> ir.Value:
    y = like(s, "QLinearConv", _channels_first(s, x) if channels_last else x, *inputs, **window)
    return _channels_last(s, y, x) if channels_last else y


@lowering("QGemm", rounds=True)
def gemm(
    s: Site,
    a: ir.Value,
    a_scale: ir.Value,
    a_zero: Maybe,
    b: ir.Value,
    b_scale: ir.Value,
    b_zero: Maybe,
    bias: Maybe,
    scale: Maybe,
    zero: Maybe,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> ir.Value:
    """The bias is in steps of the product, so `alpha` scales it too."""
    if bias:
        step = np.asarray(s.stored(a_scale).numpy() * s.stored(b_scale).numpy())
        if step.size == 1 or (s.opset >= _HAS_AXIS and s.shape(bias) == step.shape):
            by_column = {"axis": 0} if step.size > 1 else {}
            bias = s.op("DequantizeLinear", bias, step.squeeze(), **by_column)
        else:
            bias = s.op("Mul", s.cast(bias, _T.FLOAT), step)
    factors = _real(s, a, a_scale, a_zero), dequantize(s, b, b_scale, b_zero, axis=int(not transB))
    y = s.op("Gemm", *factors, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _rounded(s, y, scale, zero, a) if scale else y


@lowering("MatMulIntegerToFloat", rounds=True)
def integer_product(
    s: Site,
    a: ir.Value,
    b: ir.Value,
    a_scale: ir.Value,
    b_scale: ir.Value,
    a_zero: Maybe,
    b_zero: Maybe,
    bias: Maybe,
) -> ir.Value:
    if s.dtype(b_scale, a_scale) != _T.FLOAT:
        raise Inexact("its scales are not FP32")
    sums = s.cast(s.op("MatMulInteger", a, b, a_zero, b_zero), _T.FLOAT)
    return s.plus(s.op("Mul", sums, s.op("Mul", a_scale, b_scale)), bias)


@lowering("DynamicQuantizeMatMul", rounds=True)
def dynamic_product(
    s: Site, x: ir.Value, b: ir.Value, b_scale: ir.Value, b_zero: Maybe, bias: Maybe
) -> ir.Value:
    a, a_scale, a_zero = s.several(3, "DynamicQuantizeLinear", x)
    return integer_product(s, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@lowering("QAttention", rounds=True, do_rotary=0, past_present_share_buffer=0)
def attention(
    s: Site,
    x: ir.Value,
    weights: ir.Value,
    bias: ir.Value,
    x_scale: ir.Value,
    scale: ir.Value,
    mask: Maybe,
    x_zero: Maybe,
    zero: Maybe,
    past: Maybe,
    **attributes: int,
) -> list[Maybe]:
    projected = integer_product(s, x, weights, x_scale, scale, x_zero, zero, bias)
    widths = [head_size(s.size(weights, 1), 3)] * 3
    return attend_to_self(s, Settings(_T.FLOAT, **attributes), projected, widths, mask, past)


@lowering("QEmbedLayerNormalization", rounds=True)
def embed_from_steps(
    s: Site, ids: ir.Value, segment_ids: Maybe, *inputs: Maybe, epsilon: float = 1e-12
) -> list[Maybe]:
    """Its five tables come first, then the mask, then their scales, then their zero points."""

    def real(table: ir.Value, scale: ir.Value, zero: ir.Value) -> ir.Value:
        steps, step, start = map(s.stored, (table, scale, zero))
        return s.weight(
            _T.FLOAT,
            steps.shape.numpy(),
            lambda: (steps.numpy().astype(np.float32) - start.numpy()) * step.numpy(),
        )

    triples = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    words, places, segments, gain, shift = (a and b and c and real(a, b, c) for a, b, c in triples)
    if not (words and places and gain and shift):
        raise Inexact("it lacks a table, a scale or a zero point")
    given = ids, segment_ids, words, places, segments, gain, shift, inputs[5], None
    return embed(s, *given, epsilon=epsilon)


def _plain(s: Site) -> str:
    return s.node.op_type.removeprefix("QLinear")


def _real(s: Site, x: ir.Value, scale: ir.Value, zero: Maybe) -> ir.Value:
    return s.op("DequantizeLinear", x, scale, zero)


def _rounded(s: Site, y: ir.Value, scale: ir.Value, zero: Maybe, like: ir.Value) -> ir.Value:
    return s.op("QuantizeLinear", y, scale, zero or s.number(0, s.dtype(like)))


def _channels_first(s: Site, x: ir.Value) -> ir.Value:
    return s.op("Transpose", x, perm=[0, s.rank(x) - 1, *range(1, s.rank(x) - 1)])


def _channels_last(s: Site, y: ir.Value, like: ir.Value) -> ir.Value:
    return s.op("Transpose", y, perm=[0, *range(2, s.rank(like)), 1])


def _is_one(s: Site, factor: ir.Value) -> bool:
    return all(size == 1 for size in s.shape(factor))


def _axis(s: Site, scale: ir.Value, axis: int) -> dict[str, int]:
    return {} if _is_one(s, scale) else {"axis": axis}


def _is_standard(s: Site, op_type: str, scale: ir.Value, dtype: ir.DataType) -> bool:
    """Whether ONNX's own operator has these types and this scale at the model's opset."""
    schema = onnx.defs.get_schema(op_type, s.opset)
    takes = spelling(dtype) in schema.inputs[2].types
    takes_scale = spelling(s.dtype(scale)) in schema.inputs[1].types
    return takes and takes_scale and (s.opset >= _HAS_AXIS or _is_one(s, scale))


def _need_casts(dtype: ir.DataType) -> None:
    if dtype.bitwidth < 8:
        raise Inexact("ONNX has types of four bits only from opset 21 on")


def _spread(s: Site, factor: ir.Value, x: ir.Value, axis: int) -> ir.Value:
    """A scale or a zero point in FP32, in a shape that broadcasts to `x`."""
    floats = s.cast(factor, _T.FLOAT)
    if _is_one(s, factor):
        return floats
    return s.op("Reshape", floats, [-1, *[1] * (s.rank(x) - 1 - axis % s.rank(x))])
