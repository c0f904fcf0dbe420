"""Moves of elements that `onnx.reference` does in Python's loops, or wrongly at the edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.reference.kernels.registry import kernel

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@kernel("GatherElements", since=11)
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    """Older releases of onnx.reference wrap an index that is out of range."""
    places: list[Any] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return np.asarray(data[tuple(places)], data.dtype)


@kernel("GatherND", since=11)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(data[(*batches, *np.moveaxis(indices, -1, 0))], data.dtype)


@kernel("Slice", since=10)
def slice_(
    data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    cuts = [slice(None)] * data.ndim
    chosen = range(len(starts)) if axes is None else axes.tolist()
    strides = [1] * len(starts) if steps is None else steps.tolist()
    for axis, start, end, step in zip(chosen, starts.tolist(), ends.tolist(), strides, strict=True):
        # Going backwards from before the start, Python takes nothing and ONNX the first element.
        cuts[axis] = slice(max(start, -data.shape[axis]), end, step)
    return data[tuple(cuts)]


@kernel("Squeeze", since=1)
def squeeze(data: Array, given: Array | None = None, *, axes: Sequence[int] = ()) -> Array:
    chosen = axes if given is None else given.reshape(-1).tolist()
    return data.squeeze(tuple(chosen) or None)


@kernel("Unsqueeze", since=1)
def unsqueeze(data: Array, given: Array | None = None, *, axes: Sequence[int] = ()) -> Array:
    return np.expand_dims(data, tuple(axes if given is None else given.reshape(-1).tolist()))


@kernel("OneHot", since=9)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    """`onnx.reference` wraps indices that are out of range, and does not truncate floats."""
    size, places = int(depth.item()), indices.astype(np.int64)
    if size < 1:
        raise ValueError(f"a depth of {size} leaves no place for a value")
    hot = np.where(places < 0, places + size, places)[..., None] == np.arange(size)
    return np.moveaxis(values[hot.astype(np.intp)], -1, axis)


@kernel("SplitToSequence", since=11)
def split_to_sequence(
    data: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    """ONNX ignores keepdims beside a split. PyTorch writes both, and ONNX Runtime heeds both."""
    size = data.shape[axis]
    if split is not None and split.ndim and split.size:
        if split.sum() != size or (split < 0).any():
            raise ValueError(f"parts of {split.tolist()} do not make up an axis of {size}")
        return np.split(data, np.cumsum(split)[:-1], axis)
    step = split.item() if split is not None and split.size else 1
    if step < 1:
        raise ValueError(f"a part cannot have a size of {step}")
    parts = np.split(data, range(step, size, step), axis) if size else []
    return parts if keepdims else [part.squeeze(axis) for part in parts]


def _plain_reduction(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") in ("none", *_REDUCTIONS)


@kernel("ScatterND", since=11, when=_plain_reduction)
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if updates.shape != indices.shape[:-1] + data.shape[indices.shape[-1] :]:
        raise ValueError(f"updates of shape {list(updates.shape)} do not fit the indices")
    return _scatter(data, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@kernel("Scatter", since=9)
@kernel("ScatterElements", since=11, when=_plain_reduction)
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return _scatter(data, tuple(places), updates, reduction)


def _scatter(data: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = data.copy()
    if reduction == "none":
        result[places] = updates
    else:
        _REDUCTIONS[reduction].at(result, places, updates)
    return result
