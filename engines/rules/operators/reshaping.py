"""Operators that keep a tensor's elements and change its shape, and those that report it."""

from collections.abc import Sequence

import numpy as np

from engines.datatypes import Array
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, Expr, exact_quotient, product
from engines.rules.operators.common import (
    axes_of,
    distinct_axes,
    divided,
    flag,
    positive,
    sized_by,
    with_axes,
    with_integers,
)
from engines.rules.ordering import at_least
from engines.rules.proxies import BadAttribute, Conflict, Proxy, Size, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, as_dims, as_integers

_KEEPS_COUNT = "the number of elements must stay the same"


def _same_elements(s: Solver, x: Proxy, out: Proxy) -> None:
    out.largest = x.largest
    s.fold(out, lambda value: value, x)


@rule("Shape")
def shape_of(s: Solver, x: Proxy, out: Proxy, *, start: int = 0, end: int | None = None) -> None:
    (length,) = axes_of(s, out, 1)

    @with_axes(s, x)
    def _(axes: list[Slot]) -> None:
        s.equals(length, len(axes[start:end]))
        s.given(*axes[start:end])(lambda *dims: s.fold(out, lambda: np.array(dims, object)))


@rule("Size")
def size_of(s: Solver, x: Proxy, out: Proxy) -> None:
    s.equals(out.rank, 0)
    s.given(x.shape)(lambda dims: s.fold(out, lambda: np.array(product(dims), object)))


@rule("Reshape")
def reshape_by_attribute(s: Solver, x: Proxy, out: Proxy, *, shape: Sequence[int] = ()) -> None:
    reshape(s, x, Proxy.holding("shape", shape), out)


@rule("Reshape", since=5)
def reshape(s: Solver, x: Proxy, shape: Proxy, out: Proxy, *, allowzero: int = 0) -> None:
    sized_by(s, out, shape)
    _same_elements(s, x, out)

    @s.given(shape.value, out.rank)
    def _(value: Array, _rank: int) -> None:
        target = as_dims(value)
        if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
            raise BadAttribute("a shape may hold one -1 and no other negative size", shape.value)
        if any(isinstance(size, Expr) and at_least(0, size) for size in target):
            raise NotFoldable  # It is 0 or -1, and only the run will tell which.
        for axis, size in enumerate(target):
            if size == 0 and not flag(allowzero):
                s.given(x.rank)(lambda _, axis=axis: s.equals(out.shape[axis], x.shape[axis]))
            elif size != -1:
                s.equals(out.shape[axis], size)
        stated = [slot for slot, size in zip(out.shape, target, strict=True) if size != -1]

        @s.given(x.shape, *stated)
        def _(dims: tuple[Dim, ...], *sizes: Dim) -> None:
            if not allowzero:
                _is_no_placeholder(s, target, dims)
            free = out.shape[target.index(-1)] if -1 in target else None
            _keep_count(s, product(dims), product(sizes), free, about=[x, shape.value])


def _is_no_placeholder(s: Solver, target: Sequence[Dim], dims: Sequence[Dim]) -> None:
    for axis, size in enumerate(target):
        copied = dims[axis : axis + 1]
        if isinstance(size, Expr) and all(exact_quotient(dim, size) is None for dim in copied):
            harmless = [Relation(dim, "==", 0) for dim in copied]
            why = "a size of 0 in a Reshape's target would copy the input's size instead"
            # Such a run may succeed, with another shape, so nothing else may rely on this.
            s.require(why, Relation(size, ">=", 1), *harmless, narrow=False)


