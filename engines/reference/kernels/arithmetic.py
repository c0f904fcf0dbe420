"""Arithmetic that `onnx.reference` does slowly, or not as the older opsets define it."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.reference.floats import FP64
from engines.reference.kernels.registry import Kernel, kernel, to_array


@kernel("Constant", since=1, when=lambda node: "value" in node.attributes)
def constant(*, value: ir.TensorProtocol) -> Array:
    return to_array(value)


@kernel("MatMul", since=1)
def matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2 and a.size:  # One large product is faster than many small ones.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    # Older NumPy leaves BLAS for a plain loop when it meets a transposed stack of matrices.
    return np.matmul(np.ascontiguousarray(a), np.ascontiguousarray(b))


@kernel("MatMulInteger", since=10)
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Any:
    """BLAS has no integers, but FP64 holds these sums exactly."""
    left, right = a.astype(FP64), b.astype(FP64)
    if a_zero is not None:
        left -= a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
    if b_zero is not None:
        right -= b_zero
    return matmul(left, right).astype(np.int64).astype(np.int32)


for _name, _ufunc in ("Add", np.add), ("Mul", np.multiply), ("Sub", np.subtract):
    kernel(_name, since=7)(_ufunc)


@kernel("Div", since=7)
def divide(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    _refuse_zero(b)
    return (a - np.fmod(a, b)) // b


@kernel("Mod", since=10)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Any:
    if a.dtype.kind in "iu":
        _refuse_zero(b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _refuse_zero(divisor: Array) -> None:
    # NumPy answers 0, but a backend may die of the signal, so such inputs must not reach one.
    if not divisor.all():
        raise ValueError("an integer is divided by zero")


@kernel("Pow", since=7)
def power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f" and exponent.shape in ((), (1,)) and base.ndim:
        if exponent.item() == 2:
            return base * base
        if exponent.item() == 3:
            return base * base * base
    if base.dtype.kind != "f" and (exponent < 0).any():
        exponent = exponent.astype(FP64)
    return np.power(base, exponent).astype(base.dtype)


def _along_axis(
    function: Kernel, a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None
) -> Any:
    """Before opset 7, an attribute says where the second operand's axes start."""
    if broadcast and axis is not None:
        b = b.reshape(b.shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
    return function(a, b)


_BINARY: dict[str, Kernel] = {
    "Add": np.add,
    "And": np.logical_and,
    "Div": divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": power,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
for _name, _function in _BINARY.items():
    kernel(_name, 1, when=lambda node: "broadcast" in node.attributes)(
        functools.partial(_along_axis, _function)
    )
