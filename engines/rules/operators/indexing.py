"""Operators that gather or scatter by index."""

import numpy as np

from engines.datatypes import Array
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, Expr, product
from engines.rules.operators.common import (
    axes_of,
    has_axis,
    no_less,
    same_but,
    with_axes,
    with_number,
)
from engines.rules.proxies import BadAttribute, Conflict, Proxy, Size, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, is_symbolic

_IN_RANGE = "the axis must be long enough for every index"


@rule("Gather")
def gather(s: Solver, x: Proxy, indices: Proxy, out: Proxy, *, axis: int = 0) -> None:
    has_axis(s, x, axis)
    s.equals(out.rank, x.rank + indices.rank - 1)

    @s.given(x.rank, indices.rank)
    def _(*_ranks: int) -> None:
        index, axes = x.shape.index(axis), list(x.shape)
        s.equals(out.shape, [*axes[:index], *indices.shape, *axes[index + 1 :]])
        _indices_fit(s, indices, axes[index])
        s.fold(out, lambda value, at: value.take(_plain(at, value.shape[index]), index), x, indices)


def _indices_fit(s: Solver, indices: Proxy, axis: Slot) -> None:
    @s.given(indices.value, axis)
    def _(value: Array, size: Dim) -> None:
        if value.size and value.dtype.kind == "i":
            needed = max(int(value.max()) + 1, -int(value.min()))
            s.require(_IN_RANGE, Relation(size, ">=", needed), about=[axis, indices.value])

    _positions_fit(s, indices, indices.largest, axis)


def _positions_fit(s: Solver, indices: Proxy, largest: "Dim | None", axis: Slot) -> None:
    if largest is None:
        return

    @s.given(axis, indices.shape)
    def _(size: Dim, dims: tuple[Dim, ...]) -> None:
        fits, empty = Relation(size, ">=", largest + 1), Relation(product(dims), "==", 0)
        s.require(_IN_RANGE, fits, empty, about=[axis, indices])


def _plain(indices: Array, size: int) -> Array:
    if indices.dtype.kind != "i" or ((indices < -size) | (indices >= size)).any():
        raise NotFoldable
    return indices


@rule("GatherElements")
def gather_elements(s: Solver, x: Proxy, indices: Proxy, out: Proxy, *, axis: int = 0) -> None:
    s.equals(x.rank, indices.rank)
    s.equals(out.shape, indices.shape)
    has_axis(s, x, axis)
    s.given(x.rank)(lambda _: _positions_fit(s, indices, indices.largest, x.shape[axis]))


@rule("GatherND")
def gather_nd(s: Solver, x: Proxy, indices: Proxy, out: Proxy, *, batch_dims: int = 0) -> None:
    if batch_dims < 0:
        raise BadAttribute(f"batch_dims cannot be negative, but is {batch_dims}")

    @with_axes(s, indices, batch_dims + 1)
    def _(axes: list[Slot]) -> None:
        @s.given(axes[-1], x.rank)
        def _(depth: Dim, _rank: int) -> None:
            if isinstance(depth, int):
                s.equals(out.shape, [*axes[:-1], *_slice_axes(x, batch_dims + depth, axes[-1])])
                columns = [indices.largest] if depth == 1 else indices.columns
                for axis, largest in enumerate(columns, batch_dims):
                    _positions_fit(s, indices, largest, x.shape[axis])


def _slice_axes(x: Proxy, indexed: int, depth: Slot) -> list[Slot]:
    if indexed > x.rank.known:
        reason = f"the indices address {indexed} axes, but the data has {x.rank.known}"
        raise Conflict(reason, depth, x.rank)
    return list(x.shape)[indexed:]


@rule("Scatter", "ScatterElements")
def scatter_elements(
    s: Solver, x: Proxy, indices: Proxy, updates: Proxy, out: Proxy, *, axis: int = 0
) -> None:
    s.equals(out.shape, x.shape)
    s.equals(indices.rank, x.rank)
    s.equals(indices.shape, updates.shape, "each index needs one update")
    has_axis(s, x, axis)


