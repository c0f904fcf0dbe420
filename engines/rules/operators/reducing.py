"""Operators that reduce axes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.operators.traits import REDUCTIONS, op_of
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, product
from engines.rules.operators.common import axes_of, flag, with_axes, with_integers
from engines.rules.ordering import maximum, minimum
from engines.rules.proxies import Proxy, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, as_dims

_ALL_BUT_SUM = REDUCTIONS - {"ReduceSum"}
_FOLDS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ReduceMax": maximum,
    "ReduceMin": minimum,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


@rule("ReduceSum", *_ALL_BUT_SUM)
def reduce_by_attribute(
    s: Solver, x: Proxy, out: Proxy, *, axes: Sequence[int] = (), keepdims: int = 1
) -> None:
    if flag(keepdims):
        s.equals(out.rank, x.rank)
    elif not axes:
        s.equals(out.rank, 0)

    @with_axes(s, x)
    def _(sizes: list[Slot]) -> None:
        gone = {x.shape.index(axis) for axis in axes or range(len(sizes))}
        kept = [1 if axis in gone else size for axis, size in enumerate(sizes)]
        s.equals(out.shape, kept if keepdims else [size for size in kept if size != 1])

    def compute(value: Array) -> Any:
        if out.shape.get() not in ((), (1,)) or not value.size or value.dtype.kind not in "iO":
            raise NotFoldable
        return np.array(functools.reduce(_FOLDS[s.node.op_type], as_dims(value)), object)

    if op_of(s.node) in _FOLDS:
        s.fold(out, compute, x)


@rule("ReduceSum", since=13)
@rule(*_ALL_BUT_SUM, since=18)
def reduce(
    s: Solver,
    x: Proxy,
    axes: Proxy | None,
    out: Proxy,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> None:
    def along(chosen: list[int] | None) -> None:
        if not chosen and flag(noop_with_empty_axes):
            s.equals(out.shape, x.shape)
        else:
            reduce_by_attribute(s, x, out, axes=chosen or (), keepdims=keepdims)

    if flag(keepdims):
        s.equals(out.rank, x.rank)
    with_integers(s, axes)(along)
    if axes is None or axes.value.known is not None:
        return

    @s.given(axes.shape)
    def _(dims: tuple[Dim, ...]) -> None:
        count = product(dims)
        if count == 0:
            along(None)
        elif count == 1 and not keepdims:  # Among several axes, some might repeat.
            s.equals(out.rank, x.rank - 1)


@rule("ArgMax", "ArgMin")
def arg_extreme(s: Solver, x: Proxy, out: Proxy, *, axis: int = 0, keepdims: int = 1) -> None:
    reduce_by_attribute(s, x, out, axes=[axis], keepdims=keepdims)

    def is_not_empty(size: Dim) -> None:
        s.require_of_symbols("an empty axis has no extreme", Relation(size, ">=", 1))

    s.given(x.rank)(lambda _: s.given(x.shape[axis])(is_not_empty))


@rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(s: Solver, x: Proxy, out: Proxy) -> None:
    s.equals(out.rank, x.rank)
    with_axes(s, x, 2)(lambda axes: s.equals(out.shape, axes[:2] + [1] * len(axes[2:])))


@rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(
    s: Solver,
    scores: Proxy,
    labels: Proxy,
    weights: Proxy | None,
    out: Proxy,
    out_log_probability: Proxy,
    *,
    reduction: str = "mean",
) -> None:
    s.equals(out.shape, labels.shape if reduction == "none" else [])
    s.equals(out_log_probability.shape, scores.shape)

    @with_axes(s, scores, 2)
    def _(axes: list[Slot]) -> None:
        s.equals(labels.shape, [axes[0], *axes[2:]], "each sample needs one label")
        if weights is not None:
            s.equals(axes_of(s, weights, 1)[0], axes[1], "each class needs one weight")