def _keep_count(s: Solver, count: Dim, stated: Dim, free: Slot | None, about: list[object]) -> None:
    if free is None:
        if count != stated and _in_fixed_ratio(count, stated):  # Equal only when both are empty.
            raise Conflict(f"{_KEEPS_COUNT}, but {count} is not {stated}", *about)
        s.require(_KEEPS_COUNT, Relation(count, "==", stated), about=about)
    elif stated == 0:
        raise NotFoldable  # Any size would do, and runtimes choose differently.
    elif (quotient := exact_quotient(count, stated)) is not None:
        s.equals(free, quotient)
    elif _in_fixed_ratio(count, stated):
        raise Conflict(f"{_KEEPS_COUNT}, but {count} is no multiple of {stated}", *about)
    else:
        s.require(_KEEPS_COUNT, Relation(count, "%", stated), about=about)
        s.equals(free, count // stated)


def _in_fixed_ratio(a: Dim, b: Dim) -> bool:
    if not (isinstance(a, Expr) and isinstance(b, Expr)):
        return False
    return a * next(iter(b.terms.values())) == b * next(iter(a.terms.values()))


@rule("Flatten")
def flatten(s: Solver, x: Proxy, out: Proxy, *, axis: int = 1) -> None:
    rows, columns = axes_of(s, out, 2)
    _same_elements(s, x, out)

    @with_axes(s, x)
    def _(axes: list[Slot]) -> None:
        cut = axis if axis == len(axes) else x.shape.index(axis)
        for size, merged in (rows, axes[:cut]), (columns, axes[cut:]):
            if len(merged) == 1:
                s.equals(size, merged[0])
            else:
                s.derive(size, lambda *dims: product(dims), *merged)


@rule("Squeeze")
def squeeze_by_attribute(s: Solver, x: Proxy, out: Proxy, *, axes: Sequence[int] = ()) -> None:
    squeeze(s, x, Proxy.holding("axes", axes) if axes else None, out)


@rule("Squeeze", since=13)
def squeeze(s: Solver, x: Proxy, axes: Proxy | None, out: Proxy) -> None:
    _same_elements(s, x, out)
    if axes is not None and axes.shape.get() in ((), (1,)):  # Of several axes, some might repeat.
        s.equals(x.rank, out.rank + 1)

    def drop(indices: Sequence[int]) -> None:
        for index in indices:
            s.equals(x.shape[index], 1, "a squeezed axis must have size 1")
        s.equals(out.shape, [size for axis, size in enumerate(x.shape) if axis not in indices])

    def drop_all_ones(dims: tuple[Dim, ...]) -> None:
        ones = [Relation(dim, "==", 1).decide() for dim in dims]
        # Runtimes disagree on whether an empty list means every axis or none.
        if None not in ones and (axes is None or not any(ones)):
            drop([axis for axis, one in enumerate(ones) if one])

    @with_integers(s, axes)
    def _(chosen: list[int] | None) -> None:
        if chosen:
            s.given(x.rank)(lambda _: drop([x.shape.index(axis) for axis in chosen]))
        else:
            s.given(x.shape)(drop_all_ones)


@rule("Unsqueeze")
def unsqueeze_by_attribute(s: Solver, x: Proxy, out: Proxy, *, axes: Sequence[int]) -> None:
    unsqueeze(s, x, Proxy.holding("axes", axes), out)


@rule("Unsqueeze", since=13)
def unsqueeze(s: Solver, x: Proxy, axes: Proxy, out: Proxy) -> None:
    _same_elements(s, x, out)

    @s.given(axes.shape)
    def _(dims: tuple[Dim, ...]) -> None:
        if isinstance(count := product(dims), int):
            s.equals(out.rank, x.rank + count)

    @s.given(axes.value, x.rank, out.rank)
    def _(chosen: Array, *_ranks: int) -> None:
        sizes: list[Size] = list(x.shape)
        for index in sorted(distinct_axes(as_integers(chosen), out)):
            sizes.insert(index, 1)
        s.equals(out.shape, sizes)


@rule("Transpose")
def transpose(s: Solver, x: Proxy, out: Proxy, *, perm: Sequence[int] | None = None) -> None:
    if perm:
        if sorted(perm) != list(range(len(perm))):
            raise BadAttribute(f"perm must name each axis once, but is {list(perm)}")
        s.equals(x.rank, len(perm))
    s.equals(out.rank, x.rank)
    out.largest = x.largest
    s.fold(out, lambda value: value.transpose(perm or None), x)

    @with_axes(s, x)
    def _(axes: list[Slot]) -> None:
        s.equals(out.shape, [axes[source] for source in perm] if perm else axes[::-1])


@rule("DepthToSpace")
def depth_to_space(s: Solver, x: Proxy, out: Proxy, *, blocksize: int) -> None:
    positive(blocksize=blocksize)
    batch, depth, height, width = axes_of(s, x, 4)
    channels = divided(s, depth, blocksize**2, "the channels must fill whole blocks")
    s.equals(out.shape, [batch, channels, height * blocksize, width * blocksize])


@rule("SpaceToDepth")
def space_to_depth(s: Solver, x: Proxy, out: Proxy, *, blocksize: int) -> None:
    positive(blocksize=blocksize)
    batch, channels, *sides = axes_of(s, x, 4)
    blocks = [divided(s, side, blocksize, "each side must hold whole blocks") for side in sides]
    s.equals(out.shape, [batch, channels * blocksize**2, *blocks])
