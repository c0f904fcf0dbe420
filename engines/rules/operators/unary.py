"""Operators whose output has the shape of their first input. Dtypes come from the schemas."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.operators.opsets import BY_TRAIT
from engines.operators.traits import ELEMENTWISE
from engines.rules.dims import Dim
from engines.rules.operators.broadcasting import broadcasts
from engines.rules.operators.common import (
    axes_of,
    dtype_of,
    has_axis,
    type_by_default,
    with_axes,
    with_number,
)
from engines.rules.operators.fractions import round_fraction, truncated
from engines.rules.ordering import at_least, maximum
from engines.rules.proxies import BadAttribute, Proxy
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, is_symbolic, on_dims

# Types that hold any realistic size exactly.
_WIDE = ir.DataType.INT64, ir.DataType.INT32, ir.DataType.FLOAT, ir.DataType.DOUBLE

# What an operator does to numbers, and to a symbolic dim.
_FOLDS: dict[str, tuple[Callable[..., object], Callable[..., object] | None]] = {
    "Abs": (np.abs, lambda dim: maximum(dim, -dim)),
    "Ceil": (np.ceil, lambda dim: dim),
    "Floor": (np.floor, lambda dim: dim),
    "Neg": (np.negative, lambda dim: -dim),
    "Not": (np.logical_not, None),
    "Reciprocal": (np.reciprocal, None),
    "Relu": (lambda x: np.maximum(x, 0), lambda dim: maximum(dim, 0)),
    "Round": (np.round, lambda dim: dim),
    "Sign": (np.sign, None),
    "Sqrt": (np.sqrt, None),
}
_ROUNDINGS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Floor": lambda a, b: a // b,
    "Ceil": lambda a, b: (a + b - 1) // b,
}


@rule(*ELEMENTWISE, since=BY_TRAIT)
@rule("PRelu", "ImageScaler")
def same_shape(s: Solver, x: Proxy, out: Proxy) -> None:
    type_by_default(s, out, x)
    s.equals(out.shape, x.shape)


@rule(*_FOLDS)
def foldable(s: Solver, x: Proxy, out: Proxy) -> None:
    on_numbers, on_dim = _FOLDS[s.node.op_type]

    def compute(value: Array) -> object:
        if value.dtype.kind in "biuf":
            return on_numbers(value)
        if on_dim is None or not is_symbolic(value):
            raise NotFoldable
        return on_dims(on_dim, value)

    s.equals(out.shape, x.shape)
    s.fold(out, compute, x)
    if rounding := _ROUNDINGS.get(s.node.op_type):
        round_fraction(s, out, x, rounding)


@rule("Identity")
def identity(s: Solver, x: Proxy, out: Proxy) -> None:
    out.container, out.largest = x.container, x.largest
    s.equals(out.shape, x.shape)
    s.fold(out, lambda value: value, x)


@rule("PRelu", since=7)
def prelu(s: Solver, x: Proxy, slope: Proxy, out: Proxy) -> None:
    """ONNX stretches only the slope, but runtimes stretch the input too."""
    broadcasts(s, out, x, slope)


@rule("Dropout")
def dropout(s: Solver, x: Proxy, out: Proxy, out_mask: Proxy) -> None:
    s.equals(out.shape, x.shape)
    s.equals(out_mask.shape, x.shape)


@rule("Cast")
def cast(s: Solver, x: Proxy, out: Proxy, *, to: int | str) -> None:
    if isinstance(to, str):  # Before opset 6.
        to = ir.DataType.__members__.get(to, 0)
    s.equals(out.dtype, dtype_of(to))
    convert(s, x, out)


@rule("CastLike")
def convert(s: Solver, x: Proxy, out: Proxy) -> None:
    def compute(value: Array) -> object:
        dtype = out.dtype.known
        if is_symbolic(value) and dtype == ir.DataType.BOOL:
            return on_dims(_truth, value)
        # NumPy rounds and saturates the narrow types in its own way.
        plain = value.dtype.kind in "biuf" and dtype.numpy().isbuiltin == 1
        if (plain and value.dtype.isbuiltin != 2) or (is_symbolic(value) and dtype in _WIDE):
            return value
        raise NotFoldable

    if out.dtype.known in _WIDE:
        out.largest = x.largest
    s.equals(out.shape, x.shape)
    s.fold(out, compute, x)
    if out.dtype.known in _WIDE and out.dtype.known.is_integer():
        round_fraction(s, out, x, truncated)


def _truth(dim: Dim) -> bool:
    if isinstance(dim, int) or at_least(dim, 1):
        return bool(dim)
    raise NotFoldable


@rule("BitCast")
def bit_cast(s: Solver, x: Proxy, out: Proxy, *, to: int) -> None:
    target = dtype_of(to)
    s.equals(out.dtype, target)
    s.equals(out.shape, x.shape)

    @s.given(x.dtype)
    def _(source: ir.DataType) -> None:
        if ir.DataType.STRING in (source, target) or source.bitwidth != target.bitwidth:
            raise BadAttribute(f"{target.name} is not as wide as {source.name}", x.dtype)


@rule("Softmax", "LogSoftmax", "Hardmax")
def flattened_softmax(s: Solver, x: Proxy, out: Proxy, *, axis: int | None = None) -> None:
    s.equals(out.shape, x.shape)
    if axis is not None:
        has_axis(s, x, axis)


@rule("Softmax", "LogSoftmax", "Hardmax", since=13)
@rule("LpNormalization", "LogCumSumExp")
def along_axis(s: Solver, x: Proxy, out: Proxy, *, axis: int = -1) -> None:
    s.equals(out.shape, x.shape)
    has_axis(s, x, axis)


@rule("CumSum", "CumProd")
def cumulative(s: Solver, x: Proxy, axis: Proxy, out: Proxy) -> None:
    s.equals(out.shape, x.shape)
    with_number(s, axis)(lambda index: has_axis(s, x, index) if isinstance(index, int) else None)


@rule("Trilu")
def trilu(s: Solver, x: Proxy, out: Proxy) -> None:
    with_axes(s, x, 2)(lambda _: None)
    s.equals(out.shape, x.shape)


@rule("ReverseSequence")
def reverse_sequence(
    s: Solver, x: Proxy, lengths: Proxy, out: Proxy, *, batch_axis: int = 1
) -> None:
    s.equals(out.shape, x.shape)
    (count,) = axes_of(s, lengths, 1)
    with_axes(s, x, 2)(lambda _: s.equals(count, x.shape[batch_axis], "each row needs one length"))
