"""Elementwise operators, in forms that keep FP64's digits near 0, near 1 and far out."""

import math
from collections.abc import Callable

import onnx_ir as ir

from engines.rewrites.repairs.fp64.terms import Term

_FAR = 1e8  # From here on, adding 1 to the square changes nothing.


def _cos(x: Term) -> Term:
    """From the sine, as ONNX Runtime 1.23 has no FP64 cosine. The quotient holds near its zeros."""
    half = (x / 2).apply("Sin")
    rough = 1 - half * half * 2
    twice = x * 2
    is_near_zero = (abs(rough) < 0.5).apply("And", abs(twice) < math.inf)
    return is_near_zero.choose(twice.apply("Sin") / (x.apply("Sin") * 2), rough)


def _atan(x: Term) -> Term:
    """Starts from FP32's angle, and adds the tangent of what is left, which triples the digits."""
    x = x.apply("Clip", -1e30, 1e30)
    rough = x.apply("Cast", to=ir.DataType.FLOAT.value).apply("Atan")
    angle = rough.apply("Cast", to=ir.DataType.DOUBLE.value)
    sine, cosine = angle.apply("Sin"), _cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def _log1p(x: Term) -> Term:
    rounded = x + 1
    return rounded.apply("Log") + (abs(x) < 1).choose((x - (rounded - 1)) / rounded, 0)


def _cosh(x: Term) -> Term:
    root = (abs(x) / 2).apply("Exp")
    return root * (root / 2) + (-abs(x)).apply("Exp") / 2


def _expm1(x: Term) -> Term:
    """For negative numbers."""
    half = (x / 2).apply("Tanh")
    return half * 2 / (1 - half)


def _asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    near = _log1p(size + square / ((square + 1).apply("Sqrt") + 1))
    return (size > _FAR).choose(size.apply("Log") + math.log(2), near) * x.apply("Sign")


def _acosh(x: Term) -> Term:
    near = _log1p(x - 1 + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt"))
    return (x > _FAR).choose(x.apply("Log") + math.log(2), near)


# The defaults are ONNX's, which are FP32 numbers.
FORMULAS: dict[str, Callable[..., Term]] = {
    "Acos": lambda x: _atan(((1 - x) / (x + 1)).apply("Sqrt")) * 2,
    "Acosh": _acosh,
    "Asin": lambda x: _atan(x / ((1 - x) * (x + 1)).apply("Sqrt")),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: _log1p(abs(x) * 2 / (1 - abs(x))) * x.apply("Sign") / 2,
    "Cos": _cos,
    "Cosh": _cosh,
    "Elu": lambda x, alpha=1.0: (x < 0).choose(_expm1(x) * alpha, x),
    "HardSigmoid": lambda x, alpha=0.20000000298023224, beta=0.5: (x * alpha + beta).apply(
        "Clip", 0, 1
    ),
    "LeakyRelu": lambda x, alpha=0.009999999776482582: (x < 0).choose(x * alpha, x),
    "Mean": lambda x, *others: x.apply("Sum", *others) / (1 + len(others)),
    "PRelu": lambda x, slope: (x < 0).choose(x * slope, x),
    "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: (
        (x < 0).choose(_expm1(x) * alpha, x) * gamma
    ),
    "Sinh": lambda x: x.apply("Tanh") * _cosh(x),
    "Softplus": lambda x: (x > 0).choose(x, 0) + _log1p((-abs(x)).apply("Exp")),
    "Softsign": lambda x: x / (abs(x) + 1),
    "Tan": lambda x: x.apply("Sin") / _cos(x),
    "ThresholdedRelu": lambda x, alpha=1.0: (x > alpha).choose(x, 0),
}
