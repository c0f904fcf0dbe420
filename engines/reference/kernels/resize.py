"""Resize and its forerunners, an axis at a time.

Positions are computed in FP32, the type of the scales, as backends do. `onnx.reference` takes the
wrong neighbours where a position falls just short of a whole number.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.floats import FP32, FP64
from engines.reference.kernels.registry import kernel

_NEAREST: dict[str, Callable[[Array], Any]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at.astype(FP64) + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at.astype(FP64) - 0.5),
}


@kernel("Upsample", since=7)
@kernel("Resize", since=10)
def upsample(
    x: Array, given: Array | None = None, *, scales: Sequence[float] = (), mode: str = "nearest"
) -> Array:
    return resize(
        x,
        None,
        np.array(scales, FP32) if given is None else given,
        mode="nearest" if mode == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="",
    )


@kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    spans = np.array([[0] * len(axes), [1] * len(axes)] if roi is None or not crops else roi, FP32)
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    result, outside = x, np.zeros((), bool)
    for axis, (count, scale), span in zip(axes, targets, spans.reshape(2, -1).T, strict=True):
        size, shape = x.shape[axis], (-1, *[1] * (x.ndim - 1 - axis))
        if count == size and scale == 1 and span.tolist() == [0, 1]:
            continue
        at = _positions(coordinate_transformation_mode, size, count, scale, span)
        if crops:
            outside = outside | ((at < 0) | (at > size - 1)).reshape(shape)
        if mode == "nearest":
            # Before opset 11 no attribute says how to round.
            nearest = _NEAREST[nearest_mode or ("ceil" if scale < 1 else "floor")]
            result = result.take(nearest(at).astype(np.intp), axis, mode="clip")
            continue
        stretch = min(float(scale), 1) if antialias else 1
        taps, weights = interpolate(at, stretch, cubic_coeff_a if mode == "cubic" else None)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        weights = (weights / weights.sum(0)).astype(np.result_type(x.dtype, FP32))
        parts = zip(taps, weights, strict=True)
        result = np.asarray(
            sum(result.take(t, axis, mode="clip") * w.reshape(shape) for t, w in parts)
        )
    if result.dtype != x.dtype and x.dtype.kind in "iu":
        result = np.rint(result).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    if outside.any():
        result = np.where(outside, extrapolation_value, result)
    return result.astype(x.dtype, copy=False)


def _targets(
    given: Sequence[int], scales: Array | None, sizes: Array | None, policy: str
) -> list[tuple[int, np.float32]]:
    """Each axis's new size, and its scale."""
    old = np.array(given, FP32)
    if sizes is None or not sizes.size:
        if scales is None or scales.shape != old.shape or not (scales > 0).all():
            raise ValueError("it needs a positive scale, or a size, for each axis")
        ratios = scales.astype(FP32)
        return [*zip(map(int, old * ratios), ratios, strict=True)]
    if sizes.shape != old.shape or (sizes < 0).any():
        raise ValueError("it needs a size for each axis")
    ratios = sizes.astype(FP32) / old
    if policy != "stretch":
        ratios[:] = ratios.min() if policy == "not_larger" else ratios.max()
        sizes = old * ratios + 0.5
    return [*zip(map(int, sizes), ratios, strict=True)]


def _positions(mode: str, size: int, count: int, scale: np.float32, span: Array) -> Any:
    """Where each element of the result lies in the input."""
    index, (start, end) = np.arange(count, dtype=FP32), span
    if mode == "asymmetric":
        return index / scale
    if mode == "align_corners":
        return index * (size - 1) / max(count - 1, 1)
    if mode == "tf_crop_and_resize":
        if count == 1:
            return index + (start + end) * (size - 1) / 2
        return start * (size - 1) + index * (end - start) * (size - 1) / (count - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return index
    centre = (index + 0.5) / scale
    if mode == "half_pixel_symmetric":
        offset = size / 2 * (1 - count / (scale * size))
        return (offset + (index.astype(FP64) + 0.5) / scale - 0.5).astype(FP32)
    return centre if mode == "tf_half_pixel_for_nn" else centre - 0.5


def interpolate(at: Array, stretch: float, cubic: float | None) -> tuple[Array, Array]:
    """The elements that each position reads, and their weights."""
    reach = math.ceil((1 if cubic is None else 2) / stretch)
    taps = np.floor(at).astype(np.intp) + np.arange(1 - reach, reach + 1).reshape(
        -1, *[1] * at.ndim
    )
    gap = np.abs(taps - at.astype(FP64)) * stretch
    if cubic is None:
        return taps, np.maximum(1 - gap, 0)
    near = ((cubic + 2) * gap - (cubic + 3)) * gap * gap + 1
    far = cubic * (((gap - 5) * gap + 8) * gap - 4)
    return taps, np.where(gap <= 1, near, np.where(gap < 2, far, 0))
