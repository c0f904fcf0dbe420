"""The GELUs."""

import math

import onnx_ir as ir

from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Maybe, Site

_HAS_GELU = 20


@lowering("Gelu", "BiasGelu")
def gelu(s: Site, x: ir.Value, bias: Maybe) -> ir.Value:
    dtype, x = s.dtype(x, bias), s.plus(x, bias)
    if s.opset >= _HAS_GELU:
        return s.op("Gelu", x)
    return _gated(s, x, s.op("Erf", s.op("Div", x, s.number(math.sqrt(2), dtype))), dtype)


@lowering("FastGelu")
def fast_gelu(s: Site, x: ir.Value, bias: Maybe) -> ir.Value:
    dtype, x = s.dtype(x, bias), s.plus(x, bias)
    if s.opset >= _HAS_GELU:
        return s.op("Gelu", x, approximate="tanh")
    bent = s.plus(s.op("Mul", s.times(x, 0.044715, dtype), x), s.number(1, dtype))
    inner = s.op("Mul", s.times(x, math.sqrt(2 / math.pi), dtype), bent)
    return _gated(s, x, s.op("Tanh", inner), dtype)


@lowering("QuickGelu")
def quick_gelu(s: Site, x: ir.Value, *, alpha: float = 1.702) -> ir.Value:
    return s.op("Mul", x, s.op("Sigmoid", s.times(x, alpha, s.dtype(x))))


def _gated(s: Site, x: ir.Value, curve: ir.Value, dtype: ir.DataType) -> ir.Value:
    return s.op("Mul", s.times(x, 0.5, dtype), s.plus(curve, s.number(1, dtype)))