@rule("ScatterND")
def scatter_nd(s: Solver, x: Proxy, indices: Proxy, updates: Proxy, out: Proxy) -> None:
    s.equals(out.shape, x.shape)

    @with_axes(s, indices, 1)
    def _(axes: list[Slot]) -> None:
        @s.given(axes[-1], x.rank)
        def _(depth: Dim, _rank: int) -> None:
            if isinstance(depth, int):
                expected = [*axes[:-1], *_slice_axes(x, depth, axes[-1])]
                s.equals(updates.shape, expected, "each index needs one slice of updates")


@rule("TensorScatter")
def tensor_scatter(s: Solver, cache: Proxy, update: Proxy, out: Proxy, *, axis: int = -2) -> None:
    s.equals(out.shape, cache.shape)
    same_but(s, update, cache, {axis: None})

    @s.given(cache.rank, update.rank)
    def _(*_ranks: int) -> None:
        no_less(s, cache.shape[axis], update.shape[axis], "the update must fit in the cache")


@rule("OneHot")
def one_hot(
    s: Solver, indices: Proxy, depth: Proxy, values: Proxy, out: Proxy, *, axis: int = -1
) -> None:
    s.equals(values.shape, [2], "values must hold an off and an on value")
    s.equals(out.rank, indices.rank + 1)

    @s.given(indices.rank, out.rank)
    def _(*_ranks: int) -> None:
        sizes: list[Size | None] = list(indices.shape)
        sizes.insert(out.shape.index(axis), None)
        s.equals(out.shape, sizes)

        @s.given(depth.value)
        def _(value: Array) -> None:
            if value.size != 1:
                raise Conflict(f"depth must hold one element, but holds {value.size}", depth)
            count = value.item()
            if isinstance(count, Expr) or np.isfinite(count):
                s.equals(out.shape[axis], count if isinstance(count, Expr) else int(count))


@rule("TopK")
def top_k_by_attribute(
    s: Solver, x: Proxy, out: Proxy, out_indices: Proxy, *, k: int, axis: int = -1
) -> None:
    top_k(s, x, Proxy.holding("k", [k]), out, out_indices, axis=axis)


@rule("TopK", since=10)
def top_k(s: Solver, x: Proxy, k: Proxy, out: Proxy, out_indices: Proxy, *, axis: int = -1) -> None:
    same_but(s, out, x, {axis: None})
    s.equals(out_indices.shape, out.shape)

    @s.given(x.rank, out.rank)
    def _(*_ranks: int) -> None:
        with_number(s, k)(lambda count: s.equals(out.shape[axis], count))
        no_less(s, x.shape[axis], out.shape[axis], "the axis must hold at least K elements")


@rule("NonZero")
def non_zero(s: Solver, x: Proxy, out: Proxy) -> None:
    rows, count = axes_of(s, out, 2)

    @s.given(x.rank)
    def _(rank: int) -> None:
        if rank:  # For a scalar, ONNX says 0 rows and runtimes give 1.
            s.equals(rows, rank)

    s.given(x.value)(lambda value: s.equals(count, _count_true(value)))


@rule("Compress")
def compress(s: Solver, x: Proxy, condition: Proxy, out: Proxy, *, axis: int | None = None) -> None:
    s.equals(condition.rank, 1)
    if axis is None:
        s.equals(out.rank, 1)
    else:
        same_but(s, out, x, {axis: None})

    @s.given(condition.value, x.shape, out.rank)
    def _(value: Array, dims: tuple[Dim, ...], _rank: int) -> None:
        size = product(dims) if axis is None else x.shape[axis].known
        if isinstance(size, int):
            s.equals(out.shape[axis or 0], _count_true(value[:size]))


@rule("Unique")
def unique(
    s: Solver,
    x: Proxy,
    out: Proxy,
    out_first: Proxy,
    out_inverse: Proxy,
    out_counts: Proxy,
    *,
    axis: int | None = None,
) -> None:
    if axis is None:
        s.equals(out.rank, 1)
        s.derive(axes_of(s, out_inverse, 1)[0], product, x.shape)
    else:
        same_but(s, out, x, {axis: None})
        s.given(x.rank)(lambda _: s.equals(out_inverse.shape, [x.shape[axis]]))
    s.equals(out_counts.shape, out_first.shape)
    s.given(out.rank)(lambda _: s.equals(out_first.shape, [out.shape[axis or 0]]))


def _count_true(value: Array) -> int:
    if is_symbolic(value):
        raise NotFoldable
    return int(np.count_nonzero(value))
