"""Operators that cut or pad axes."""

from collections.abc import Sequence

import numpy as np

from engines.datatypes import Array
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, Expr, ceil_divide
from engines.rules.operators.common import counted, distinct_axes, same_but
from engines.rules.ordering import at_least, maximum, minimum
from engines.rules.proxies import BadAttribute, Proxy, Slot, value_of
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import NotFoldable, as_dims, as_integers

# Exporters write "to the end" as the largest integer of 32 or 64 bits.
_ENDLESS = 2**31 - 1


@rule("Slice")
def slice_by_attributes(
    s: Solver,
    x: Proxy,
    out: Proxy,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
) -> None:
    chosen = None if axes is None else Proxy.holding("axes", axes)
    slice_(s, x, Proxy.holding("starts", starts), Proxy.holding("ends", ends), chosen, None, out)


@rule("Slice", since=10)
def slice_(
    s: Solver,
    x: Proxy,
    starts: Proxy,
    ends: Proxy,
    axes: Proxy | None,
    steps: Proxy | None,
    out: Proxy,
) -> None:
    s.equals(out.rank, x.rank)
    for vector in (ends, axes, steps):
        if vector is not None:
            s.equals(vector.shape, starts.shape, "each sliced axis needs a start and an end")
    s.equals(starts.rank, 1)

    @s.given(value_of(axes), starts.shape[0], x.rank, out.rank)
    def _(chosen: Array | None, count: Dim, *_ranks: int) -> None:
        if isinstance(count, Expr):
            return
        indices = distinct_axes(range(count) if chosen is None else as_integers(chosen), x)
        same_but(s, out, x, dict.fromkeys(indices))

        @s.given(starts.value, ends.value, value_of(steps))
        def _(first: Array, last: Array, step: Array | None) -> None:
            strides = [1] * count if step is None else as_integers(step)
            if 0 in strides:
                raise BadAttribute("a step cannot be 0", value_of(steps))
            cuts = list(zip(as_dims(first), as_dims(last), strides, strict=True))
            for axis, cut in zip(indices, cuts, strict=True):
                s.derive(out.shape[axis], lambda size, cut=cut: _length(size, *cut), x.shape[axis])
            s.fold(out, lambda value: _take(value, indices, cuts), x)


def _length(size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    if step < 0 and end in (_ENDLESS, 2**63 - 1):
        raise NotFoldable  # For ONNX Runtime it is the first element, and for ONNX the last.
    start, end = _position(start, size), _position(end, size)
    if step > 0:
        # The clamped end less the clamped start, multiplied out so that more of it cancels.
        span = minimum(end - start, end, size - start, size)
    else:
        span = minimum(maximum(start, 0), size - 1) - maximum(end, -1)
    return ceil_divide(maximum(span, 0), abs(step))


def _position(index: Dim, size: Dim) -> Dim:
    """Count an index from the front, without clamping it."""
    if isinstance(index, int) and isinstance(size, Expr) and abs(index) >= _ENDLESS:
        return size if index > 0 else -1
    if at_least(index, 0):
        return index
    is_negative = minimum(maximum(-index, 0), 1)
    return index + size * is_negative


def _take(value: Array, axes: Sequence[int], cuts: Sequence[tuple[Dim, Dim, int]]) -> Array:
    for axis, (start, end, step) in zip(axes, cuts, strict=True):
        size = value.shape[axis]
        first, length = _position(start, size), _length(size, start, end, step)
        if isinstance(first, Expr) or isinstance(length, Expr):
            raise NotFoldable
        first = min(max(first, 0), size - 1)
        value = value.take(np.array([first + step * i for i in range(length)], np.intp), axis)
    return value


@rule("Pad")
def pad_by_attribute(
    s: Solver, x: Proxy, out: Proxy, *, paddings: Sequence[int] = (), pads: Sequence[int] = ()
) -> None:
    _pad_shape(s, x, Proxy.holding("pads", pads or paddings), None, out)


@rule("Pad", since=11)
def pad(
    s: Solver,
    x: Proxy,
    pads: Proxy,
    filler: Proxy | None,
    axes: Proxy | None,
    out: Proxy,
    *,
    mode: str = "constant",
) -> None:
    def compute(value: Array, amounts: Array, fill: Array | None) -> Array:
        widths = as_integers(amounts)
        if value.ndim != 1 or min(widths) < 0 or (fill is not None and fill.size != 1):
            raise NotFoldable
        fill = np.zeros(1, value.dtype) if fill is None else fill.ravel()
        return np.concatenate([fill.repeat(widths[0]), value, fill.repeat(widths[1])])

    _pad_shape(s, x, pads, axes, out)
    if mode == "constant" and axes is None:
        s.fold(out, compute, x, pads, filler)


def _pad_shape(s: Solver, x: Proxy, pads: Proxy, axes: Proxy | None, out: Proxy) -> None:
    s.equals(out.rank, x.rank)

    @s.given(value_of(axes), x.rank, out.rank)
    def _(chosen: Array | None, rank: int, _rank: int) -> None:
        indices = distinct_axes(range(rank) if chosen is None else as_integers(chosen), x)
        same_but(s, out, x, dict.fromkeys(indices))

        @s.given(pads.value)
        def _(value: Array) -> None:
            widths = as_dims(value)
            counted("pads, two for each axis", widths, 2 * len(indices), pads.value, x.rank)
            for axis, before, after in zip(indices, widths, widths[len(indices) :], strict=False):
                s.equals(out.shape[axis], x.shape[axis] + (before + after))
                if s.node.attributes.get_string("mode") == "reflect":
                    _reflects(s, x.shape[axis], maximum(before, after))


def _reflects(s: Solver, axis: Slot, width: Dim) -> None:
    why = "an axis must be longer than the padding that reflects it"
    if width != 0:
        s.given(axis)(lambda size: s.require_of_symbols(why, Relation(size, ">=", width + 1)))


@rule("CenterCropPad")
def center_crop_pad(
    s: Solver, x: Proxy, shape: Proxy, out: Proxy, *, axes: Sequence[int] | None = None
) -> None:
    s.equals(out.rank, x.rank)

    @s.given(x.rank)
    def _(rank: int) -> None:
        indices = distinct_axes(range(rank) if axes is None else axes, x)
        s.equals(shape.shape, [len(indices)], "each axis needs one size")
        same_but(s, out, x, dict.fromkeys(indices))

        @s.given(shape.value)
        def _(value: Array) -> None:
            same_but(s, out, x, dict(zip(indices, as_dims(value), strict=True)))
