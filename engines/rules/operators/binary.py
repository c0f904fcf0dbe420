"""Elementwise operators that broadcast their inputs, and their arithmetic on small values."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.operators.opsets import BY_TRAIT
from engines.operators.traits import BROADCASTING, op_of
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, exact_quotient
from engines.rules.operators.broadcasting import broadcasts
from engines.rules.operators.common import type_by_default
from engines.rules.operators.fractions import remember_fraction, truncated
from engines.rules.ordering import at_least, maximum, minimum
from engines.rules.proxies import Proxy
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, as_dims, is_symbolic, on_dims

Operation = Callable[[Any, Any], Any]


def _decided(relation: Relation) -> bool:
    verdict = relation.decide()
    if verdict is None:
        raise NotFoldable
    return verdict


# What an operator does to numbers, and to symbolic dims.
_FOLDS: dict[str, tuple[Operation, Operation | None]] = {
    "Add": (np.add, operator.add),
    "Sum": (np.add, operator.add),
    "Sub": (np.subtract, operator.sub),
    "Mul": (np.multiply, operator.mul),
    "Max": (np.maximum, maximum),
    "Min": (np.minimum, minimum),
    "And": (np.logical_and, None),
    "Or": (np.logical_or, None),
    "Xor": (np.logical_xor, None),
    "Equal": (np.equal, lambda a, b: _decided(Relation(a, "==", b))),
    "Greater": (np.greater, lambda a, b: _decided(Relation(a, ">=", b + 1))),
    "GreaterOrEqual": (np.greater_equal, lambda a, b: _decided(Relation(a, ">=", b))),
    "Less": (np.less, lambda a, b: _decided(Relation(b, ">=", a + 1))),
    "LessOrEqual": (np.less_equal, lambda a, b: _decided(Relation(b, ">=", a))),
}


def _fold(
    s: Solver, out: Proxy, inputs: list[Proxy], on_numbers: Operation, on_dim: Operation | None
) -> None:
    def combine(a: Array, b: Array) -> Array:
        if a.dtype.kind in "biuf" and a.dtype == b.dtype:
            return np.asarray(on_numbers(a, b))
        if on_dim is None or not (is_symbolic(a) or is_symbolic(b)):
            raise NotFoldable
        return on_dims(on_dim, a, b)

    s.fold(out, lambda *arrays: functools.reduce(combine, arrays), *inputs)


@rule("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
def shaped_like_first(s: Solver, a: Proxy, out: Proxy) -> None:
    """Before opset 7, only the second input is ever broadcast."""
    s.equals(out.shape, a.shape)


@rule("Sub", "And", "Or", "Xor", "Equal", "Greater", "Less", since=7)
@rule(*BROADCASTING, since=BY_TRAIT)
def elementwise(s: Solver, inputs: list[Proxy], out: Proxy) -> None:
    type_by_default(s, out, inputs[0])
    broadcasts(s, out, *inputs)
    if operations := _FOLDS.get(op_of(s.node)):
        _fold(s, out, inputs, *operations)


@rule("Add", since=7)
def add(s: Solver, a: Proxy, b: Proxy, out: Proxy) -> None:
    elementwise(s, [a, b], out)
    for positions, shift in (a, b), (b, a):
        if positions.largest is None:
            continue
        offset = shift.value.get()
        if offset is not None and offset.size == 1 and offset.dtype.kind in "iO":
            out.largest = positions.largest + as_dims(offset)[0]


@rule("Mul", since=7)
def mul(s: Solver, a: Proxy, b: Proxy, out: Proxy) -> None:
    elementwise(s, [a, b], out)
    remember_fraction(out, a, b, divide=False)
    remember_fraction(out, b, a, divide=False)


@rule("Div", since=7)
def div(s: Solver, a: Proxy, b: Proxy, out: Proxy) -> None:
    def on_numbers(x: Array, y: Array) -> Any:
        return x / y if x.dtype.kind == "f" else (x - np.fmod(x, _nonzero(y))) // y

    def on_dim(x: Dim, y: Dim) -> Dim:
        if (quotient := exact_quotient(x, y)) is not None:
            return quotient
        if not out.dtype.known.is_integer() or not at_least(y, 0):
            raise NotFoldable
        return truncated(x, y)

    broadcasts(s, out, a, b)
    _fold(s, out, [a, b], on_numbers, on_dim)
    remember_fraction(out, a, b, divide=True)


@rule("Mod")
def mod(s: Solver, a: Proxy, b: Proxy, out: Proxy, *, fmod: int = 0) -> None:
    def on_dim(x: Dim, y: Dim) -> Dim:
        if fmod and not (at_least(x, 0) and at_least(y, 0)):
            raise NotFoldable
        return x % y

    broadcasts(s, out, a, b)
    _fold(s, out, [a, b], lambda x, y: (np.fmod if fmod else np.mod)(x, _nonzero(y)), on_dim)


@rule("Pow", since=7)
def power(s: Solver, a: Proxy, b: Proxy, out: Proxy) -> None:
    def compute(base: Array, exponent: Array) -> Any:
        # Runtimes differ in the last digit of any other power.
        if is_symbolic(exponent) or not (exponent == 2).all() or base.dtype.kind not in "iufO":
            raise NotFoldable
        return np.broadcast_to(base * base, np.broadcast_shapes(base.shape, exponent.shape))

    broadcasts(s, out, a, b)
    s.fold(out, compute, a, b)


@rule("Where")
def where(s: Solver, condition: Proxy, a: Proxy, b: Proxy, out: Proxy) -> None:
    broadcasts(s, out, condition, a, b)
    s.fold(out, np.where, condition, a, b)


@rule("SwiGLU", "GeGLU")
def gated(s: Solver, gate: Proxy, x: Proxy, out: Proxy) -> None:
    s.equals(gate.shape, x.shape)
    s.equals(out.shape, x.shape)


def _nonzero(divisor: Array) -> Array:
    if not divisor.all():
        raise NotFoldable
    return divisor
