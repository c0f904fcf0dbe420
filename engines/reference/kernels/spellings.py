"""Inputs as exporters write them and ONNX Runtime takes them, put in the form that ONNX defines."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.operators.traits import op_of, ops
from engines.reference.kernels.registry import Kernel

_Form = Callable[[Array], Array | None]


def _scalar(x: Array) -> Array:
    return x.reshape(()) if x.size == 1 else x


def _vector(x: Array) -> Array:
    return x.reshape(-1)


def _unless_empty(x: Array) -> Array | None:
    return x.reshape(-1) if x.size else None


def _row(x: Array) -> Array:
    return x[None] if x.ndim == 1 else x


# For each operator, the form of its inputs by position.
_FORMS: dict[str, dict[int, _Form]] = {
    op: dict.fromkeys(places, form)
    for names, form, places in [
        ("BlackmanWindow HammingWindow HannWindow", _scalar, [0]),
        ("CumProd CumSum OneHot Trilu", _scalar, [1]),
        ("Clip DFT Dropout", _scalar, [1, 2]),
        ("MelWeightMatrix Range", _scalar, range(5)),
        ("STFT", _scalar, [1, 3]),
        ("ConstantOfShape", _vector, [0]),
        ("Compress Expand Upsample", _vector, [1]),
        ("Resize", _vector, [1, 2, 3]),
        ("Split", _unless_empty, [1]),
    ]
    for op in ops(names)
}
_FORMS["Pad"] = {1: _vector, 2: _scalar, 3: _vector}
_GEMM_OF_ANY_RANK_SINCE = 29


def tolerant(function: Kernel, node: ir.Node, version: int) -> Kernel:
    op = op_of(node)
    forms = {0: _row} if op == "Gemm" and version < _GEMM_OF_ANY_RANK_SINCE else _FORMS.get(op)
    if forms is None:
        return function

    def run(*inputs: Any) -> Any:
        arrays = (
            forms[index](x) if index in forms and isinstance(x, np.ndarray) else x
            for index, x in enumerate(inputs)
        )
        return function(*arrays)

    return run
