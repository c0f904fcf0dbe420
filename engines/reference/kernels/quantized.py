"""Quantized operators. Each quantizer can also tell where its results lay before rounding."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.operators.traits import op_of
from engines.reference.floats import FP32, FP64, limits, widen
from engines.reference.kernels.arithmetic import matmul
from engines.reference.kernels.registry import bind, kernel
from engines.reference.kernels.windows import conv


@dataclass(frozen=True)
class Unrounded:
    """A quantizer's result as `steps` from its zero point, neither rounded nor saturated."""

    steps: Array
    zero: Array
    saturate: bool = True

    @property
    def is_whole(self) -> bool:
        return "int" in self.zero.dtype.name

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The fewest and the most steps that the type holds."""
        kind: Any = ml_dtypes
        held = kind.iinfo(self.zero.dtype) if self.is_whole else limits(self.zero.dtype)
        zero = self.zero.astype(FP32)
        return float(held.min) - zero, float(held.max) - zero

    def rounded(self, push: Any = 0) -> Array:
        steps = np.rint(self.steps + push) if self.is_whole else self.steps + push
        if self.saturate or self.is_whole:
            steps = np.clip(steps, *self.bounds)
        return np.asarray(steps + self.zero.astype(FP32)).astype(self.zero.dtype)


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Unrounded:
    if zero is None:
        zero = np.zeros((), ir.DataType(output_dtype or ir.DataType.UINT8).numpy())
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    if precision:
        x, scale = (each.astype(ir.DataType(precision).numpy()) for each in (x, scale))
    return Unrounded(widen(np.asarray(x / scale)), zero, bool(saturate))


@kernel("DequantizeLinear", since=10)
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    result = x.astype(FP32)
    if zero is not None and zero.any():
        result -= _spread(zero, x, axis, block_size).astype(FP32)
    result *= _spread(scale, x, axis, block_size).astype(FP32)
    dtype = ir.DataType(output_dtype).numpy() if output_dtype else scale.dtype
    return result.astype(dtype, copy=False)


def _dynamic_parameters(x: Array) -> tuple[Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, FP32)
    return scale, np.asarray(np.rint(np.clip(-low / scale, 0, 255))).astype(np.uint8)


@kernel("DynamicQuantizeLinear", since=11)
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    scale, zero = _dynamic_parameters(x)
    return _quantize(x, scale, zero).rounded(), scale, zero


def _product(*inputs: Array) -> Unrounded:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if a.ndim > 1:  # A vector has one number for each row of the first matrix.
        a_scale, a_zero = (x[:, None] if x.ndim == 1 else x for x in (a_scale, a_zero))
    total = matmul(_from_zero(a, a_zero), _from_zero(b, b_zero))
    steps = total * a_scale.astype(FP64) * b_scale.astype(FP64) / scale.astype(FP64)
    return Unrounded(np.asarray(steps).reshape(np.shape(total)), _spread(zero, total, 0, 0))


def _convolution(*inputs: Any, **window: Any) -> Unrounded:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv(_from_zero(x, x_zero), _from_zero(w, _spread(w_zero, w, 0, 0)), *bias, **window)
    factor = x_scale.astype(FP64) * _spread(w_scale, total, 1, 0) / scale
    return Unrounded(total * factor, zero)


def _from_zero(x: Array, zero: Array) -> Any:
    return x.astype(FP64) - zero.astype(FP64)


_QUANTIZERS: dict[str, Callable[..., Unrounded]] = {
    "DynamicQuantizeLinear": lambda x: _quantize(x, *_dynamic_parameters(x)),
    "QLinearConv": _convolution,
    "QLinearMatMul": _product,
    "QuantizeLinear": _quantize,
}


def rounds(node: ir.Node) -> bool:
    return op_of(node) in _QUANTIZERS


def unrounded(node: ir.Node, inputs: Sequence[Any]) -> Unrounded:
    """For a node that `rounds`."""
    result: Unrounded = bind(_QUANTIZERS[node.op_type], node)(*inputs)
    return result


def _rounding(function: Callable[..., Unrounded], *inputs: Any, **attributes: Any) -> Array:
    return function(*inputs, **attributes).rounded()


for _name in ("QLinearConv", "QLinearMatMul", "QuantizeLinear"):
    kernel(_name, since=10)(functools.partial(_rounding, _QUANTIZERS[_name]))
