"""Operators, and versions of them, that ONNX has dropped. Old exports have them, and they run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.reference.kernels.indexing import slice_
from engines.reference.kernels.registry import kernel

kernel("DynamicSlice", since=1)(slice_)


@kernel("Affine", since=1)
def affine(x: Array, *, alpha: float = 1, beta: float = 0) -> Any:
    return alpha * x + beta


@kernel("Scale", since=1)
def scale_(x: Array, *, scale: float = 1) -> Any:
    return scale * x


@kernel("ImageScaler", since=1)
def image_scaler(x: Array, *, scale: float = 1, bias: Sequence[float] = (0,)) -> Any:
    return scale * x + np.array(bias, x.dtype).reshape(-1, 1, 1)


@kernel("ScaledTanh", since=1)
def scaled_tanh(x: Array, *, alpha: float, beta: float) -> Any:
    return alpha * np.tanh(beta * x)


@kernel("ParametricSoftplus", since=1)
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Any:
    return alpha * np.logaddexp(beta * x, np.zeros((), x.dtype))


@kernel("Crop", since=1)
def crop(x: Array, *, border: Sequence[int], scale: Sequence[int] = ()) -> Array:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + height, left : left + width]


@kernel("MeanVarianceNormalization", since=1, until=8)
def normalize_by_flags(x: Array, *, across_channels: int = 0, normalize_variance: int = 1) -> Any:
    axes = (0, *range(1 if across_channels else 2, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / x.std(axes, keepdims=True) if normalize_variance else centred
