"""TensorRT's 25 unary operations, Identity and Sigmoid: computed in FP64 and rounded once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.floats import FP64, is_float, round_to
from engines.reference.kernels.registry import kernel

_Function = Callable[[Array], Array]
_BLOCK = 16384  # The temporaries of this many doubles stay in the cache.
_ERF_STEPS, _ERF_END = 4096, 6  # erf(6) is 1 in FP64.


def in_fp64(function: _Function, x: Array) -> Array:
    """Apply an elementwise function. An integer result is truncated."""
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        result[block] = round_to(function(flat[block].astype(FP64)), x.dtype)
    return result.reshape(x.shape)


def erf(x: Array) -> Array:
    """NumPy has none. Four terms of the Taylor series about the nearest point of a table."""
    values, slopes = _erf_table()
    size = np.minimum(np.abs(x), _ERF_END)
    steps = np.rint(np.fmin(size, _ERF_END) * _ERF_STEPS)
    index, near = steps.astype(np.intp), steps / _ERF_STEPS
    h, square = size - near, near * near
    series = 1 + h * (h * ((2 * square - 1) / 3 + h * near * (0.5 - square / 3)) - near)
    result: Array = np.copysign(values.take(index) + slopes.take(index) * h * series, x)
    return result


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    points = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    values = np.array([math.erf(point) for point in points.tolist()])
    return values, 2 / math.sqrt(math.pi) * np.exp(-points * points)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x < 0, small, 1) / (1 + small)
    return result


_ROUNDED: dict[str, tuple[int, _Function]] = {
    "Acos": (7, np.arccos),
    "Acosh": (9, np.arccosh),
    "Asin": (7, np.arcsin),
    "Asinh": (9, np.arcsinh),
    "Atan": (7, np.arctan),
    "Atanh": (9, np.arctanh),
    "Cos": (7, np.cos),
    "Cosh": (9, np.cosh),
    "Erf": (9, erf),
    "Exp": (1, np.exp),
    "Log": (1, np.log),
    "Reciprocal": (1, np.reciprocal),
    "Sigmoid": (1, _sigmoid),
    "Sin": (7, np.sin),
    "Sinh": (9, np.sinh),
    "Sqrt": (1, np.sqrt),
    "Tan": (7, np.tan),
}
# Integers keep their own type in these, since FP64 cannot hold every INT64.
_EXACT: dict[str, tuple[int, _Function]] = {
    "Abs": (1, np.abs),
    "Ceil": (1, np.ceil),
    "Floor": (1, np.floor),
    "Neg": (1, np.negative),
    "Round": (11, np.rint),
    "Sign": (9, np.sign),
}


def _exactly(function: _Function, x: Array) -> Array:
    return in_fp64(function, x) if is_float(x) else function(x).astype(x.dtype)


for _name, (_since, _function) in _ROUNDED.items():
    kernel(_name, _since)(functools.partial(in_fp64, _function))
for _name, (_since, _function) in _EXACT.items():
    kernel(_name, _since)(functools.partial(_exactly, _function))
kernel("Not", since=1)(np.logical_not)
kernel("IsNaN", since=9)(np.isnan)


@kernel("IsInf", since=10)
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    wide = x.astype(FP64)
    return np.isinf(wide) & np.where(wide < 0, bool(detect_negative), bool(detect_positive))


@kernel("Identity", since=1)
def identity(x: Any) -> Any:
    return x
