"""Box selection and warps, for which `onnx.reference` loops over the elements in Python."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.floats import FP64
from engines.reference.kernels.registry import kernel
from engines.reference.kernels.resize import interpolate


@kernel("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {list(boxes.shape)} do not fit the scores")
    lows, highs = _corners(boxes, center_point_box)
    count, overlap = max(_setting(most, 0), 0), _setting(iou_threshold, 0)
    selected = []
    for batch, label in np.ndindex(scores.shape[:2]):
        row = scores[batch, label]
        (candidates,) = np.nonzero(row > _setting(score_threshold, -np.inf))
        ranked = candidates[np.argsort(-row[candidates], kind="stable")]
        survivors = _survivors(lows[batch], highs[batch], ranked, overlap)
        selected += [(batch, label, box) for box in itertools.islice(survivors, count)]
    return np.array(selected, np.int64).reshape(-1, 3)


@kernel("MaxRoiPool", since=1)
def max_roi_pool(
    x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1
) -> Array:
    """A region's corners are rounded and both belong to it. A bin outside the image gives 0."""
    if ((regions[:, 0] < 0) | (regions[:, 0] >= len(x))).any():
        raise ValueError("a region names an image that is not in the batch")
    scaled = regions[:, 1:].astype(np.float32) * np.float32(spatial_scale)
    corners = np.trunc(scaled.astype(FP64) + np.copysign(0.5, scaled)).astype(np.int64)
    pooled = np.zeros((len(regions), x.shape[1], *pooled_shape), x.dtype)
    for index, (left, top, right, bottom) in enumerate(corners):
        rows, columns = _bins(top, bottom, pooled_shape[0]), _bins(left, right, pooled_shape[1])
        for row, column in np.ndindex(*pooled_shape):
            if (part := x[int(regions[index, 0]), :, rows[row], columns[column]]).size:
                pooled[index, :, row, column] = part.max((1, 2))
    return pooled


def _bins(first: int, last: int, count: int) -> list[slice]:
    """The edges are in FP32, as in every implementation, where they decide who gets a pixel."""
    width = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = (np.arange(count + 1, dtype=np.float32) * width).tolist()
    return [
        slice(max(first + math.floor(start), 0), max(first + math.ceil(end), 0))
        for start, end in itertools.pairwise(edges)
    ]


def _setting(given: Array | None, default: float) -> Any:
    return default if given is None or not given.size else given.item()


def is_suppression(
    picks: Array,
    leeway: float,
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> bool:
    """Whether `picks` is a right result for some order of tied scores.

    An overlap within `leeway` of the threshold may count either way.
    """
    if picks.shape[1:] != (3,) or ((picks < 0) | (picks >= scores.shape)).any():
        return False
    lows, highs = _corners(boxes, center_point_box)
    count, overlap = max(_setting(most, 0), 0), _setting(iou_threshold, 0)
    for batch, label in np.ndindex(scores.shape[:2]):
        row = scores[batch, label]
        possible = row > _setting(score_threshold, -np.inf)
        certain = possible.copy()
        chosen = picks[(picks[:, 0] == batch) & (picks[:, 1] == label), 2]
        for box in chosen:
            if not possible[box] or (row[certain] > row[box]).any():
                return False
            shares = _overlaps(lows[batch], highs[batch], box)
            possible &= ~(shares > overlap + leeway)
            certain &= ~(shares > max(overlap - leeway, 0))
            possible[box] = certain[box] = False
        if len(chosen) > count or (len(chosen) < count and certain.any()):
            return False
    return True


def _corners(boxes: Array, center_point_box: int) -> tuple[Array, Array]:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        return first - second / 2, first + second / 2
    return np.minimum(first, second), np.maximum(first, second)


def _overlaps(lows: Array, highs: Array, box: Any) -> Any:
    """Of one box with each: the area of their intersection over that of their union."""
    (left, top), (right, bottom) = lows.T, highs.T
    areas = (right - left) * (bottom - top)
    width = np.minimum(right, right[box]) - np.maximum(left, left[box])
    height = np.minimum(bottom, bottom[box]) - np.maximum(top, top[box])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    return shared / (areas + areas[box] - shared)


def _survivors(lows: Array, highs: Array, ranked: Array, overlap: float) -> Iterator[int]:
    """Each box, the best first, that no earlier survivor overlaps by more than that share."""
    lows, highs, alive = lows[ranked], highs[ranked], np.ones(len(ranked), bool)
    while alive.any():
        best = alive.argmax()
        yield ranked[best]
        alive &= ~(_overlaps(lows, highs, best) > overlap)
        alive[best] = False


@kernel("GridSample", since=16)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    # The grid's last axis lists the coordinates from the innermost axis out.
    taps = [
        _taps(coordinate, size, mode, padding_mode, align_corners)
        for coordinate, size in zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[2:], strict=True)
    ]
    batches = np.arange(len(grid)).reshape(-1, *[1] * len(taps))
    pixels = np.moveaxis(x, 1, -1)
    result = np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        weight = np.asarray(math.prod(weights))[..., None]
        result += np.where(weight == 0, 0, pixels[(batches, *indices)] * weight)
    return np.moveaxis(result, -1, 1).astype(x.dtype)


def _taps(
    coordinate: Array, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Array, Array]]:
    """The pixels that each coordinate reads along one axis, with their weights."""
    start, span = (0, size - 1) if align_corners else (-0.5, size)

    def pad(at: Any) -> Any:
        """It stays outside the image only where the padding is zeros."""
        if padding_mode == "reflection" and span:
            at = start + span - np.abs((at - start) % (2 * span) - span)
        return at if padding_mode == "zeros" else np.clip(at, 0, size - 1)

    position = start + (coordinate.astype(FP64) + 1) / 2 * span
    if mode == "nearest":
        indices, weights = np.rint(pad(position))[None], np.ones((1, *position.shape))
    else:
        indices, weights = interpolate(position, 1, -0.75 if "cubic" in mode else None)
    return [
        (np.clip(index.astype(np.intp), 0, size - 1), weight * ((index >= 0) & (index < size)))
        for index, weight in zip(pad(indices), weights, strict=True)
    ]
