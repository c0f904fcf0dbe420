"""The precision that a graph computes in, and the error that follows from it."""

from dataclasses import dataclass

import onnx_ir as ir

from engines.records.options import Options
from engines.records.verification import Tolerances


@dataclass(frozen=True)
class _Precision:
    rtol: float
    atol: float  # A share of the tensor's root mean square.
    noise: float  # The relative error of one operation.


# From fine to coarse. Some FP64 kernels take their constants in FP32, hence the wide margin.
_PRECISIONS = {
    "FP64": _Precision(1e-6, 1e-6, 1e-14),
    "FP32": _Precision(2e-4, 2e-4, 1e-6),
    "TF32": _Precision(1e-2, 2e-2, 5e-4),
    "FP16": _Precision(2e-2, 4e-2, 5e-4),
    "BF16": _Precision(1e-1, 2e-1, 4e-3),
}
_NAMES = {ir.DataType.FLOAT: "FP32", ir.DataType.FLOAT16: "FP16", ir.DataType.BFLOAT16: "BF16"}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# Rounding errors have long tails: in a transformer the worst is five times the 99th percentile.
_OUTLIERS = 0.01


def precision_of(model: ir.Model, least: str | None = None) -> str:
    """The coarsest floating-point format in this graph, or `least` if that is coarser."""
    types: set[int | None] = set()
    for graph in model.graphs():
        types.update(value.dtype for value in graph.inputs)
        types.update(v.const_value.dtype for v in graph.initializers.values() if v.const_value)
    for node in model.graph.all_nodes():
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.TENSOR:
                types.add(attribute.value.dtype)
            elif attribute.type == ir.AttributeType.INT and name in _TYPE_ATTRIBUTES:
                types.add(attribute.value)
    used = {name for dtype, name in _NAMES.items() if dtype in types}
    used.add("FP64" if ir.DataType.DOUBLE in types else "FP32")
    if least:
        used.add(least)
    return max(used, key=list(_PRECISIONS).index)


def noise_of(precision: str) -> float:
    return _PRECISIONS[precision].noise


def default_tolerances(precision: str, share: float = 1) -> Tolerances:
    usual = _PRECISIONS[precision]
    return Tolerances(
        precision=precision,
        rtol=usual.rtol * share,
        atol=usual.atol * share,
        atol_scaled=True,
        outliers=_OUTLIERS,
    )


def choose_tolerances(precision: str, options: Options) -> Tolerances:
    """A user's `atol` is absolute. Whichever of the two is not set keeps its default."""
    changes: dict[str, object] = {}
    if options.rtol is not None:
        changes["rtol"] = options.rtol
    if options.atol is not None:
        changes |= {"atol": options.atol, "atol_scaled": False}
    if changes:
        changes["outliers"] = 0
    return default_tolerances(precision).model_copy(update=changes)
