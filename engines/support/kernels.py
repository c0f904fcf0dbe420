"""The kernels that the installed ONNX Runtime has for a CPU, from its own registry."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from engines.errors import MachineFault
from engines.operators.traits import CASTS, CONTROL_FLOW, ops
from engines.rules import Facts

# Opset 7 brought NumPy's broadcasting, and is the oldest that ONNX Runtime has every kernel for.
OLDEST_OPSET = 7

_T = ir.DataType
# A schema's type variables, such as T and T1, each with the type that a node gives it.
Binding = dict[str, ir.DataType]

# What each type may be computed in, best first. Casting an integer back wraps it around.
_STAND_INS = {
    _T.BFLOAT16: (_T.FLOAT,),
    _T.FLOAT16: (_T.FLOAT,),
    _T.DOUBLE: (_T.FLOAT,),
    _T.FLOAT8E4M3FN: (_T.FLOAT,),
    _T.FLOAT8E4M3FNUZ: (_T.FLOAT,),
    _T.FLOAT8E5M2FNUZ: (_T.FLOAT,),
    _T.BOOL: (_T.UINT8, _T.INT32),
    _T.INT8: (_T.INT32, _T.INT64),
    _T.INT16: (_T.INT32, _T.INT64),
    _T.INT32: (_T.INT64,),
    _T.UINT8: (_T.UINT32, _T.INT32, _T.INT64),
    _T.UINT16: (_T.UINT32, _T.INT32, _T.INT64),
    _T.UINT32: (_T.UINT64, _T.INT64),
}
_FLOATS = {_T.BFLOAT16, _T.FLOAT16, _T.DOUBLE}
# To these the width of a quantized type is part of the meaning, so only their floats may change.
_QUANTIZING = ("Quantize", "Dequantize", "QLinear", "Integer")
OPEN_ENDED = 2**31 - 1
_CPU = "CPUExecutionProvider"
_NEVER_RETYPED = CASTS | CONTROL_FLOW | ops("BitCast Constant SequenceMap")


class Kernel(NamedTuple):
    first: int
    last: int
    types: Mapping[str, Sequence[str]]

    def serves(self, version: int) -> bool:
        """A kernel with no last version serves only its first: later ones were unknown to it."""
        return self.first == version or self.first < version <= self.last < OPEN_ENDED


def registered(domain: str, op_type: str) -> list[Kernel]:
    return _registry().get((domain, op_type), [])


def kernels_for(schema: onnx.defs.OpSchema) -> list[Kernel]:
    kernels = registered(schema.domain, schema.name)
    return [kernel for kernel in kernels if kernel.first <= schema.since_version <= kernel.last]


def skips_version(schema: onnx.defs.OpSchema) -> bool:
    """Whether the operator has kernels, but none for this version of it."""
    kernels = registered(schema.domain, schema.name)
    return bool(kernels) and not any(
        kernel.serves(schema.since_version) and _can_match(kernel, schema) for kernel in kernels
    )


def _can_match(kernel: Kernel, schema: onnx.defs.OpSchema) -> bool:
    """ONNX Runtime 1.23 registers QuantizeLinear of opset 23 with types that no node may have."""
    return all(
        set(constraint.allowed_type_strs) & set(kernel.types[constraint.type_param_str])
        for constraint in schema.type_constraints
        # The two libraries spell maps differently.
        if constraint.type_param_str in kernel.types and schema.domain != "ai.onnx.ml"
    )


def ports(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> Iterator[tuple[int, ir.Value, str]]:
    """Each value that is given, with its position and its type variable."""
    for index, value in enumerate(values):
        if value is not None and value.name and formals:
            yield index, value, formals[min(index, len(formals) - 1)].type_str


def binding_of(node: ir.Node, schema: onnx.defs.OpSchema, facts: Facts) -> Binding:
    given = *ports(node.inputs, schema.inputs), *ports(node.outputs, schema.outputs)
    variables = {constraint.type_param_str for constraint in schema.type_constraints}
    return {
        variable: dtype
        for _, value, variable in given
        if variable in variables and (dtype := facts[value].dtype)
    }


def runs(schema: onnx.defs.OpSchema, binding: Binding) -> bool:
    # ONNX Runtime puts casts around FP16 by itself.
    halves = {key: _T.FLOAT for key, dtype in binding.items() if dtype == _T.FLOAT16}
    return _has_kernel(schema, binding) or _has_kernel(schema, binding | halves)


def widened(
    schema: onnx.defs.OpSchema,
    binding: Binding,
    has_kernel: Callable[[onnx.defs.OpSchema, Binding], bool] | None = None,
) -> Binding | None:
    """The fewest changes of type that find a kernel, by default a CPU's."""
    has_kernel = has_kernel or _has_kernel
    if schema.name in _NEVER_RETYPED:
        return None
    quantizing = any(word in schema.name for word in _QUANTIZING)
    choices = [
        (dtype, *(() if quantizing and dtype not in _FLOATS else _STAND_INS.get(dtype, ())))
        for dtype in binding.values()
    ]
    changes = [
        {key: dtype for key, dtype in zip(binding, types, strict=True) if dtype != binding[key]}
        for types in itertools.product(*choices)
    ]
    return next((c for c in sorted(changes, key=len) if has_kernel(schema, binding | c)), None)


def spelling(dtype: ir.DataType) -> str:
    return f"tensor({dtype.name.lower()})"


def any_takes(kernels: Sequence[Kernel], schema: onnx.defs.OpSchema, binding: Binding) -> bool:
    """Whether the schema allows these types, and one of the kernels has them."""
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    spelled = {key: spelling(dtype) for key, dtype in binding.items()}
    return any(
        all(
            name in allowed[key] and name in kernel.types.get(key, [name])
            for key, name in spelled.items()
        )
        for kernel in kernels
    )


def _has_kernel(schema: onnx.defs.OpSchema, binding: Binding) -> bool:
    kernels = kernels_for(schema)
    if not kernels:  # It then runs the function body, whose operators lack BF16 as well.
        return _T.BFLOAT16 not in binding.values()
    return any_takes(kernels, schema, binding)


@functools.cache
def _registry() -> dict[tuple[str, str], list[Kernel]]:
    kernels = defaultdict(list)
    for kernel in _definitions():
        first, last = kernel.version_range
        types = kernel.type_constraints
        if not kernel.domain and kernel.op_name in ("GRU", "LSTM"):
            types = types | {"T": [spelling(_T.FLOAT)]}  # They list FP64 too, and then fail on it.
        kernels[kernel.domain, kernel.op_name].append(Kernel(first, last, types))
    return dict(kernels)


def _definitions() -> list[Any]:
    from onnxruntime.capi import onnxruntime_pybind11_state as library

    if hasattr(library, "get_registered_ep_kernel_defs"):
        return list(library.get_registered_ep_kernel_defs(_CPU))
    # The older call starts every provider of the build, and crashes where one lacks a library.
    if "CUDAExecutionProvider" in library.get_available_providers():
        raise MachineFault(
            "This onnxruntime-gpu is too old to list its kernels. Install tensorgate's `cuda` "
            "extra, which needs Python 3.11 or later, or go back to the package onnxruntime."
        )
    return [kernel for kernel in library.get_all_opkernel_def() if kernel.provider == _CPU]
