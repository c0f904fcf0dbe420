"""Products and convolutions, fused with a transpose, a factor or an activation."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Maybe, Site
from engines.text import quote

# Each activation, with the names of its parameters.
_ACTIVATIONS = {
    "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",), "Relu": (),
    "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (), "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}  # fmt: skip


@lowering("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    s: Site,
    a: ir.Value,
    b: ir.Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> ir.Value:
    product = s.op("MatMul", _turned(s, a, transA, transBatchA), _turned(s, b, transB, transBatchB))
    return s.times(product, alpha, s.dtype(a, b))


@lowering("FusedGemm")
def fused_gemm(
    s: Site, a: ir.Value, b: ir.Value, c: Maybe, *, activation: str, **attributes: Any
) -> ir.Value:
    names = _parameters(activation)
    given = {n: attributes.pop(key) for n in names if (key := f"activation_{n}") in attributes}
    return s.op(activation, like(s, "Gemm", a, b, c, **attributes), **given)


@lowering("FusedConv")
def fused_conv(
    s: Site,
    x: ir.Value,
    weights: ir.Value,
    bias: Maybe,
    summand: Maybe,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> ir.Value:
    y = s.plus(like(s, "Conv", x, weights, bias, **window), summand)
    if activation == "Clip":
        low, high = (s.number(bound, s.dtype(weights, x)) for bound in activation_params)
        return s.op("Clip", y, low, high)
    if not activation:
        return y
    return s.op(activation, y, **dict(zip(_parameters(activation), activation_params, strict=True)))


def like(s: Site, op_type: str, *inputs: Maybe, **attributes: Any) -> ir.Value:
    """A standard operator with those attributes of the node that are its own."""
    if extra := attributes.keys() - onnx.defs.get_schema(op_type, s.opset).attributes.keys():
        raise Inexact(f"of its attribute {quote(min(extra))}")
    return s.op(op_type, *inputs, **attributes)


def _turned(s: Site, x: ir.Value, matrix: int, batch: int) -> ir.Value:
    """With `batch`, the first axis is the matrices' rows. A vector is never turned."""
    if not (matrix or batch) or s.rank(x) < 2:
        return x
    *order, last = range(s.rank(x))
    *stacked, rows = [*order[1:], 0] if batch else order
    return s.op("Transpose", x, perm=[*stacked, *((last, rows) if matrix else (rows, last))])


def _parameters(activation: str) -> Sequence[str]:
    if activation not in _ACTIVATIONS:
        raise Inexact(f"its activation is {quote(activation)}")
    return _ACTIVATIONS[activation]
