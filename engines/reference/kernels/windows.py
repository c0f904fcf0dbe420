"""Convolutions and pools, computed a whole tensor at a time for each position in the window."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.floats import FP64
from engines.reference.kernels.registry import kernel


@dataclass(frozen=True)
class _Axis:
    """How a window of `taps` elements slides along one axis, to give `count` results."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def under(self, tap: int) -> slice:
        start = tap * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def _slide(
    sizes: Sequence[int],
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> list[_Axis]:
    axes = []
    for i, (size, taps) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride, dilation = strides[i] if strides else 1, dilations[i] if dilations else 1
        span = (taps - 1) * dilation + 1
        before, after = pads[i :: len(sizes)] if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
            before, after = _share(total, auto_pad)
        room = size + before + after - span
        count = (math.ceil(room / stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (count - 1) * stride >= size + before:
            count -= 1  # No window starts in the padding at the end.
        if count < 1:
            raise ValueError(f"a window of {span} does not fit an axis of {size}")
        axes.append(_Axis(taps, stride, dilation, before, after, count))
    return axes


def _share(padding: int, auto_pad: str) -> tuple[int, int]:
    before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return before, padding - before


def _positions(axes: Sequence[_Axis]) -> Iterator[tuple[Any, ...]]:
    for taps in itertools.product(*(range(axis.taps) for axis in axes)):
        yield (..., *(axis.under(tap) for axis, tap in zip(axes, taps, strict=True)))


def _taps(x: Array, axes: Sequence[_Axis], fill: float = 0) -> Iterator[Array]:
    """What each position of the window sees as the window slides."""
    sizes = x.shape[-len(axes) :]
    widths = [(a.before, max(0, a.reach - a.before - n)) for a, n in zip(axes, sizes, strict=True)]
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0)] * (x.ndim - len(axes)) + widths, constant_values=fill)
    return (x[position] for position in _positions(axes))


@kernel("MaxPool", since=1)
def max_pool(x: Array, *, storage_order: int = 0, **window: Any) -> Array:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return functools.reduce(np.maximum, _taps(x, _slide(x.shape[2:], **window), lowest))


def max_pool_with_indices(
    x: Array, *, storage_order: int = 0, **window: Any
) -> tuple[Array, Array]:
    best, axes = max_pool(x, **window), _slide(x.shape[2:], **window)
    plane = np.arange(math.prod(x.shape[2:])).reshape(
        x.shape[2:], order="F" if storage_order else "C"
    )
    places = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * plane.ndim) * plane.size
    indices = np.full(best.shape, -1, np.int64)
    for seen, place in zip(_taps(x, axes), _taps(places + plane, axes, -1), strict=True):
        indices = np.where((indices < 0) & ((seen == best) | (seen != seen)), place, indices)
    return best, indices


@kernel("AveragePool", since=1)
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Any:
    axes = _slide(x.shape[2:], **window)
    counts = []
    for axis, size in zip(axes, x.shape[2:], strict=True):
        counted = np.pad(
            np.ones(size), (axis.before, axis.after), constant_values=count_include_pad
        )
        counted = np.pad(counted, (0, axis.reach))
        counts.append(sum(counted[axis.under(tap)] for tap in range(axis.taps)))
    total = functools.reduce(np.add, _taps(x.astype(FP64), axes))
    return (total / functools.reduce(np.multiply.outer, counts)).astype(x.dtype)


@kernel("LpPool", since=1)
def lp_pool(x: Array, *, p: float = 2, **window: Any) -> Any:
    total = sum(_taps(np.abs(x.astype(FP64)) ** p, _slide(x.shape[2:], **window)))
    return np.power(total, 1 / p).astype(x.dtype)


@kernel("Conv", since=1)
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **window: Any) -> Array:
    if x.shape[1] != w.shape[1] * group:
        raise ValueError(f"expected {w.shape[1] * group} channels, but got {x.shape[1]}")
    axes = _slide(x.shape[2:], **{**window, "kernel_shape": w.shape[2:]})
    counts = [axis.count for axis in axes]
    filters = w.reshape(group, len(w) // group, -1)
    result = np.empty((len(x), len(w), *counts), x.dtype)
    for image, out in zip(x, result, strict=True):
        taps = list(_taps(image, axes))
        columns = taps[0] if len(taps) == 1 else np.stack(taps, axis=1)
        columns = np.ascontiguousarray(columns).reshape(group, -1, math.prod(counts))
        np.matmul(filters, columns, out=out.reshape(group, len(w) // group, -1))
    return _add_bias(result, bias)


@kernel("ConvInteger", since=10)
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **window: Any
) -> Array:
    x, w = x.astype(FP64), w.astype(FP64)
    if x_zero is not None:
        x -= x_zero
    if w_zero is not None:
        w -= w_zero.reshape(-1, *[1] * (w.ndim - 1))
    return conv(x, w, **window).astype(np.int32)


@kernel("ConvTranspose", since=1)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    """Each input element adds a scaled window to a canvas, and the padding is cut off after."""
    rank = x.ndim - 2
    axes, canvas_shape, kept = [], [], [slice(None)] * 2
    for i, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        stride = strides[i] if strides else 1
        axis = _Axis(taps, stride, dilations[i] if dilations else 1, 0, 0, size)
        full = axis.reach + (output_padding[i] if output_padding else 0)
        before, after = pads[i::rank] if pads else (0, 0)
        if output_shape:
            wanted = output_shape[i - rank]
            before = _share(max(0, full - wanted), auto_pad)[0]
            after = full - before - wanted
        elif auto_pad.startswith("SAME"):
            before, after = _share(max(0, full - size * stride), auto_pad)
        axes.append(axis)
        canvas_shape.append(max(full, full - after))
        kept.append(slice(before, full - after))
    canvas = np.zeros((len(x), group * w.shape[1], *canvas_shape), x.dtype)
    images = x.reshape(len(x), group, len(w) // group, math.prod(x.shape[2:]))
    filters = w.reshape(group, len(w) // group, w.shape[1], -1).transpose(3, 0, 2, 1).copy()
    for position, tap in zip(_positions(axes), filters, strict=True):
        canvas[position] += (tap @ images).reshape(*canvas.shape[:2], *x.shape[2:])
    return _add_bias(canvas[tuple(kept)], bias)


def _add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(-1, *[1] * (result.ndim - 2))
    return result
